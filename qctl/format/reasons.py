"""Summarizes and groups the reasons why messages have failed.

A reason can be a whole traceback or the end of a command's output. `summary` shortens it to one
line. `pattern` also masks the parts that differ from message to message, so that failures with the
same cause have the same pattern.
"""

import re
from functools import lru_cache

from qctl.format import checks
from qctl.text import escape_unprintable

_MASK = "<*>"  # replaces a part that differs from message to message
_NO_REASON = "(no reason known)"

_MAX_LENGTH = 300  # characters of a summary or a pattern

# For summaries: the kinds of line in a traceback, a stack trace or a command's output.

# The "|" that Python prints before each line of an exception group's traceback.
_GROUP_MARGIN = re.compile(r"^ *\| ?", re.MULTILINE)
# A line such as 'File "app.py", line 3', or the divider before a member of an exception group.
_is_python_frame = re.compile(r' +File ".*", line [0-9]+| +\+[-+]+ [0-9]+ -').match
# The first line of an exception, as Java, JavaScript, PHP or Python prints it, or of a Go panic.
_starts_exception = re.compile(
    r'(?:Caused by: |Exception in thread ".*" |Uncaught |PHP Fatal error: +Uncaught )?'
    r"[\w.$\\]*(?:Error|Exception)\b(?: \[\w+\])?(?::|$)|panic: "
).match
# A line such as "ERROR: ..." from psql or "fatal: ..." from git.
_is_error_line = re.compile(r"(?:\w+: )?(?:ERROR|FATAL|error|fatal):").match
# A stack frame such as "  at main", or a line without words, such as a caret under an error.
_is_filler = re.compile(r"\s+at .*|\W*").fullmatch
_ANSI_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# The first line after an exception's message: a divider, or the start of a stack trace.
_ends_exception = re.compile(
    r" *\+-|\s+at |\s+\.\.\. [0-9]+ more|Stack trace:|goroutine |Stack \(|Current thread "
).match

# For patterns: the tokens of a line, and the tests that decide whether to mask a token.

_QUOTED = r"""(?<!\w)(?:b?'[^']*'|b?"[^"]*"|`[^`]*`|“[^”]*”|‘[^’]*’)(?!\w)"""  # noqa: RUF001
_WORD = r"[\w@/\\~%+][\w@/\\~%+.:-]*"
_DAY_OR_MONTH = (  # only as a part of a date, so a number must follow
    r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
    r"(?=,? +(?:[A-Z][a-z]{2} +)?[0-9])"
)
_URL = r"\b[a-z][a-z0-9+]*://[^\s'\"<>]*[^\s'\"<>.,:;)]"
_SQL_VALUE = r"(?<=\)=\()[^()]+"  # as in: Key (name)=(ada) already exists
_TOKEN = re.compile(
    rf"(?P<quoted>{_QUOTED})|(?P<value>{_URL}|{_DAY_OR_MONTH}|{_SQL_VALUE})|{_WORD}"
)
_contains_prose = re.compile(r"[A-Za-z]{2} [a-z]{2,}\b").search  # two words in a row
_is_variable = re.compile(
    r"[0-9@\\]|^[/~].|/.*[/.]|^[a-fA-F]{8,}$"  # numbers, ids, e-mail addresses and paths
    r"|^[\w-]+(?:\.[\w-]+)*\.(?:[a-z]{2,4}|internal|local)$"  # hosts and files
    r"|^[a-z]+_(?:[a-z]*[A-Z]){3}[A-Za-z]*$"  # ids such as cus_QXgPaZbLm
).search
_is_class_name = re.compile(
    r"(?:[A-Za-z_]\w*\.)+[A-Z][A-Za-z]+|[A-Z]\w*(?:Error|Exception)"
).fullmatch
# A short number such as 503, an SMTP status such as 5.1.1, or a version such as HTTP/1.1.
_looks_like_error_code = re.compile(r"[0-9]{1,5}|[245]\.[0-9]\.[0-9]{1,3}|HTTP/[0-9.]+").fullmatch
_introduces_error_code = re.compile(
    r"(?:exit(?:ed)?(?: with)?|status|code|signal|errno|error|HTTP(?:/[0-9.]+)?|SMTP|returned"
    r"|occurred|responded(?: with)?)[ :=(]{1,3}$",
    re.IGNORECASE,
).search
# An HTTP or SMTP error status with its text, as in "503 Service Unavailable" or "550 5.1.1".
_starts_server_reply = re.compile(r"[45][0-9][0-9][ ,]+(?:b?['\"])?(?:[A-Z]|[245]\.[0-9]\.)").match
_ADJACENT_MASKS = re.compile(r"<\*>(?:[ ,;:]*<\*>)+")


