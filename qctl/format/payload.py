"""Validates a payload, encodes it for the envelope, and computes its fingerprint.

A JSON object or array goes into the envelope byte for byte, so it must be JSON that Lua and PHP can
read back. Any other payload is "opaque", and is wrapped as text or as base64.

This code runs for every published message, so the rare checks are behind cheap tests.
"""

import json
import re
from binascii import b2a_base64
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any, NoReturn

from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.format.python_values import is_dataclass_instance, to_json
from qctl.models import Payload

# A payload that is ready to send. The three items are:
# - the envelope's members that store the payload, such as b'"payload":{"to":"ada"}';
# - the SHA-256 digest of the content;
# - the parsed value of a JSON payload, or None for an opaque payload.
EncodedPayload = tuple[bytes, bytes, Any]

# In a parsed value, each JSON number is a string of this prefix and the original digits, so that no
# digit is lost. A real string never begins with this prefix, because lone surrogates are refused.
NUMBER_PREFIX = "\ud800"
_WHITESPACE = " \t\r\n"
RAW_HINT = "Fix the JSON, or pass --raw to publish the bytes as they are."
ENCODING_HINT = "Give the encoding with --encoding, as in --encoding cp1252."

_LINES_HINT = "Pass --lines for one message per line, or --raw to publish the bytes as they are."
# The C0 control characters, except tab, line feed and carriage return.
_BINARY_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
# The start of a JSON escape from \uD800 to \uDFFF, which is valid only as half of a pair.
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class BadJSON(InvalidInput):
    """A JSON syntax error. `line` and `column` give its position, and `problem` describes it."""

    def __init__(self, error: json.JSONDecodeError) -> None:
        # Some of Python's messages expect a position next, as in "Unterminated string starting at".
        self.problem = error.msg.removesuffix(" at").removesuffix(" starting")
        self.line = error.lineno
        self.column = error.colno
        if "\0" in error.doc[:4]:
            self.problem = "it looks like UTF-16 without a byte-order mark"
        looks_like_json_lines = error.msg == "Extra data" and error.colno == 1
        super().__init__(
            f"the payload is not valid JSON at line {error.lineno}, column {error.colno}: "
            f"{self.problem}",
            _LINES_HINT if looks_like_json_lines else RAW_HINT,
        )


def _refuse_json(problem: str) -> NoReturn:
    raise InvalidInput(f"the JSON {problem}", RAW_HINT) from None


def _dict_without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                _refuse_json(f"repeats the key {json.dumps(key[:60])}")
            seen.add(key)
    return members


_decoder = json.JSONDecoder(
    parse_int=NUMBER_PREFIX.__add__,
    parse_float=NUMBER_PREFIX.__add__,
    parse_constant=lambda name: _refuse_json(f"holds {name}, which JSON does not allow"),
    object_pairs_hook=_dict_without_duplicates,
)
# The digest is computed from this form, so that it ignores key order and white space.
_to_canonical_json = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), check_circular=False
).encode


def _bom_encoding(data: bytes) -> str | None:
    """The encoding that a byte-order mark names, or None. Data without a mark may be binary."""
    codec = json.detect_encoding(data)
    return codec if codec in ("utf-8-sig", "utf-16", "utf-32") else None


def encode(payload: Payload, *, raw: bool = False) -> EncodedPayload:
    """Encode a payload as JSON if it is text that begins with { or [, and otherwise as opaque."""
    data = _to_bytes(payload)
    check_size(len(data))
    if raw:
        return encode_opaque(data)
    try:
        return _encode_text(data)
    except InvalidInput:
        if isinstance(payload, bytes) and not _is_text(data):
            return encode_opaque(data)
        raise


def refuse_misencoded_json(data: bytes) -> None:
    """Raise if `data` begins like JSON, but is in the wrong encoding or contains binary bytes.

    `encode` accepts such bytes as an opaque payload. On the command line they are more likely a
    JSON file that was saved in the wrong encoding, so the CLI calls this function first.
    """
    if not _is_text(data):
        _encode_text(data)


def _is_text(data: bytes) -> bool:
    try:
        return not _BINARY_CHARACTER.search(data.decode(_bom_encoding(data) or "utf-8"))
    except UnicodeError:
        return False


def _encode_text(data: bytes) -> EncodedPayload:
    if not data.strip():
        raise InvalidInput(
            "the payload is empty", "Is a variable unset? To publish it anyway, pass --raw."
        )
    data = _strip_json_bom(data)
    if data.lstrip(_WHITESPACE.encode())[:1] in (b"{", b"["):
        check_size(len(data))
        return encode_json(data)
    return encode_opaque(data)


def starts_with_comment(data: bytes) -> bool:
    """Whether `data` begins with a comment or a Markdown code fence, as pasted JSON often does."""
    return bool(re.match(rb"\s*(#|//|/\*|```)", data))


