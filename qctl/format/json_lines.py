"""Encodes the JSON lines that the commands print, and that a persistent child reads."""

import json
from binascii import b2a_base64
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from qctl.models import Claim, Encoding

# In valid JSON, a literal tab or line break can only be white space between tokens.
_TABS_AND_LINE_BREAKS = b"\t\r\n"


def format_time(value: datetime) -> str:
    return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")


_encode = json.JSONEncoder(separators=(",", ":"), default=format_time, check_circular=False).encode


def json_line(record: Mapping[str, Any]) -> bytes:
    return _encode(record).encode() + b"\n"


def json_line_with_payload(record: Mapping[str, Any], encoding: Encoding, payload: bytes) -> bytes:
    """Return `json_line(record)`, with the fields `encoding` and `payload` added at the end."""
    unclosed_object = _encode({**record, "encoding": encoding}).removesuffix("}")
    return f'{unclosed_object},"payload":{payload_as_json(encoding, payload)}}}\n'.encode()


def payload_as_json(encoding: Encoding, payload: bytes) -> str:
    """Return a payload as one printable line of JSON.

    A JSON payload is not parsed, so that its numbers keep all their digits.
    """
    if encoding == "base64":
        return f'"{b2a_base64(payload, newline=False).decode()}"'
    if encoding == "json":
        text = payload.translate(None, _TABS_AND_LINE_BREAKS).decode()
    else:
        text = json.dumps(payload.decode(), ensure_ascii=False)
    if text.isprintable():
        return text
    return text.translate({ord(c): _json_escape(c) for c in set(text) if not c.isprintable()})


def _json_escape(character: str) -> str:
    return json.dumps(character).strip('"')


def claim_record(claim: Claim) -> dict[str, Any]:
    """Return the fields of a claim's JSON line, without `encoding` and `payload`."""
    record: dict[str, Any] = {
        "queue": claim.queue,
        "id": claim.id,
        "receipt": claim.receipt,
        "attempt": claim.attempt,
        "published_at": claim.published_at,
        "lease_until": claim.lease_until,
    }
    if claim.key is not None:
        record["key"] = claim.key
    if claim.traceparent is not None:
        record["traceparent"] = claim.traceparent
    return record
