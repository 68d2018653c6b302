"""Tests on a payload: --where and --grep."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

from qctl.errors import InvalidInput
from qctl.format import envelope, payload
from qctl.models import Where

_parse = json.JSONDecoder(parse_int=Decimal, parse_float=Decimal).decode
_escapes = re.compile(rb'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_is_number = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,9})?").fullmatch


@dataclass(frozen=True)
class Content:
    fields: tuple[tuple[str, str], ...]  # each path, and its value as text
    grep: bytes

    def holds(self, stored: bytes) -> bool:
        """Of an envelope. The payload of an unreadable one is all of it, as in a listing."""
        try:
            _, _, _, encoding, data, _ = envelope.parse(stored)
        except envelope.Unreadable:
            return not self.fields and self.grep in stored
        is_json = encoding == "json"
        has_text = self.grep in data or (is_json and self.grep in _unescaped(data))
        if not has_text or (self.fields and not is_json):
            return False
        try:
            value = _parse(data.decode()) if self.fields else None
            return all(_equals(_field(value, path), text) for path, text in self.fields)
        except (LookupError, InvalidOperation, RecursionError):
            return False


def _unescaped(data: bytes) -> bytes:
    """JSON with the characters that its escapes stand for."""
    return _escapes.sub(
        lambda run: json.loads(b'"%s"' % run[0]).encode(errors="surrogatepass"), data
    )


def _field(value: object, path: str) -> object:
    """A CSV's header may have dots of its own."""
    is_whole = isinstance(value, dict) and path in value
    return payload.field(value, [path] if is_whole else path.split("."))


def _equals(found: object, text: str) -> bool:
    if isinstance(found, Decimal):
        return bool(_is_number(text)) and found == Decimal(text)
    return found == text or ((found is None or type(found) is bool) and json.dumps(found) == text)


def content_of(where: Where | None, grep: str | bytes | None) -> Content | None:
    if where is None and grep is None:
        return None
    if not isinstance(grep, str | bytes | None) or not isinstance(where, Mapping | None):
        raise InvalidInput("where is a mapping of paths to values, and grep is text or bytes")
    if not all(each is None or each for each in (where, grep)):
        raise InvalidInput("where or grep is empty", "Is a variable unset?")
    fields = []
    for path, value in (where or {}).items():
        if not (isinstance(path, str) and path and isinstance(value, str | int | float | None)):
            raise InvalidInput("where compares a field's path with text, a number, a bool or None")
        fields.append((path, value if isinstance(value, str) else json.dumps(value)))
    text = grep.encode(errors="surrogateescape") if isinstance(grep, str) else grep
    return Content(tuple(fields), text or b"")
