"""Reads the messages and the bindings of kombu, which carries Celery's tasks."""

import binascii
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from qctl.foreign.server import name_of
from qctl.format import envelope

SEPARATOR = "\x06\x16"  # unless the transport option `sep` is set

_LATEST_ZONE = 12 * 3600  # seconds after UTC
_value_at = json.JSONDecoder(parse_int=float).raw_decode
_SEPARATED = [re.compile(rf"(.*?)({c}{{1,4}}?)(\^.*\$|)\2(.+)", re.DOTALL) for c in (r"\W", "_")]


class Binding(NamedTuple):
    routing_key: str
    is_topic: bool
    queue: str
    separator: str

    def takes(self, routing_key: str) -> bool:
        """A topic's stored pattern is not run, since it could be any regular expression."""
        if not self.is_topic:
            return routing_key == self.routing_key
        words = self.routing_key.split(".")
        if "#" not in words and len(words) != routing_key.count(".") + 1:
            return False
        globs = {"#": "*", "*": "?*"}
        pattern = (globs.get(word) or re.sub(r"[*?\[]", r"[\g<0>]", word) for word in words)
        return fnmatchcase(routing_key, ".".join(pattern))


class Delivery(NamedTuple):
    """A message that a worker has taken. With a `doubt`, its `eta` (in ms) is unknown."""

    exchange: str
    routing_key: str
    id: str | None
    task: str | None
    eta: float
    priority: int
    doubt: str | None


def binding(member: bytes) -> Binding | None:
    text = name_of(member[:2048])
    if len(parts := text.split(SEPARATOR)) == 3:
        return Binding(parts[0], bool(parts[1]), parts[2], SEPARATOR)
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _SEPARATED)), None)
    return match and Binding(match[1], bool(match[3]), match[4], match[2])


def queues_of(delivery: Delivery, bindings: Iterable[Binding]) -> list[str]:
    """`bindings` are those of its exchange."""
    if not delivery.exchange:
        return [delivery.routing_key]
    return sorted({each.queue for each in bindings if each.takes(delivery.routing_key)})


def _loaded(data: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return _value_at(data.decode())[0]
    return None


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "body" in value and type(value.get("properties")) is dict


def is_message(data: bytes | None) -> bool:
    return _is_message(_loaded(data or b""))


def delivery(data: bytes) -> Delivery | None:
    """Of an entry of the hash `unacked`."""
    match _loaded(data):
        case [message, str() | None as exchange, str() as routing_key] if _is_message(message):
            headers = message["headers"] if type(message.get("headers")) is dict else {}
            id, task = (v if type(v := headers.get(n)) is str else None for n in ("id", "task"))
            eta, priority = _eta(headers.get("eta")), _priority(message["properties"])
            doubt = "its eta cannot be read" if eta is None else None
            doubt = doubt if task else "it is no task of Celery's message protocol 2"
            return Delivery(exchange or "", routing_key, id, task, eta or 0, priority, doubt)
    return None


def _eta(value: object) -> float | None:
    """One with no zone is in the application's, which may be any."""
    with suppress(ValueError, OverflowError):
        if isinstance(value, str):
            time = datetime.fromisoformat(value)
            late = 0 if time.tzinfo else _LATEST_ZONE
            return 1000 * (time.replace(tzinfo=time.tzinfo or UTC).timestamp() + late)
    return 0 if value is None else None


def _priority(properties: dict[str, Any]) -> int:
    with suppress(TypeError, ValueError, OverflowError):
        return max(0, min(9, int(properties.get("priority", 0))))
    return 0


def redelivered(data: bytes) -> bytes:
    """The message of a `delivery`, marked as kombu marks it, with every other byte kept."""
    text = data.decode()
    start = text.index("{")
    message = text[start : _value_at(text, start)[1]]
    with suppress(ValueError, KeyError):  # kombu too does without the mark
        message = _marked(message, "headers")
        message = _marked(message, "properties", "delivery_info")
    return message.encode()


def _marked(text: str, *path: str) -> str:
    if not path:
        if not text.strip().startswith('{"'):
            raise ValueError
        found = envelope.members(text) if '"redelivered"' in text else {}
        return envelope.with_members(text, found, {"redelivered": "true"})
    found = envelope.members(text)
    _, start, end = found[path[0]]
    return text[:start] + _marked(text[start:end], *path[1:]) + text[end:]


def body(data: bytes) -> bytes | None:
    """The arguments of a `delivery`, as its serializer and any compression left them."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        message = _loaded(data)[0]
        stored: bytes = message["body"].encode()
        is_base64 = message["properties"].get("body_encoding") == "base64"
        return binascii.a2b_base64(stored) if is_base64 else stored
    return None