def summary(reason: str) -> str:
    """One line with how the job ended, and then its exception or else its last line of output."""
    return _truncate(_to_one_line(reason))


def _truncate(line: str) -> str:
    return line if len(line) <= _MAX_LENGTH else f"{line[:_MAX_LENGTH]} ..."


def _to_one_line(reason: str) -> str:
    reason = _ANSI_COLOUR.sub("", reason)
    lines = [line for line in _GROUP_MARGIN.sub("", reason).splitlines() if line.strip()]
    if len(lines) < 2:
        return reason.strip()
    # A reason begins with how the job ended, then a colon, then the job's output.
    outcome, _, rest = lines[0].strip().partition(":")
    output = [rest.removeprefix(" "), *lines[1:]]
    candidates = (
        [line for line in output if _is_error_line(line)]
        or [line for line in output if not _is_filler(line)]
        or output
    )
    return f"{outcome}: ... {_last_exception(output) or candidates[-1].strip()}"


def _last_exception(lines: list[str]) -> str:
    """The message of the last exception in `lines`, joined into one line. "" if there is none."""
    start = _last_exception_start(lines)
    if start is None:
        return ""
    words: list[str] = []
    for line in lines[start:]:
        if _ends_exception(line):
            break
        words += line.split()
    return " ".join(words)


def _last_exception_start(lines: list[str]) -> int | None:
    for index, line in enumerate(lines):
        if line.startswith("Fatal Python error: "):  # a crash, whose stack comes after this line
            return index
    frames = [index for index, line in enumerate(lines) if _is_python_frame(line)]
    if frames:
        # Python prints the exception on the first unindented line after the last frame.
        later = range(frames[-1], len(lines))
        return next((index for index in later if not lines[index][:1].isspace()), None)
    starts = [index for index, line in enumerate(lines) if _starts_exception(line)]
    return starts[-1] if starts else None


@lru_cache(maxsize=1024)
def pattern(reason: str) -> str:
    """The summary, with ids, numbers, addresses, paths and quoted values masked.

    A short number that identifies the cause, such as an exit status or an HTTP code, is kept.
    """
    line = _mask_line(_to_one_line(reason)[: checks.MAX_REASON_BYTES])
    return escape_unprintable(_truncate(_ADJACENT_MASKS.sub(_MASK, line))) or _NO_REASON


def _mask_line(line: str) -> str:
    return _TOKEN.sub(_mask_token, line)


def _mask_token(token: re.Match[str]) -> str:
    line = token.string
    text = token[0]
    if token["quoted"]:
        # Quoted text is usually a value. But in a JSON log, the names of members and quoted
        # sentences describe the cause, so only the variable parts inside them are masked.
        is_member_name = text[0] == '"' and line.startswith(":", token.end())
        if is_member_name or _contains_prose(text):
            return text[0] + _mask_line(text[1:-1]) + text[-1]
        return _MASK
    if token["value"]:
        return _MASK
    word = text.rstrip(".:-")
    if not _is_variable(word) or _is_class_name(word) or _is_error_code(word, line, token.start()):
        return text
    punctuation = text[len(word) :]
    return _MASK + punctuation


def _is_error_code(word: str, line: str, start: int) -> bool:
    """Whether the word at `line[start]` is an error code. For a number, the context decides."""
    if not _looks_like_error_code(word):
        return False
    before = line[max(0, start - 20) : start]
    starts_reply = before.rstrip()[-1:] in ":(" and _starts_server_reply(line, start)
    return bool(not word.isdigit() or _introduces_error_code(before) or starts_reply)


def matches(query: str, reason: str) -> bool:
    """Whether `--reason QUERY` selects this reason. Case is ignored.

    The query must occur in the reason or in its summary, or be equal to its pattern.
    """
    query = query.casefold()
    return (
        query in reason.casefold()
        or query in summary(reason).casefold()
        or query == pattern(reason).casefold()
    )
