"""Reads envelopes, keeping the payload's exact bytes."""

import binascii
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

from qctl.models import Encoding

IGBINARY = b"\0\0\0\2"


class Unreadable(ValueError):
    """These bytes are no envelope."""


class Envelope(NamedTuple):
    id: str
    timestamp: float  # seconds, or 0 if it has none
    attempts: int
    encoding: Encoding
    payload: bytes
    key: str | None = None


class Member(NamedTuple):
    """A top-level member. The span of its value includes the white space around it."""

    value: Any
    start: int
    end: int


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


# Numbers become floats, since int() refuses very long ones. Payloads are cut from the text.
_value_at = json.JSONDecoder(parse_int=float, parse_constant=_refuse).raw_decode
_space = re.compile(r"[ \t\r\n]*").match
_usual_head = re.compile(
    r'\{"pid":"([^"\\\x00-\x1f]+)","queue":"[^"\\\x00-\x1f]*","timestamp":([1-9][0-9]{0,10}),'
    r'(?:"order_key":"([^"\\\x00-\x1f]+)",)?"payload":(?=[{\[])'
).match
_STRING = r'"(?:[^"\\]|\\.)*"'
_has_key = re.compile(  # as lua/lib/format/ordering_key_of.lua has it
    rf'\{{"pid":{_STRING},"queue":{_STRING},"timestamp":[0-9]+,"order_key":({_STRING}),'
).match
_usual_tail = re.compile(
    r'(?:,"ready_at":(?:0|[1-9][0-9]*))?(?:,"rejected_attempt":[1-9][0-9]*)?'
    r'(?:,"attempts":(0|[1-9][0-9]{0,8}))?\}'
).fullmatch
_NO_MARKS = _usual_tail("}")  # the usual case, which then needs no matching


def parse(data: bytes) -> Envelope:
    try:
        text = data.decode()
        if head := _usual_head(text):
            start = head.end()
            end = _value_at(text, start)[1]
            rest = text[end:]
            tail = _NO_MARKS if rest == "}" else _usual_tail(rest)
            if tail:
                id, timestamp, key = head.groups()
                attempts = int(tail[1]) if tail[1] else 0
                fields = id, int(timestamp), attempts, "json", text[start:end].encode(), key
                return tuple.__new__(Envelope, fields)  # quicker than its own constructor
        return _parse_any(text)
    except (ValueError, RecursionError) as error:
        raise Unreadable(_describe(data, error)) from None


def members(text: str) -> dict[str, Member]:
    """The members of a JSON object. Of two with one name, the last counts."""
    found: dict[str, Member] = {}
    at = _skip(text, 0)
    separator = "{"
    while text[at : at + 1] == separator:
        name, at = _value_at(text, _skip(text, at + 1))
        at = _skip(text, at)
        if not isinstance(name, str) or text[at : at + 1] != ":":
            raise ValueError("it is not a JSON object")
        value, end = _value_at(text, _skip(text, at + 1))
        found[name] = Member(value, at + 1, _skip(text, end))
        at, separator = found[name].end, ","
    if not found or text[at:].rstrip(" \t\r\n") != "}":
        raise ValueError("it is not a JSON object")
    return found


def with_payload(data: bytes, encoded: bytes) -> bytes:
    """A readable envelope with other members for its payload. All the rest keep their text."""
    text = data.decode()
    parts = {
        name: f"{json.dumps(name)}:{text[start:end].strip()}".encode()
        for name, (_, start, end) in members(text).items()
        if name != "encoding"
    }
    return b"{%s}" % b",".join(({"pid": b""} | parts | {"payload": encoded}).values())


def with_members(text: str, found: Mapping[str, Member], values: Mapping[str, str]) -> str:
    """An object with these members set to this JSON. `found` are those that it has."""
    end = len(text.rstrip()) - 1
    edits = [(found[n].start, found[n].end, value) for n, value in values.items() if n in found]
    added = "".join(f',"{name}":{value}' for name, value in values.items() if name not in found)
    for start, stop, replacement in sorted([*edits, (end, end, added)], reverse=True):
        text = text[:start] + replacement + text[stop:]
    return text


def key_of(data: bytes) -> str | None:
    try:
        return _key_in(data[:4096].decode(errors="replace"))
    except ValueError:
        return None


def _key_in(text: str) -> str | None:
    key: str = json.loads(match[1]) if (match := _has_key(text)) else ""
    return key if key.encode() and min(key) >= " " else None


def _skip(text: str, at: int) -> int:
    match = _space(text, at)
    return match.end() if match else at


def _parse_any(text: str) -> Envelope:
    found = members(text)
    values = {name: member.value for name, member in found.items()}
    pid, body, encoding = values.get("pid"), values.get("payload"), values.get("encoding")
    if not isinstance(pid, str) or not pid or "payload" not in found:
        raise ValueError("it has no pid or no payload")
    pid.encode()  # a lone surrogate raises
    timestamp, attempts = _number(values.get("timestamp"), 1e11), _number(values.get("attempts"))
    key = _key_in(text)

    if encoding in ("text", "base64") and isinstance(body, dict) and list(body) == ["data"]:
        if not isinstance(body["data"], str):
            raise ValueError("its data is not a string")
        data = body["data"].encode()
        if encoding == "base64":
            data = binascii.a2b_base64(data, strict_mode=True)
        return Envelope(pid, timestamp, int(attempts), encoding, data, key)

    payload = text[found["payload"].start : found["payload"].end]
    if not text.startswith('{"pid":"'):  # a spaced envelope: that white space is its own
        payload = payload.strip()
    return Envelope(pid, timestamp, int(attempts), "json", payload.encode(), key)


def _number(value: object, most: float = 1e9) -> float:
    if isinstance(value, str) and value.isascii() and value.isdigit():
        value = float(value)
    return min(value, most) if isinstance(value, float) and value > 0 else 0


def _describe(data: bytes, error: Exception) -> str:
    if data.startswith(IGBINARY):
        return "it is in PHP's igbinary format"
    if isinstance(error, UnicodeError):
        return "it is not valid Unicode"
    return "it nests too deeply" if isinstance(error, RecursionError) else str(error)
