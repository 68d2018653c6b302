"""Parses and edits envelopes, without changing a byte of the payload.

An envelope is the JSON object that stores a message (see docs/reference/format.md):

    {"pid":"welcome-42","queue":"mail","timestamp":1798169188,"payload":{"to":"ada"},"attempts":2}

The payload is sliced out of the text instead of being decoded and encoded again, which would alter
its numbers and white space. `parse` runs for every claimed message, so it has a fast path for the
layout that qctl itself writes.
"""

import binascii
import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple, NoReturn

from qctl import tracing
from qctl.models import Claim, Encoding, datetime_from_ms

IGBINARY_HEADER = b"\0\0\0\2"  # the first bytes of data in PHP's igbinary format

_MAX_TIMESTAMP = 1e11
_MAX_ATTEMPTS = 1e9
_ORDERING_KEY_SEARCH_BYTES = 4096  # the ordering key is near the start of an envelope


class UnreadableEnvelope(ValueError):
    """The bytes are not a valid envelope. The message of this error says why."""


class Envelope(NamedTuple):
    """A parsed envelope. `payload` is exactly the bytes that were published."""

    id: str
    timestamp: float  # the time of the publish in seconds, or 0 if the envelope has none
    attempts: int  # how many attempts the message has already used
    encoding: Encoding
    payload: bytes
    key: str | None = None
    traceparent: str | None = None


class Member(NamedTuple):
    """A member of a JSON object. `text[start:end]` is its value, with the white space around it."""

    value: Any
    start: int
    end: int


