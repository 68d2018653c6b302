"""Shortens a failure's reason to a line, and to the pattern that reasons of one cause share."""

import re
from functools import lru_cache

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
_AFTER_AN_EXCEPTION = re.compile(
    r" *\+-|\s+at |\s+\.\.\. [0-9]+ more|Stack trace:|goroutine "
).match

_QUOTED = r"""(?<!\w)(?:b?'[^']*'|b?"[^"]*"|`[^`]*`|“[^”]*”|‘[^’]*’)(?!\w)"""  # noqa: RUF001
_WORD = r"[\w@/\\~%+](?:[\w@/\\~%+.:-]*[\w/])?"
_PART = re.compile(rf"({_QUOTED}|\b[a-z][a-z0-9+]*://[^\s'\"<>]*[^\s'\"<>.,:;)])|{_WORD}")
_VARIES = re.compile(
    r"[0-9@\\]|^[/~].|/.*[/.]|^[a-fA-F]{8,}$"  # numbers, ids, e-mail addresses and paths
    r"|^[a-z-]+(?:\.[a-z-]+)*\.(?:com|org|net|io|dev|internal|local|[a-z]{2})$"  # hosts
).search
_IS_CLASS_NAME = re.compile(
    r"(?:[A-Za-z_]\w*\.)+[A-Z][A-Za-z]+|[A-Z]\w*(?:Error|Exception)"
).fullmatch
_IS_ERROR_CODE = re.compile(r"[0-9]{1,5}|[245]\.[0-9]\.[0-9]{1,3}|HTTP/[0-9.]+").fullmatch
_BEFORE_A_CODE = re.compile(
    r"(?:exit(?:ed)?(?: with)?|status|code|signal|errno|error|HTTP(?:/[0-9.]+)?|SMTP|returned"
    r"|responded(?: with)?)[ :=(]{1,3}$",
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
    lines = [line for line in _GROUP_MARGIN.sub("", reason).splitlines() if line.strip()]
    if len(lines) < 2:
        return reason.strip()
    ending, _, rest = lines[0].strip().partition(":")
    said = _exception([rest.removeprefix(" "), *lines[1:]]) or lines[-1].strip()
    return f"{ending}: ... {said}"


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
    line = _on_one_line(reason)

    def masked(part: re.Match[str]) -> str:
        word, start = part[0], part.start()
        names_a_cause = _IS_CLASS_NAME(word) or (
            _IS_ERROR_CODE(word)
            and (
                not word.isdigit()
                or _BEFORE_A_CODE(line[max(0, start - 20) : start])
                or (line[:start].rstrip()[-1:] in ":(" and _BEGINS_A_REPLY(line, start))
            )
        )
        return ANY if part[1] or (_VARIES(word) and not names_a_cause) else word

    return printable(_shortened(_RUN_OF_ANY.sub(ANY, _PART.sub(masked, line)))) or UNKNOWN


def matches(wanted: str, reason: str) -> bool:
    """Whether `--reason` takes this reason: it contains the text, or has it as its pattern."""
    wanted = wanted.casefold()
    return (
        wanted in reason.casefold()
        or wanted in summary(reason).casefold()
        or wanted == pattern(reason).casefold()
    )
