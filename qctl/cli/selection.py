"""The options that choose messages and queues."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from qctl.blocking import Queue
from qctl.cli import error_handling, global_options, options, stdin_ids, time_options
from qctl.errors import InvalidInput, NotFound, QctlError, Refused


def filters(
    reason: str | None,
    since: str | None,
    until: str | None,
    where: list[str] | None,
    grep: str | None,
    key: str | None,
) -> dict[str, Any]:
    """The library's arguments for the options of these names."""
    times = {
        "since": time_options.past("--since", since),
        "until": time_options.past("--until", until),
    }
    fields = _fields(where) if where else None
    return {"reason": reason, **times, "where": fields, "grep": grep, "key": key}


def _fields(comparisons: list[str]) -> dict[str, str]:
    fields: dict[str, str] = {}
    for comparison in comparisons:
        path, equals, value = comparison.partition("=")
        if not (path and equals) or path[-1] in "!<>~ " or value.startswith("="):
            raise InvalidInput(
                f"--where takes a field, = and a value, not '{comparison[:80]}'",
                "As in --where user.id=42. There is no other comparison.",
            )
        if not value:
            raise InvalidInput(
                f"--where gives {path} no value", 'Is a variable unset? Or write "".'
            )
        if re.fullmatch(r'".*"', value):
            with suppress(ValueError):
                value = json.loads(value)
        path = re.sub(r"^\$?\.", "", re.sub(r"\[([0-9]+)\]", r".\1", path))  # as jq or JSONPath
        if fields.setdefault(path, value) != value:
            raise InvalidInput(f"--where gives {path} two values, and no message has both")
    return fields


def ids(queue: str | None, words: list[str] | None, field: str = "id") -> list[str] | None:
    if queue is None and "-" in (words or ()):
        raise InvalidInput("- reads the messages of one queue, so it needs that queue's name")
    return stdin_ids.whole(queue or "", words, field)


def at_most_one(queue: object, match: str | None) -> None:
    if queue and match is not None:
        raise InvalidInput("give either QUEUE or --match", "Quote the pattern, against the shell.")


def unmatched(match: str | None) -> NotFound:
    return NotFound(
        f"namespace {global_options.client().namespace} has no queue that matches {match}"
    )


class Chosen:
    """One queue by its name, or all that a pattern matches. A broken one stops no other."""

    def __init__(self, queue: str | None, match: str | None) -> None:
        at_most_one(queue is not None, match)
        options.one_of(QUEUE=queue is not None, match=match is not None)
        self.is_many = queue is None
        self.codes: list[int] = []
        self._queue, self._match = queue, match

    def each(self, act: Callable[[Queue], object]) -> None:
        if self._queue is not None:
            act(global_options.queue(self._queue))
            return
        client = global_options.client()
        names = error_handling.despite_dead_shards(
            lambda: client.queues(match=self._match), self.codes
        )
        if not (names or self.codes):
            raise unmatched(self._match)
        for name in names:
            queue = None
            try:
                act(queue := client.queue(name))  # another client may have made up any name
            except (Refused, NotFound, InvalidInput) as error:
                if queue and isinstance(error, InvalidInput):
                    raise
                self.codes.append(error_handling.report(error, name))

    def __str__(self) -> str:
        return self._queue or self._match or ""


def reporter(codes: list[int]) -> Callable[[QctlError], None]:
    """An `on_problem` that prints, and notes the exit code."""
    return lambda error: codes.append(error_handling.report(error))
