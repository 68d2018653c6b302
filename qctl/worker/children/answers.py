"""Parses a line from a child of `work --persistent`, and turns the line into a job's outcome."""

import binascii
import json
from typing import Any

from qctl.errors import InvalidInput
from qctl.format import checks, envelope
from qctl.input import durations
from qctl.worker.children.child import BadAnswer
from qctl.worker.job import PLAIN_SUCCESS, Job, JobOutcome

NOT_JSON = "the child's answer is not a JSON object"

# A child may answer with the message that it has read, plus a status. Any field beyond these is
# refused, because a mistyped `then` or `result` would otherwise be acked and lost.
_ANSWER_FIELDS = frozenset(
    {"id", "status", "result", "reason", "delay", "then", "progress"}
    | {"queue", "attempt", "published_at", "lease_until", "key", "traceparent"}
    | {"encoding", "payload"}
)
_NEXT_MESSAGE_FIELDS = frozenset({"queue", "payload", "encoding", "id", "key"})


class _JsonObject:
    """A JSON object whose values are also available as written, so that numbers keep their digits.

    A member whose value is null counts as missing, unless a caller looks in `members`.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self.members = envelope.parse_members(text)

    def value_of(self, name: str) -> Any:
        member = self.members.get(name)
        return None if member is None else member.value

    def json_of(self, name: str) -> str:
        _, start, end = self.members[name]
        return self._text[start:end].strip()

    def text_of(self, name: str) -> str:
        """Return a string's own text, the JSON of any other value, and "" for no value."""
        value = self.value_of(name)
        if value is None or isinstance(value, str):
            return value or ""
        return self.json_of(name)


class Answer(_JsonObject):
    """Every method raises `BadAnswer` if the line breaks the protocol."""

    def __init__(self, line: bytes) -> None:
        try:
            super().__init__(line.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise BadAnswer("the child's answer is not valid UTF-8") from None
        except (ValueError, RecursionError):
            raise BadAnswer(NOT_JSON) from None
        if unknown := self.members.keys() - _ANSWER_FIELDS:
            raise BadAnswer(f"the child's answer has the unknown field {_first_name(unknown)}")
        self.is_progress = "progress" in self.members and self.value_of("status") is None

    def check_id(self, job_id: str) -> None:
        id = self.value_of("id")
        if id == job_id or (id is None and self.is_progress):
            return
        if isinstance(id, str):
            raise BadAnswer("the child answered for another id")
        raise BadAnswer("the child's answer needs the message's id, as a string")

    def outcome(self, job: Job, next_queue: str | None, default_snooze: float | None) -> JobOutcome:
        status = self.value_of("status")
        if status == "ok":
            return self._success(job, next_queue)
        if status == "snooze":
            return JobOutcome("snooze", delay=self._delay(default_snooze))
        if status == "fail":
            return JobOutcome("fail", "answered fail", self.text_of("reason"))
        if status == "retry":
            ignored = " (a delay applies only to snooze)" if self.value_of("delay") else ""
            return JobOutcome("retry", f"answered retry{ignored}", self.text_of("reason"))
        raise BadAnswer('the child must answer with the status "ok", "retry", "fail" or "snooze"')

    def _delay(self, default: float | None) -> float:
        delay = self.value_of("delay")
        if delay is None:
            if default is None:
                raise BadAnswer("the child's snooze has no delay, and the worker has no --snooze")
            return default
        try:
            seconds = durations.parse(delay) if isinstance(delay, str) else delay
            return checks.relative_milliseconds("delay", seconds) / 1000
        except InvalidInput as error:
            raise BadAnswer("the child's delay is not valid", error.cause) from None

    def _success(self, job: Job, next_queue: str | None) -> JobOutcome:
        if len(self.members) == 2 and not job._is_tracked:  # only the id and the status
            return PLAIN_SUCCESS
        try:
            for next_message in self._next_messages():
                _hand_on(job, next_message)
        except InvalidInput as error:
            # As with `Job.then`, a retry would repeat the job's work and then fail again.
            cause = error.cause.removeprefix("cannot hand on: ")
            return JobOutcome("fail", f"cannot hand on: {cause}")
        return job._success_outcome(self.text_of("result"), next_queue)

    def _next_messages(self) -> list[_JsonObject]:
        """Return the messages of `then`, which is one object or an array of objects."""
        value = self.value_of("then")
        if value is None:
            return []
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, dict) and "queue" in item for item in items):
            raise InvalidInput('each message of "then" must be an object with a queue')
        if len(items) > checks.CHUNK_COUNT:
            raise InvalidInput("a job can hand on at most 1,000 messages")
        # Every item is an object, so the next "{" after one item begins the next item.
        text = self.json_of("then")
        decode_at = json.JSONDecoder(parse_int=float).raw_decode
        messages = []
        end = 0
        for _ in items:
            start = text.index("{", end)
            _, end = decode_at(text, start)
            messages.append(_JsonObject(text[start:end]))
        return messages


def _first_name(names: set[str]) -> str:
    return json.dumps(min(names)[:40])


def _hand_on(job: Job, message: _JsonObject) -> None:
    if unknown := message.members.keys() - _NEXT_MESSAGE_FIELDS:
        raise InvalidInput(f'a message of "then" has the unknown field {_first_name(unknown)}')
    if "payload" not in message.members:
        raise InvalidInput('a message of "then" has no payload')
    encoding = message.value_of("encoding")
    if encoding not in (None, "json", "text", "base64"):
        raise InvalidInput("the encoding must be json, text or base64")
    payload: str | bytes = message.text_of("payload")
    if encoding == "base64":
        try:
            payload = binascii.a2b_base64(payload, strict_mode=True)
        except ValueError:
            raise InvalidInput("the payload is not valid base64") from None
    job.then(
        message.value_of("queue"),
        payload,
        id=message.value_of("id"),
        key=message.value_of("key") if "key" in message.members else ...,
        raw=encoding in ("text", "base64"),
    )
