"""Shortens a failure's reason to a line, and to the pattern that reasons of one cause share."""

import re
from functools import lru_cache

from qctl.format import checks
from qctl.text import printable

ANY = "<*>"  # stands for a part that differs from message to message
UNKNOWN = "(no reason known)"

_LONGEST = 300  # characters of a summary or a pattern

_GROUP_MARGIN = re.compile(r"^ *\| ?", re.MULTILINE)  # of the traceback of an exception group
# A frame, or the line before a member of an exception group.
_PYTHON_FRAME = re.compile(r' +File ".*", line [0-9]+| +\+[-+]+ [0-9]+ -').match
_EXCEPTION = re.compile(
    r'(?:Caused by: |Exception in thread ".*" |Uncaught |PHP Fatal error: +Uncaught )?'
    r"[\w.$\\]*(?:Error|Exception)\b(?: \[\w+\])?(?::|$)|panic: "
).match
_ERROR_LINE = re.compile(r"(?:\w+: )?(?:ERROR|FATAL|error|fatal):").match  # as of psql or git
_IS_FILLER = re.compile(r"\s+at .*|\W*").fullmatch  # a frame, or a caret under a line
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_AFTER_AN_EXCEPTION = re.compile(
    r" *\+-|\s+at |\s+\.\.\. [0-9]+ more|Stack trace:|goroutine "
).match

_QUOTED = r"""(?<!\w)(?:b?'[^']*'|b?"[^"]*"|`[^`]*`|“[^”]*”|‘[^’]*’)(?!\w)"""  # noqa: RUF001
_WORD = r"[\w@/\\~%+][\w@/\\~%+.:-]*"
_DAY_OR_MONTH = (
    r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
    r"(?=,? +(?:[A-Z][a-z]{2} +)?[0-9])"
)
_URL = r"\b[a-z][a-z0-9+]*://[^\s'\"<>]*[^\s'\"<>.,:;)]"
_SQL_VALUE = r"(?<=\)=\()[^()]+"  # as in: Key (name)=(ada) already exists
_PART = re.compile(rf"(?P<quoted>{_QUOTED})|(?P<value>{_URL}|{_DAY_OR_MONTH}|{_SQL_VALUE})|{_WORD}")
_HAS_PROSE = re.compile(r"[A-Za-z]{2} [a-z]{2,}\b").search
_VARIES = re.compile(
    r"[0-9@\\]|^[/~].|/.*[/.]|^[a-fA-F]{8,}$"  # numbers, ids, e-mail addresses and paths
    r"|^[\w-]+(?:\.[\w-]+)*\.(?:[a-z]{2,4}|internal|local)$"  # hosts and files
    r"|^[a-z]+_(?:[a-z]*[A-Z]){3}[A-Za-z]*$"  # ids such as cus_QXgPaZbLm
).search
_IS_CLASS_NAME = re.compile(
    r"(?:[A-Za-z_]\w*\.)+[A-Z][A-Za-z]+|[A-Z]\w*(?:Error|Exception)"
).fullmatch
_IS_ERROR_CODE = re.compile(r"[0-9]{1,5}|[245]\.[0-9]\.[0-9]{1,3}|HTTP/[0-9.]+").fullmatch
_BEFORE_A_CODE = re.compile(
    r"(?:exit(?:ed)?(?: with)?|status|code|signal|errno|error|HTTP(?:/[0-9.]+)?|SMTP|returned"
    r"|occurred|responded(?: with)?)[ :=(]{1,3}$",
    re.IGNORECASE,
).search
_BEGINS_A_REPLY = re.compile(r"[45][0-9][0-9][ ,]+(?:b?['\"])?(?:[A-Z]|[245]\.[0-9]\.)").match
_RUN_OF_ANY = re.compile(r"<\*>(?:[ ,;:]*<\*>)+")


def summary(reason: str) -> str:
    """One line: how the job ended, and then its exception or else the last thing that it said."""
    return _shortened(_on_one_line(reason))


def _shortened(line: str) -> str:
    return line if len(line) <= _LONGEST else f"{line[:_LONGEST]} ..."


def _on_one_line(reason: str) -> str:
    reason = _COLOUR.sub("", reason)
    lines = [line for line in _GROUP_MARGIN.sub("", reason).splitlines() if line.strip()]
    if len(lines) < 2:
        return reason.strip()
    ending, _, rest = lines[0].strip().partition(":")
    output = [rest.removeprefix(" "), *lines[1:]]
    candidates = [line for line in output if _ERROR_LINE(line)]
    candidates = candidates or [line for line in output if not _IS_FILLER(line)] or output
    return f"{ending}: ... {_exception(output) or candidates[-1].strip()}"


def _exception(lines: list[str]) -> str:
    """The last exception in a traceback or a stack trace, with all the lines of its text."""
    frames = [number for number, line in enumerate(lines) if _PYTHON_FRAME(line)]
    if frames:
        starts = [n for n in range(frames[-1], len(lines)) if not lines[n][:1].isspace()][:1]
    else:
        starts = [number for number, line in enumerate(lines) if _EXCEPTION(line)][-1:]
    words: list[str] = []
    for line in lines[starts[0] :] if starts else ():
        if _AFTER_AN_EXCEPTION(line):
            break
        words += line.split()
    return " ".join(words)


@lru_cache(maxsize=1024)
def pattern(reason: str) -> str:
    """The summary, with ids, numbers, addresses, paths and quoted values masked.

    A short number that names a cause stays, such as an exit status or an HTTP code.
    """
    line = _masked(_on_one_line(reason)[: checks.REASON_BYTES])
    return printable(_shortened(_RUN_OF_ANY.sub(ANY, line))) or UNKNOWN


def _masked(line: str) -> str:
    return _PART.sub(_mask, line)


def _mask(part: re.Match[str]) -> str:
    line, text = part.string, part[0]
    if part["quoted"]:
        # A sentence in quotes is a cause, as in a JSON log, and so is the name of a member.
        is_member = text[0] == '"' and line.startswith(":", part.end())
        return f"{text[0]}{_masked(text[1:-1])}{text[-1]}" if is_member or _HAS_PROSE(text) else ANY
    if part["value"]:
        return ANY
    word = text.rstrip(".:-")
    is_kept = not _VARIES(word) or _IS_CLASS_NAME(word) or _is_code(word, line, part.start())
    return text if is_kept else ANY + text[len(word) :]


def _is_code(word: str, line: str, start: int) -> bool:
    if not _IS_ERROR_CODE(word):
        return False
    before = line[max(0, start - 20) : start]
    begins_a_reply = before.rstrip()[-1:] in ":(" and _BEGINS_A_REPLY(line, start)
    return bool(not word.isdigit() or _BEFORE_A_CODE(before) or begins_a_reply)


def matches(wanted: str, reason: str) -> bool:
    """Whether `--reason` takes this reason: it contains the text, or has it as its pattern."""
    wanted = wanted.casefold()
    return (
        wanted in reason.casefold()
        or wanted in summary(reason).casefold()
        or wanted == pattern(reason).casefold()
    )
