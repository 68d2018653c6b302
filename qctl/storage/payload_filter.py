"""The filters that look inside a payload: `where` and `grep`."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

from qctl.errors import InvalidInput
from qctl.format import envelope, payload
from qctl.models import FieldValues

# Numbers are parsed as Decimals, so that they compare exactly however they are spelt.
_parse_json = json.JSONDecoder(parse_int=Decimal, parse_float=Decimal).decode
# Matches a whole run of escapes, so that a surrogate pair is decoded as one character.
_JSON_ESCAPES = re.compile(rb'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,9})?")


@dataclass(frozen=True)
class PayloadFilter:
    """What a payload must contain. Its repr is hashed into the name of a removal's key locks."""

    fields: tuple[tuple[str, str], ...]  # from `where`: each path, and its expected value as text
    grep: bytes  # empty matches every payload

    def matches(self, stored_envelope: bytes) -> bool:
        """Whether the payload in this envelope matches.

        If the envelope is unreadable, all of its bytes count as the payload, as in a listing.
        """
        try:
            parsed = envelope.parse(stored_envelope)
        except envelope.UnreadableEnvelope:
            return not self.fields and self.grep in stored_envelope
        if parsed.encoding != "json":
            return not self.fields and self.grep in parsed.payload
        if self.grep not in parsed.payload and self.grep not in _decode_escapes(parsed.payload):
            return False
        return not self.fields or self._matches_fields(parsed.payload)

    def _matches_fields(self, json_payload: bytes) -> bool:
        try:
            document = _parse_json(json_payload.decode())
            return all(
                _equals(_value_at(document, path), expected) for path, expected in self.fields
            )
        except (LookupError, InvalidOperation, RecursionError):
            return False


def _decode_escapes(json_text: bytes) -> bytes:
    """Replace each escape in JSON text with the character that it stands for."""
    return _JSON_ESCAPES.sub(
        lambda match: json.loads(b'"%s"' % match[0]).encode(errors="surrogatepass"), json_text
    )


def _value_at(document: object, path: str) -> object:
    """Return the value at a dotted path, or raise LookupError.

    A top-level field with exactly that name wins, because the name of a CSV column may have dots.
    """
    is_field_name = isinstance(document, dict) and path in document
    return payload.value_at_path(document, [path] if is_field_name else path.split("."))


def _equals(value: object, expected: str) -> bool:
    """Compare a JSON value with text. "42" equals both the number 42 and the string "42"."""
    if isinstance(value, Decimal):
        return bool(_JSON_NUMBER.fullmatch(expected)) and value == Decimal(expected)
    if value is None or isinstance(value, bool):
        return json.dumps(value) == expected
    return value == expected


def build_payload_filter(
    where: FieldValues | None, grep: str | bytes | None
) -> PayloadFilter | None:
    """Validate `where` and `grep`. Returns None if neither is given."""
    if where is None and grep is None:
        return None
    if not isinstance(grep, str | bytes | None) or not isinstance(where, Mapping | None):
        raise InvalidInput("where must be a mapping of paths to values, and grep text or bytes")
    if any(given is not None and not given for given in (where, grep)):
        raise InvalidInput("where or grep is empty", "Is a variable unset?")
    fields = []
    for path, value in (where or {}).items():
        if not (isinstance(path, str) and path and isinstance(value, str | int | float | None)):
            raise InvalidInput("where must map each field's path to text, a number, a bool or None")
        fields.append((path, value if isinstance(value, str) else json.dumps(value)))
    grep_bytes = grep.encode(errors="surrogateescape") if isinstance(grep, str) else grep
    return PayloadFilter(tuple(fields), grep_bytes or b"")
