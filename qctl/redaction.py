"""Keeps passwords out of errors, and out of the text that qctl stores."""

import json
import re
from functools import lru_cache
from urllib.parse import quote

# Code that truncates text must keep this many extra bytes until the text has been redacted.
# Otherwise the cut could split a password, and the remaining part would not be recognized.
MARGIN_BYTES = 8192

# The registry is bounded because a password function can return a new token for each connection.
_MAX_PASSWORDS = 64
# A shorter password is not redacted, because the gaps in ordinary words would reveal it.
_MIN_PASSWORD_LENGTH = 4
# A shorter password is redacted only where it appears as a whole word.
_MIN_LENGTH_INSIDE_WORDS = 8

# In every pattern, group 1 is the password. These two match any password, registered or not.
_URL_PASSWORD_PATTERNS = (
    re.compile(r":\\?/\\?/[^\s/:@]*:([^\s/?#]+)@"),
    re.compile(r"password=([^\s&,;'\"]+)", re.IGNORECASE),
)
_ANYWHERE_TEMPLATE = "({})"
# A word may also begin right after a terminal colour code, which ends in a digit and "m".
_WHOLE_WORD_TEMPLATE = "(?:(?<![A-Za-z0-9])|(?<=[0-9]m))({})(?![A-Za-z0-9])"

_passwords: dict[str, None] = {}  # an ordered set, oldest first


def register_password(password: object) -> None:
    """Redact this password from now on, in the whole process."""
    if isinstance(password, bytes):
        password = password.decode(errors="surrogateescape")
    if not isinstance(password, str) or len(password) < _MIN_PASSWORD_LENGTH:
        return
    if password not in _passwords:
        _passwords[password] = None
        for oldest in list(_passwords)[:-_MAX_PASSWORDS]:
            _passwords.pop(oldest, None)


def registered_passwords() -> list[str]:
    return list(_passwords)


def register_url_passwords(url: str) -> None:
    """Redact the passwords in this URL from now on, exactly as the URL spells them."""
    for before_host, in_query in re.findall(r"://[^/:@]*:([^/?#]+)@|(?i:password)=([^&]+)", url):
        register_password(before_host or in_query)


def _spellings(password: str) -> set[str]:
    """Return the password as it is, and as a Python repr, JSON and a URL would escape it."""
    data = password.encode(errors="replace")
    return {
        password,
        repr(password)[1:-1],  # the slices drop the quotes
        repr(data)[2:-1],
        json.dumps(password)[1:-1],
        quote(data, safe=""),
    }


@lru_cache(maxsize=1)
def _compile_patterns(passwords: tuple[str, ...]) -> list[re.Pattern[str]]:
    patterns = list(_URL_PASSWORD_PATTERNS)
    for password in passwords:
        longest_first = sorted(_spellings(password), key=len, reverse=True)
        alternatives = "|".join(map(re.escape, longest_first))
        is_short = len(password) < _MIN_LENGTH_INSIDE_WORDS
        template = _WHOLE_WORD_TEMPLATE if is_short else _ANYWHERE_TEMPLATE
        patterns.append(re.compile(template.format(alternatives)))
    return patterns


def redacted(text: str, start: int = 0, end: int | None = None) -> str:
    """Return `text[start:end]`, with *** in place of each password.

    The whole text is searched, so a password that is only partly in the range is redacted too.
    """
    end = len(text) if end is None else end
    patterns = _compile_patterns(tuple(_passwords))
    spans = (match.span(1) for pattern in patterns for match in pattern.finditer(text))
    pieces: list[str] = []
    position = start
    for span_start, span_end in sorted(spans):
        if span_start >= end or span_end <= position:
            continue
        overlaps_previous_span = bool(pieces) and span_start < position
        if not overlaps_previous_span:
            pieces += [text[position:span_start], "***"]
        position = span_end
    pieces.append(text[position:end])
    return "".join(pieces)


def redacted_tail(data: bytes, max_bytes: int) -> str:
    """Return the last `max_bytes` of some output as redacted text.

    `data` should include up to `MARGIN_BYTES` before that tail, if the output had them.
    """
    with_margin = data[-max_bytes - MARGIN_BYTES :].decode(errors="replace")
    tail_length = len(data[-max_bytes:].decode(errors="replace"))
    return redacted(with_margin, start=max(0, len(with_margin) - tail_length))