def check_size(size: int) -> None:
    if size > checks.MAX_PAYLOAD_BYTES:
        raise InvalidInput(
            "the payload is larger than 16 MiB", "Store it elsewhere, and publish a reference."
        )


def encode_json(data: bytes) -> EncodedPayload:
    """Validate a JSON payload, and encode it without changing its bytes."""
    try:
        text = data.decode()
        value = _decoder.decode(text)
    except UnicodeDecodeError as error:
        cause = f"the JSON is not valid UTF-8 at byte {error.start + 1}"
        raise InvalidInput(cause, f"{ENCODING_HINT} --raw publishes bytes as they are.") from None
    except json.JSONDecodeError as error:
        raise BadJSON(error) from None
    except RecursionError:
        _refuse_json(f"nests deeper than {checks.MAX_NESTING} levels")
    # Only a payload with more opening brackets than the limit can nest too deeply.
    limit = checks.MAX_NESTING
    if len(data) > 2 * limit and data.count(b"[") + data.count(b"{") > limit:
        _check_nesting(value)
    if "\\u" in text and _SURROGATE_ESCAPE.search(text):
        _check_surrogates(text)
    digest = sha256(b"json:" + _to_canonical_json(value).encode()).digest()
    return b'"payload":' + data, digest, value


def encode_opaque(data: bytes) -> EncodedPayload:
    """Wrap any bytes as a JSON string: as text, or as base64 if text is impossible or longer."""
    encoding = b"base64"
    quoted = b'"%s"' % b2a_base64(data, newline=False)
    try:
        text = json.dumps(data.decode(), ensure_ascii=False).encode()
    except UnicodeDecodeError:
        pass
    else:
        if len(text) <= len(quoted):
            encoding = b"text"
            quoted = text
    members = b'"encoding":"%s","payload":{"data":%s}' % (encoding, quoted)
    return members, sha256(b"bytes:" + data).digest(), None


def fingerprint(digest: bytes, priority: bool) -> bytes:
    """The value by which the index recognizes a repeated publish of the same content.

    It is the version "1", then "p" for priority or else "n", then 144 bits of the digest.
    """
    return (b"1p" if priority else b"1n") + b2a_base64(digest[:18], newline=False)


def value_at_path(value: Any, path: Sequence[str]) -> Any:
    """Follow a path of member names and array indexes. Raises `LookupError` if it is missing."""
    try:
        for name in path:
            value = value[int(name)] if type(value) is list and name.isdigit() else value[name]
    except (TypeError, ValueError):
        raise LookupError(path) from None
    return value


def content_id(digest: bytes, key: str | None) -> str:
    """The id for --id-from-content. The same payload gets a different id for each ordering key."""
    if key is not None:
        digest = sha256(b"key:%s\n%s" % (checks.ordering_key(key), digest)).digest()
    return digest[:16].hex()


def with_ordering_key(members: bytes, key: str) -> bytes:
    """Put the "order_key" member before the members that store a payload."""
    checks.ordering_key(key)
    return b'"order_key":%s,%s' % (json.dumps(key, ensure_ascii=False).encode(), members)


def with_traceparent(members: bytes, traceparent: str) -> bytes:
    """Put the "traceparent" member before the members that store a payload."""
    return b'"traceparent":"%s",%s' % (traceparent.encode(), members)


def _to_bytes(payload: Payload) -> bytes:
    if isinstance(payload, bytes):
        return payload
    try:
        if isinstance(payload, str):
            return payload.encode()
        if isinstance(payload, dict | list | Mapping) or is_dataclass_instance(payload):
            return to_json(payload).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"the payload cannot be encoded: {error}") from None
    raise InvalidInput(
        "a payload must be bytes, a str, a dict, a list or a dataclass, "
        f"not {type(payload).__name__}"
    )


def _strip_json_bom(data: bytes) -> bytes:
    """Convert JSON with a byte-order mark to UTF-8 without one. Leave other data unchanged."""
    codec = _bom_encoding(data)
    if codec and data.decode(codec, "replace").lstrip(_WHITESPACE)[:1] in ("{", "["):
        try:
            return data.decode(codec).encode()
        except UnicodeError:
            _refuse_json(f"is not valid {codec.removesuffix('-sig').upper()}")
    return data


def _check_nesting(value: Any) -> None:
    """Descend level by level, because recursion could exceed Python's own limit."""
    level = [value]
    for _ in range(checks.MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return
    _refuse_json(f"nests deeper than {checks.MAX_NESTING} levels")


def _check_surrogates(text: str) -> None:
    """Parse the JSON again without `NUMBER_PREFIX`, which is itself a lone surrogate."""
    try:
        # The numbers do not matter here, and len() accepts a number of any length.
        value = json.loads(text, parse_int=len, parse_float=len)
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        _refuse_json("contains a lone surrogate, which Lua and PHP cannot read")
