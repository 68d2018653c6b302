"""Checks a payload, and gives its place in the envelope and its fingerprint."""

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

# A payload that is ready to send: the envelope's members after the timestamp, a digest of the
# content, and the parsed value of a JSON payload (None for any other).
Encoded = tuple[bytes, bytes, Any]

# Numbers are parsed to strings that begin with this, so that they keep every digit. No string of
# an accepted payload can begin so, because a lone surrogate is refused.
NUMBER = "\ud800"
SPACE = " \t\r\n"
RAW_HINT = "Fix the JSON, or pass --raw to publish the bytes as they are."
ENCODING_HINT = "Give the encoding with --encoding, as in --encoding cp1252."

_LINES_HINT = "Pass --lines for one message a line, or --raw to publish the bytes as they are."
_BINARY = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class BadJSON(InvalidInput):
    """A syntax error, with its place."""

    def __init__(self, error: json.JSONDecodeError) -> None:
        self.problem = error.msg.removesuffix(" at").removesuffix(" starting")
        self.line, self.column = error.lineno, error.colno
        if "\0" in error.doc[:4]:
            self.problem = "it looks like UTF-16 without a byte-order mark"
        super().__init__(
            f"the payload is not valid JSON at line {error.lineno}, column {error.colno}: "
            f"{self.problem}",
            _LINES_HINT if error.msg == "Extra data" and error.colno == 1 else RAW_HINT,
        )


def _refuse(problem: str) -> NoReturn:
    raise InvalidInput(f"the JSON {problem}", RAW_HINT) from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                _refuse(f"repeats the key {json.dumps(key[:60])}")
            seen.add(key)
    return members


_decoder = json.JSONDecoder(
    parse_int=NUMBER.__add__,
    parse_float=NUMBER.__add__,
    parse_constant=lambda name: _refuse(f"holds {name}, which JSON does not allow"),
    object_pairs_hook=_unique,
)
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def _marked_encoding(data: bytes) -> str | None:
    """The codec that a byte-order mark names. Without a mark, a payload may well be binary."""
    codec = json.detect_encoding(data)
    return codec if codec in ("utf-8-sig", "utf-16", "utf-32") else None


def encode(payload: Payload, *, raw: bool = False) -> Encoded:
    """Encode a payload as JSON if it is text that starts like JSON, and otherwise as opaque."""
    data = _bytes_of(payload)
    check_size(len(data))
    if raw:
        return encode_opaque(data)
    try:
        return _encode_text(data)
    except InvalidInput:
        if isinstance(payload, bytes) and not _is_text(data):
            return encode_opaque(data)
        raise


def refuse_misencoded(data: bytes) -> None:
    """What people type and pipe is meant as text, so there such bytes are JSON, saved wrong."""
    if not _is_text(data):
        _encode_text(data)


def _is_text(data: bytes) -> bool:
    try:
        return not _BINARY.search(data.decode(_marked_encoding(data) or "utf-8"))
    except UnicodeError:
        return False


def _encode_text(data: bytes) -> Encoded:
    if not data.strip():
        raise InvalidInput(
            "the payload is empty", "Is a variable unset? To publish it anyway, pass --raw."
        )
    data = _without_mark(data)
    if data.lstrip(SPACE.encode())[:1] in (b"{", b"["):
        check_size(len(data))
        return encode_json(data)
    return encode_opaque(data)


def is_comment(data: bytes) -> bool:
    """Whether it begins with a comment or a Markdown fence, as typed or pasted JSON may."""
    return bool(re.match(rb"\s*(#|//|/\*|```)", data))


def check_size(size: int) -> None:
    if size > checks.PAYLOAD_BYTES:
        raise InvalidInput(
            "the payload is larger than 16 MiB", "Store it elsewhere, and publish a reference."
        )


def encode_json(data: bytes) -> Encoded:
    try:
        text = data.decode()
        value = _decoder.decode(text)
    except UnicodeDecodeError as error:
        cause = f"the JSON is not valid UTF-8 at byte {error.start + 1}"
        raise InvalidInput(cause, f"{ENCODING_HINT} --raw publishes bytes as they are.") from None
    except json.JSONDecodeError as error:
        raise BadJSON(error) from None
    except RecursionError:
        _refuse(f"nests deeper than {checks.NESTING} levels")
    if len(data) > 2 * checks.NESTING and data.count(b"[") + data.count(b"{") > checks.NESTING:
        _check_nesting(value)
    if "\\u" in text and _SURROGATE_ESCAPE.search(text):
        _check_surrogates(text)
    return b'"payload":' + data, sha256(b"json:" + _canonical(value).encode()).digest(), value


def encode_opaque(data: bytes) -> Encoded:
    encoding, quoted = b"base64", b'"%s"' % b2a_base64(data, newline=False)
    try:
        text = json.dumps(data.decode(), ensure_ascii=False).encode()
    except UnicodeDecodeError:
        pass
    else:
        if len(text) <= len(quoted):
            encoding, quoted = b"text", text
    members = b'"encoding":"%s","payload":{"data":%s}' % (encoding, quoted)
    return members, sha256(b"bytes:" + data).digest(), None


def fingerprint(digest: bytes, priority: bool) -> bytes:
    """What an id record stores: the version, the priority and 144 bits of the digest."""
    return (b"1p" if priority else b"1n") + b2a_base64(digest[:18], newline=False)


def field(value: Any, path: Sequence[str]) -> Any:
    """The value at a path of members and indexes. Raises LookupError if there is none."""
    try:
        for name in path:
            value = value[int(name)] if type(value) is list and name.isdigit() else value[name]
    except (TypeError, ValueError):
        raise LookupError(path) from None
    return value


def content_id(digest: bytes, key: str | None) -> str:
    """The same payload under another key is another message."""
    if key is not None:
        digest = sha256(b"key:%s\n%s" % (checks.key(key), digest)).digest()
    return digest[:16].hex()


def with_key(members: bytes, key: str) -> bytes:
    checks.key(key)
    return b'"order_key":%s,%s' % (json.dumps(key, ensure_ascii=False).encode(), members)


def _bytes_of(payload: Payload) -> bytes:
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
        f"a payload is bytes, a str, a dict, a list or a dataclass, not {type(payload).__name__}"
    )


def _without_mark(data: bytes) -> bytes:
    """JSON with a byte-order mark becomes plain UTF-8. Anything else keeps its mark."""
    codec = _marked_encoding(data)
    if codec and data.decode(codec, "replace").lstrip(SPACE)[:1] in ("{", "["):
        try:
            return data.decode(codec).encode()
        except UnicodeError:
            _refuse(f"is not valid {codec.removesuffix('-sig').upper()}")
    return data


def _check_nesting(value: Any) -> None:
    level = [value]
    for _ in range(checks.NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return
    _refuse(f"nests deeper than {checks.NESTING} levels")


def _check_surrogates(text: str) -> None:
    try:
        json.dumps(json.loads(text, parse_int=len, parse_float=len), ensure_ascii=False).encode()
    except UnicodeEncodeError:
        _refuse("holds a lone surrogate, which Lua and PHP cannot read")
