"""Publishes one message a line, streaming."""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from qctl.connection.store import Store
from qctl.errors import InvalidInput, OutcomeUnknown
from qctl.format import payload
from qctl.input.lines import LineReader
from qctl.models import Duration, Progress, Status
from qctl.ops.publish import Batch

_ARRAY_HINT = "Split it with jq -c '.[]', or drop --lines to publish it as one message."


@dataclass
class PublishedLines:
    """What became of the lines up to `last_line`. Later ones are not known to be published."""

    enqueued: int = 0
    existing: int = 0
    conflict: int = 0
    invalid: int = 0
    last_line: int = 0


class WrongFormat(InvalidInput):
    """The whole input is something else, so going on would only publish pieces of it."""


@dataclass
class LinePublisher:
    store: Store
    id_field: str | None = None
    id_from_content: bool = False
    id_prefix: str = ""
    priority: bool = False
    delay: Duration = 0
    raw: bool = False
    keep_going: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.id_prefix, str) or not isinstance(self.id_field, str | None):
            raise InvalidInput("id_field and id_prefix are strings")
        refusals = {
            "give only one source of ids": self.id_field is not None and self.id_from_content,
            "--id-field is empty; is a variable unset?": self.id_field == "",
            "--id-field needs JSON, so it does not go with --raw": self.raw and self.id_field,
            "--id-prefix needs --id-field or --id-from-content": self.id_prefix
            and not (self.id_field or self.id_from_content),
        }
        for cause, applies in refusals.items():
            if applies:
                raise InvalidInput(cause)
        self.tally = PublishedLines()
        self._path = self.id_field.split(".") if self.id_field else None
        self._batch, self._numbers = Batch(self.store, self.priority, self.delay), list[int]()
        self._in_flight: tuple[Batch, list[int]] | None = None
        self._first = True

    async def run(
        self,
        reader: LineReader,
        on_problem: Callable[[int, str], object] | None,
        on_progress: Progress | None,
    ) -> None:
        """`on_problem` hears of each conflict, and each bad line that `keep_going` passes over."""
        self._on_problem = on_problem or (lambda number, problem: None)
        number, reads = 0, iter(reader) if self.raw else _without_lone_array(reader)
        try:
            while (lines := await self.store.transport.offload(next, reads, None)) is not None:
                for line in lines:
                    if self._add(number + 1, line):
                        await self._send()
                    number += 1
                if not reader.is_ready():
                    await self._flush(number)
                if on_progress:
                    on_progress(self.tally.last_line, None)
        except InvalidInput:
            self.tally.invalid += 1
            await self._flush(number)
            raise
        except BaseException:  # Ctrl-C or a cancellation: the batch on its way still counts
            await self._collect()
            raise
        await self._flush(number)

    def _add(self, number: int, line: bytes | None) -> bool:
        """Returns whether the batch is now full."""
        try:
            if line is None:
                raise InvalidInput("it is longer than 16 MiB")
            if self.raw or line[:1] != b"{":
                line = line.removeprefix(codecs.BOM_UTF8)  # files joined with cat have several
                if not line.strip():
                    return False
            members, digest, value = self._encode(line)
            id = None
            if self._path:
                id = self.id_prefix + self._id_of(value, self._path)
            elif self.id_from_content:
                id = self.id_prefix + payload.content_id(digest)
            full = self._batch.add(members, digest, id)
        except InvalidInput as error:
            self._first = False
            if not self.keep_going or isinstance(error, WrongFormat):
                raise InvalidInput(f"line {number}: {error.cause}", error.hint) from None
            self.tally.invalid += 1
            self._on_problem(number, error.cause)
            return False
        self._first = False
        self._numbers.append(number)
        return full

    def _encode(self, line: bytes) -> payload.Encoded:
        if self.raw:
            return payload.encode_opaque(line)
        if line[:1] != b"{" and line.lstrip()[:1] not in (b"{", b"["):
            if self._first and re.search(b"[,;\t]", line):
                raise InvalidInput(
                    "this looks like CSV, and --lines takes one JSON object a line",
                    "Convert it to JSON Lines, or pass --raw to publish each row as text.",
                )
            raise InvalidInput("it is not a JSON object or array", "For text, pass --raw.")
        try:
            return payload.encode_json(line)
        except payload.BadJSON as error:
            if self._first and re.match(rb"\s*\[\s*(\{|$)", line):
                raise WrongFormat("this is a JSON array, not JSON Lines", _ARRAY_HINT) from None
            if self._first and line.strip() == b"{":
                raise WrongFormat(
                    "this is pretty-printed JSON, not JSON Lines",
                    "Compact it with jq -c, or drop --lines to publish it as one message.",
                ) from None
            problem = "lines end with CR alone" if b"}\r{" in line else error.problem
            raise InvalidInput(f"not valid JSON at column {error.column}: {problem}") from None

    def _id_of(self, value: Any, path: list[str]) -> str:
        try:
            for name in path:
                value = value[int(name)] if type(value) is list and name.isdigit() else value[name]
        except (LookupError, TypeError, ValueError):
            raise InvalidInput(f"it has no field {self.id_field}") from None
        if not isinstance(value, str) or not value:
            raise InvalidInput(f"its {self.id_field} is empty, or neither a string nor a number")
        return value.removeprefix(payload.NUMBER)

    async def _send(self) -> None:
        """Start this batch on its way. The next is parsed while Redis works on it."""
        await self._collect()
        if self._numbers:
            await self._batch.send()
            self._in_flight = self._batch, self._numbers
            self._batch, self._numbers = Batch(self.store, self.priority, self.delay), []

    async def _collect(self) -> None:
        if self._in_flight is None:
            return
        (batch, numbers), self._in_flight = self._in_flight, None
        try:
            others = await batch.receive()
        except OutcomeUnknown as error:
            error.cause = f"lines {numbers[0]} to {numbers[-1]}: {error.cause}"
            raise
        conflicts = [at for at, status in others.items() if status is Status.CONFLICT]
        self.tally.enqueued += len(numbers) - len(others)
        self.tally.existing += len(others) - len(conflicts)
        self.tally.conflict += len(conflicts)
        self.tally.last_line = numbers[-1]
        for at in conflicts:
            self._on_problem(numbers[at], f"conflict: id {batch.ids[at]} has other content")

    async def _flush(self, number: int) -> None:
        await self._send()
        await self._collect()
        self.tally.last_line = number


def _without_lone_array(reader: LineReader) -> Iterator[list[bytes | None]]:
    """Refuse an input that is one line holding an array: it is valid, and almost never meant."""
    reads = iter(reader)
    held: list[bytes | None] = []
    for lines in reads:
        held += lines
        filled = [line for line in held if line is None or line.strip()]
        if not filled:
            yield held
            held = []
        elif len(filled) > 1 or not _is_array(filled[0]) or not reader.is_ready(1.0):
            break
    else:
        if held:
            raise InvalidInput("the input is one JSON array, not JSON Lines", _ARRAY_HINT)
    yield held
    yield from reads


def _is_array(line: bytes | None) -> bool:
    return line is not None and line.lstrip()[:1] == b"[" and line.rstrip()[-1:] == b"]"
