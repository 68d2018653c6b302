"""Keeps passwords out of errors, and out of the text that qctl stores."""

import json
import re
from functools import lru_cache
from urllib.parse import quote

# Text that is cut keeps this many more bytes until it is redacted, so that no cut hides a password.
MARGIN = 8192

_MOST_REMEMBERED = 64  # a function can give a new token for each connection
_SHORTEST = 4  # starring out a shorter password would only spell it out
_DISTINCTIVE = 8  # a shorter password is redacted only as a whole word
_IN_A_URL = (
    re.compile(r":\\?/\\?/[^\s/:@]*:([^\s/?#]+)@"),
    re.compile(r"password=([^\s&,;'\"]+)", re.IGNORECASE),
)
_WHOLE_WORD = "(?:(?<![A-Za-z0-9])|(?<=[0-9]m))({})(?![A-Za-z0-9])"  # a colour code ends in 0m

_passwords: dict[str, None] = {}  # oldest first


def remember(password: object) -> None:
    """Redact this password from now on, in the whole process."""
    if isinstance(password, bytes):
        password = password.decode(errors="surrogateescape")
    if isinstance(password, str) and len(password) >= _SHORTEST and password not in _passwords:
        _passwords[password] = None
        for oldest in list(_passwords)[:-_MOST_REMEMBERED]:
            _passwords.pop(oldest, None)


def remember_url(url: str) -> None:
    """Redact the passwords of a URL as they are spelt in it."""
    for spellings in re.findall(r"://[^/:@]*:([^/?#]+)@|(?i:password)=([^&]+)", url):
        remember("".join(spellings))


def _spellings(password: str) -> set[str]:
    """As it is, and as Python, JSON and a URL write it."""
    data = password.encode(errors="replace")
    escaped = repr(password)[1:-1], repr(data)[2:-1], json.dumps(password)[1:-1]
    return {password, *escaped, quote(data, safe="")}


@lru_cache(maxsize=1)
def _patterns(passwords: tuple[str, ...]) -> list[re.Pattern[str]]:
    patterns = list(_IN_A_URL)
    for password in passwords:
        spellings = "|".join(map(re.escape, sorted(_spellings(password), key=len, reverse=True)))
        is_short = len(password) < _DISTINCTIVE
        form = _WHOLE_WORD if is_short else "({})"
        patterns.append(re.compile(form.format(spellings)))
    return patterns


def redacted(text: str, start: int = 0, end: int | None = None) -> str:
    """`text[start:end]`, with *** for each password or part of a password in that range."""
    end = len(text) if end is None else end
    patterns = _patterns(tuple(_passwords))
    spans = (match.span(1) for pattern in patterns for match in pattern.finditer(text))
    pieces, copied_to = list[str](), start
    for first, last in sorted(spans):
        if first < end and last > copied_to:
            is_overlap = pieces and first < copied_to
            pieces += [] if is_overlap else [text[copied_to:first], "***"]
            copied_to = last
    return "".join([*pieces, text[copied_to:end]])


def redacted_tail(data: bytes, most_bytes: int) -> str:
    """The end of some output. Give `MARGIN` more bytes than are wanted, if there are any."""
    text = data[-most_bytes - MARGIN :].decode(errors="replace")
    return redacted(text, max(0, len(text) - len(data[-most_bytes:].decode(errors="replace"))))