def _refuse_constant(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


# Returns the JSON value at an offset, and the offset of its end. Integers become floats, because
# int() refuses very long numbers. No payload loses digits, since payloads are sliced from the text.
_decode_value_at = json.JSONDecoder(parse_int=float, parse_constant=_refuse_constant).raw_decode
_match_whitespace = re.compile(r"[ \t\r\n]*").match

# The fast path: the text before and after the payload, exactly as qctl writes it. The strings must
# have no escapes and no control characters, so that they need no decoding.
_match_standard_prefix = re.compile(
    r'\{"pid":"([^"\\\x00-\x1f]+)",'  # group 1: the id
    r'"queue":"[^"\\\x00-\x1f]*",'
    r'"timestamp":([1-9][0-9]{0,10}),'  # group 2
    r'(?:"order_key":"([^"\\\x00-\x1f]+)",)?'  # group 3: the ordering key, if there is one
    r'(?:"traceparent":"([0-9a-f-]{55})",)?'  # group 4
    r'"payload":(?=[{\[])'  # the match ends where an object or an array begins
).match
_match_standard_suffix = re.compile(  # the members that scripts append, each optional
    r'(?:,"ready_at":(?:0|[1-9][0-9]*))?'
    r'(?:,"rejected_attempt":[1-9][0-9]*)?'
    r'(?:,"attempts":(0|[1-9][0-9]{0,8}))?'  # group 1
    r"\}"
).fullmatch
_EMPTY_SUFFIX = _match_standard_suffix("}")  # the most common suffix, matched once in advance

# "order_key" counts only directly after the timestamp. lua/lib/format/ordering_key_of.lua applies
# the same rule. Group 1 is the ordering key as a JSON string, which may have escapes.
_STRING = r'"(?:[^"\\]|\\.)*"'
_match_ordering_key = re.compile(
    rf'\{{"pid":{_STRING},"queue":{_STRING},"timestamp":[0-9]+,"order_key":({_STRING}),'
).match


def parse(data: bytes) -> Envelope:
    """Parse an envelope in any layout, or raise `UnreadableEnvelope`."""
    try:
        text = data.decode()
        if prefix := _match_standard_prefix(text):
            start = prefix.end()
            end = _decode_value_at(text, start)[1]
            rest = text[end:]
            suffix = _EMPTY_SUFFIX if rest == "}" else _match_standard_suffix(rest)
            if suffix:
                id, timestamp, key, traceparent = prefix.groups()
                traceparent = traceparent and tracing.valid_or_none(traceparent)
                attempts = int(suffix[1]) if suffix[1] else 0
                payload = text[start:end].encode()
                fields = id, int(timestamp), attempts, "json", payload, key, traceparent
                return tuple.__new__(Envelope, fields)  # faster than Envelope(*fields)
        return _parse_any_layout(text)
    except (ValueError, RecursionError) as error:
        raise UnreadableEnvelope(_describe_error(data, error)) from None


def to_claim(
    envelope: Envelope, queue: str, receipt: str, attempt: int, lease_until: datetime | None
) -> Claim:
    id, timestamp, _, encoding, payload, key, traceparent = envelope
    published_at = datetime_from_ms(timestamp * 1000)
    return Claim(
        queue, id, receipt, attempt, published_at, lease_until, encoding, payload, key, traceparent
    )


def parse_members(text: str) -> dict[str, Member]:
    """Parse the top-level members of a JSON object. If a name is repeated, the last one counts."""
    found: dict[str, Member] = {}
    position = _skip_whitespace(text, 0)
    separator = "{"  # before the first member. A comma comes before each of the others.
    while text[position : position + 1] == separator:
        name, name_end = _decode_value_at(text, _skip_whitespace(text, position + 1))
        colon = _skip_whitespace(text, name_end)
        if not isinstance(name, str) or text[colon : colon + 1] != ":":
            raise ValueError("it is not a JSON object")
        value, value_end = _decode_value_at(text, _skip_whitespace(text, colon + 1))
        position = _skip_whitespace(text, value_end)
        found[name] = Member(value, colon + 1, position)
        separator = ","
    if not found or text[position:].rstrip(" \t\r\n") != "}":
        raise ValueError("it is not a JSON object")
    return found


def with_payload(data: bytes, encoded: bytes) -> bytes:
    """Replace the payload of a readable envelope. The values of all other members keep their text.

    `encoded` is the new "payload" member with any "encoding" member, as `payload.encode` makes it.
    """
    text = data.decode()
    parts = {"pid": b""}  # reserves the first position for the pid
    for name, (_, start, end) in parse_members(text).items():
        if name != "encoding":
            parts[name] = f"{json.dumps(name)}:{text[start:end].strip()}".encode()
    parts["payload"] = encoded
    return b"{%s}" % b",".join(parts.values())


def with_members(text: str, existing: Mapping[str, Member], values: Mapping[str, str]) -> str:
    """Set members of the JSON object `text`, and leave the rest of the text unchanged.

    `existing` is the result of `parse_members(text)`. `values` maps each name to its new value as
    JSON text. A member that does not exist yet is appended.
    """
    edits = []
    appended = ""
    for name, value in values.items():
        if name in existing:
            edits.append((existing[name].start, existing[name].end, value))
        else:
            appended += f',"{name}":{value}'
    closing_brace = len(text.rstrip()) - 1
    edits.append((closing_brace, closing_brace, appended))
    # Edit from the end, so that the offsets of the remaining edits stay valid.
    for start, end, replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    return text


def ordering_key_of(data: bytes) -> str | None:
    """The envelope's ordering key, if any. The rest of the envelope may be unreadable."""
    try:
        return _find_ordering_key(data[:_ORDERING_KEY_SEARCH_BYTES].decode(errors="replace"))
    except ValueError:
        return None


def _find_ordering_key(text: str) -> str | None:
    """A key that is empty or contains a control character counts as no key."""
    match = _match_ordering_key(text)
    if not match:
        return None
    key: str = json.loads(match[1])
    is_valid = key.encode() and min(key) >= " "  # encode() raises for a lone surrogate
    return key if is_valid else None


def _skip_whitespace(text: str, position: int) -> int:
    match = _match_whitespace(text, position)
    return match.end() if match else position


def _parse_any_layout(text: str) -> Envelope:
    """The slow path, for opaque payloads, escaped strings and the layouts of other producers."""
    found = parse_members(text)
    values = {name: member.value for name, member in found.items()}
    pid = values.get("pid")
    if not isinstance(pid, str) or not pid or "payload" not in found:
        raise ValueError("it has no pid or no payload")
    pid.encode()  # raises for a lone surrogate
    timestamp = _clamped_number(values.get("timestamp"), _MAX_TIMESTAMP)
    attempts = int(_clamped_number(values.get("attempts"), _MAX_ATTEMPTS))
    key = _find_ordering_key(text)
    traceparent = tracing.valid_or_none(values.get("traceparent"))

    body = values["payload"]
    encoding = values.get("encoding")
    if encoding in ("text", "base64") and isinstance(body, dict) and list(body) == ["data"]:
        if not isinstance(body["data"], str):
            raise ValueError("its data is not a string")
        data = body["data"].encode()
        if encoding == "base64":
            data = binascii.a2b_base64(data, strict_mode=True)
        return Envelope(pid, timestamp, attempts, encoding, data, key, traceparent)

    payload = text[found["payload"].start : found["payload"].end]
    # In a compact envelope, white space around the payload was published with the payload. In a
    # pretty-printed envelope, that white space is only formatting.
    if not text.startswith('{"pid":"'):
        payload = payload.strip()
    return Envelope(pid, timestamp, attempts, "json", payload.encode(), key, traceparent)


def _clamped_number(value: object, maximum: float) -> float:
    """Read a positive number or a string of digits, up to `maximum`. Anything else is 0."""
    if isinstance(value, str) and value.isascii() and value.isdigit():
        value = float(value)
    return min(value, maximum) if isinstance(value, float) and value > 0 else 0


def _describe_error(data: bytes, error: Exception) -> str:
    if data.startswith(IGBINARY_HEADER):
        return "it is in PHP's igbinary format"
    if isinstance(error, UnicodeError):
        return "it is not valid Unicode"
    return "it nests too deeply" if isinstance(error, RecursionError) else str(error)
