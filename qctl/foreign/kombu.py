"""Parses the messages and the bindings of kombu, the library that carries Celery's tasks."""

import binascii
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from qctl.foreign import json_text
from qctl.foreign.server import decode_name
from qctl.format import envelope

DEFAULT_SEPARATOR = "\x06\x16"  # the transport option `sep` overrides this
MAX_PRIORITY = 9

_MAX_BINDING_BYTES = 2048
_LATEST_ZONE_SECONDS = 12 * 3600  # no time zone is further behind UTC
_TOPIC_WILDCARDS = {"#": "*", "*": "?*"}  # as glob patterns
# A binding is ROUTING_KEY SEP PATTERN SEP QUEUE, where PATTERN is empty or "^...$". A custom SEP
# is guessed: 1 to 4 non-word characters or, failing that, underscores.
_CUSTOM_BINDINGS = [
    re.compile(rf"(.*?)({character}{{1,4}}?)(\^.*\$|)\2(.+)", re.DOTALL)
    for character in (r"\W", "_")
]


class Binding(NamedTuple):
    """A rule by which an exchange routes messages to a queue."""

    routing_key: str
    is_topic: bool
    queue: str
    separator: str

    def matches(self, routing_key: str) -> bool:
        """Whether this binding routes a message with `routing_key` to its queue.

        A topic binding also stores a regular expression. That is never run, as it is untrusted.
        """
        if not self.is_topic:
            return routing_key == self.routing_key
        words = self.routing_key.split(".")
        if "#" not in words and len(words) != routing_key.count(".") + 1:
            return False
        globs = (_TOPIC_WILDCARDS.get(word) or _escape_glob(word) for word in words)
        return fnmatchcase(routing_key, ".".join(globs))


class Delivery(NamedTuple):
    """A message that a worker has taken: one entry of the hash `unacked`."""

    exchange: str
    routing_key: str
    id: str | None
    task: str | None
    eta_ms: float  # 0 if there is no eta, or if it is unreadable
    priority: int
    doubt: str | None  # if set, why qctl cannot tell when the task is due


def _escape_glob(word: str) -> str:
    return re.sub(r"[*?\[]", r"[\g<0>]", word)


def parse_binding(member: bytes) -> Binding | None:
    """Parse a member of a `_kombu.binding.*` set. Returns None if it is not a binding."""
    text = decode_name(member[:_MAX_BINDING_BYTES])
    match text.split(DEFAULT_SEPARATOR):
        case [routing_key, pattern, queue]:
            return Binding(routing_key, bool(pattern), queue, DEFAULT_SEPARATOR)
    for custom in _CUSTOM_BINDINGS:
        if parts := custom.fullmatch(text):
            routing_key, separator, pattern, queue = parts.groups()
            return Binding(routing_key, bool(pattern), queue, separator)
    return None


def route(delivery: Delivery, exchange_bindings: Iterable[Binding]) -> list[str]:
    """The names of the queues that the delivery's exchange routes it to."""
    if not delivery.exchange:
        return [delivery.routing_key]
    return sorted({each.queue for each in exchange_bindings if each.matches(delivery.routing_key)})


def _has_message_shape(value: Any) -> bool:
    return isinstance(value, dict) and "body" in value and type(value.get("properties")) is dict


def is_message(data: bytes | None) -> bool:
    return _has_message_shape(json_text.parse(data))


def task_id_of(message: bytes) -> str | None:
    """The id of a message in a queue's list."""
    headers = json_text.as_object(json_text.parse_object(message).get("headers"))
    return json_text.as_text(headers.get("id"))


def parse_delivery(entry: bytes) -> Delivery | None:
    """Parse an entry of the hash `unacked`. Returns None if kombu did not write the entry."""
    match json_text.parse(entry):
        case [message, str() | None as exchange, str() as routing_key]:
            if _has_message_shape(message):
                return _build_delivery(message, exchange or "", routing_key)
    return None


def _build_delivery(message: dict[str, Any], exchange: str, routing_key: str) -> Delivery:
    headers = json_text.as_object(message.get("headers"))
    task = json_text.as_text(headers.get("task"))
    eta_ms = _parse_eta(headers.get("eta"))
    doubt = None
    if not task:
        doubt = "it is not a task of Celery's message protocol 2"
    elif eta_ms is None:
        doubt = "its eta cannot be read"
    return Delivery(
        exchange,
        routing_key,
        id=json_text.as_text(headers.get("id")),
        task=task,
        eta_ms=eta_ms or 0,
        priority=_parse_priority(message["properties"]),
        doubt=doubt,
    )


def _parse_eta(value: object) -> float | None:
    """Returns the time in ms, 0 if there is no eta, or None if the eta is unreadable.

    An eta without a zone is in the application's unknown zone, so the latest zone is assumed.
    """
    if value is None:
        return 0
    if isinstance(value, str):
        with suppress(ValueError, OverflowError):
            time = datetime.fromisoformat(value)
            if time.tzinfo:
                return 1000 * time.timestamp()
            return 1000 * (time.replace(tzinfo=UTC).timestamp() + _LATEST_ZONE_SECONDS)
    return None


def _parse_priority(properties: dict[str, Any]) -> int:
    with suppress(TypeError, ValueError, OverflowError):
        return max(0, min(MAX_PRIORITY, int(properties.get("priority", 0))))
    return 0


def mark_redelivered(entry: bytes) -> bytes:
    """The message in an entry of `unacked`, with kombu's `redelivered` flags set.

    The JSON is edited as text, so that every other byte stays the same.
    """
    text = entry.decode()
    start = text.index("{")
    _, end = json_text.decode_at(text, start)
    message = text[start:end]
    with suppress(ValueError, KeyError):  # kombu also omits a flag whose object is missing
        message = _set_redelivered(message, "headers")
        message = _set_redelivered(message, "properties", "delivery_info")
    return message.encode()


def _set_redelivered(text: str, *path: str) -> str:
    """Set `"redelivered": true` in the object at `path` within the JSON object `text`."""
    if not path:
        if not text.strip().startswith('{"'):
            raise ValueError
        members = envelope.parse_members(text) if '"redelivered"' in text else {}
        return envelope.with_members(text, members, {"redelivered": "true"})
    _, start, end = envelope.parse_members(text)[path[0]]
    return text[:start] + _set_redelivered(text[start:end], *path[1:]) + text[end:]


def parse_body(entry: bytes) -> bytes | None:
    """The task's arguments in an entry of `unacked`, still serialized and perhaps compressed."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        message = json_text.parse(entry)[0]
        stored: bytes = message["body"].encode()
        is_base64 = message["properties"].get("body_encoding") == "base64"
        return binascii.a2b_base64(stored) if is_base64 else stored
    return None
