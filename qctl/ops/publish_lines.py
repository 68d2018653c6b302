"""Publishes a message for each line, JSON value or row of a file, streaming."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from qctl.connection.store import Store
from qctl.errors import InvalidInput, OutcomeUnknown
from qctl.format import checks, export_file, payload
from qctl.input import lines, values
from qctl.input.lines import WrongFormat
from qctl.input.stream import Doubt, Record, Stream, checked_encoding
from qctl.input.table.options import TableOptions
from qctl.input.table.reader import Table
from qctl.models import Progress, Status
from qctl.ops.publish import Batch, Terms

_is_export = re.compile(
    rb'\s*\{[^{}]{0,999}"type"\s*:\s*"%s"' % export_file.FORMAT.encode()
    + rb'|\{"type":"message","n":[0-9]+,"state":"\w+","id":.{0,9999}"envelope'  # a part of one
).match


@dataclass
class PublishedLines:
    """What became of the lines up to `last_line`. Later ones are not known to be published."""

    enqueued: int = 0
    existing: int = 0
    conflict: int = 0
    invalid: int = 0
    last_line: int = 0
    replaced: int = 0


@dataclass(kw_only=True)
class LinePublisher:
    store: Store
    terms: Terms
    id_field: str | None
    id_from_content: bool
    id_prefix: str
    key: str | None
    key_field: str | None
    raw: bool
    null: bool
    csv: bool
    table: TableOptions
    encoding: str | None
    keep_going: bool

    def __post_init__(self) -> None:
        optional = (each for each in (self.id_field, self.key_field) if each is not None)
        if not all(isinstance(each, str) for each in (self.id_prefix, *optional)):
            raise InvalidInput("id_field, id_prefix and key_field are strings")
        refusals = {
            "give only one source of ids": self.id_field is not None and self.id_from_content,
            "--id-field is empty; is a variable unset?": self.id_field == "",
            "--id-field needs JSON, so it does not go with --raw": self.raw and self.id_field,
            "--id-prefix needs --id-field or --id-from-content": self.id_prefix
            and not (self.id_field or self.id_from_content),
            "--replace needs --id-field or --id-from-content": self.terms.replace
            and not (self.id_field or self.id_from_content),
            "give either --key or --key-field": None not in (self.key, self.key_field),
            "--key-field is empty; is a variable unset?": self.key_field == "",
            "--key-field needs JSON, so it does not go with --raw": self.raw and self.key_field,
            "-0 needs --raw": self.null and not self.raw,
            "--csv makes JSON, so it does not go with --raw": self.csv and self.raw,
            f"options such as {' and '.join(self.table.given)} need --csv": self.table.given
            and not self.csv,
        }
        for cause, applies in refusals.items():
            if applies:
                raise InvalidInput(cause)
        if self.encoding is not None:
            self.encoding = checked_encoding(self.encoding)
        if self.key is not None:
            checks.key(self.key)
        self.tally = PublishedLines()
        fields = filter(None, (self.id_field, self.key_field))
        self._paths = {name: [name] if self.csv else name.split(".") for name in fields}
        self._batch, self._numbers = Batch(self.store, self.terms), list[int]()
        self._in_flight: tuple[Batch, list[int], int] | None = None
        self._count = self._done = 0  # records, and lines, that have been read
        self._notes: list[tuple[int, str]] = []

    async def run(
        self,
        file: BinaryIO,
        on_problem: Callable[[int, str], object] | None,
        on_progress: Progress | None,
    ) -> None:
        """`on_problem` hears of each conflict, and of each line that is passed over."""
        self._on_problem = on_problem or (lambda number, problem: None)
        self._stream = Stream(file, bool(self.encoding) or not self.null, self.encoding)
        reads = self._records()
        try:
            while (records := await self.store.transport.offload(next, reads, None)) is not None:
                while self._notes:
                    self._on_problem(*self._notes.pop(0))
                if self.csv and not self.keep_going:
                    _refuse_doubt(records)
                for first, done, data in records:
                    self._done = first - 1
                    is_full = self._add(first, data)
                    self._done = done
                    if is_full:
                        await self._send()
                if not self._stream.is_ready():
                    await self._flush()
                if on_progress:
                    on_progress(self.tally.last_line, None)
        except InvalidInput:
            self.tally.invalid += 1
            await self._flush()
            raise
        except BaseException:  # Ctrl-C or a cancellation: the batch on its way still counts
            await self._collect()
            raise
        self._done = self._stream.lines
        await self._flush()

    def _records(self) -> Iterator[list[Record]]:
        def on_note(line: int, note: str) -> None:  # it may be called in another thread
            self._notes.append((line, note))

        if self.csv:
            return Table(self.table, list(self._paths), on_note).records(self._stream)
        if self.raw:
            return lines.records(self._stream, checks.PAYLOAD_BYTES, self.null)
        return values.records(self._stream, checks.PAYLOAD_BYTES)

    def _add(self, number: int, data: bytes | InvalidInput) -> bool:
        """Returns whether the batch is now full."""
        self._count += 1
        try:
            if isinstance(data, InvalidInput):
                raise data
            if self._count == 1:
                self._refuse_other_formats(data)
            members, digest, value = self._encode(data)
            id, key = None, self._text_of(value, self.key_field) if self.key_field else self.key
            if self.id_field:
                id = self.id_prefix + self._text_of(value, self.id_field)
            elif self.id_from_content:
                id = self.id_prefix + payload.content_id(digest, key)
            is_full = self._batch.add(members, digest, id, key)
        except InvalidInput as error:
            cause = error.cause
            if isinstance(error, payload.BadJSON):
                number += error.line - 1
                column = "" if self._stream.is_array else f" at column {error.column}"
                cause, error.hint = f"not valid JSON{column}: {error.problem}", ""
            cause = f"element {self._count}: {cause}" if self._stream.is_array else cause
            if not self.keep_going or isinstance(error, WrongFormat):
                raise InvalidInput(f"line {number}: {cause}", error.hint) from None
            self.tally.invalid += 1
            self._on_problem(number, str(error) if isinstance(error, Doubt) else cause)
            return False
        self._numbers.append(number)
        return is_full

    def _refuse_other_formats(self, first: bytes) -> None:
        if _is_export(first) and not self.csv:
            raise WrongFormat("this is a file from qctl export or purge", "Use qctl import.")
        if not (self.raw or self._stream.is_array) and re.match(rb"\s*[^\s{\[].*[,;\t]", first):
            raise InvalidInput(
                "this looks like CSV, not JSON", "Pass --csv, or --raw to publish each row as text."
            )

    def _encode(self, data: bytes) -> payload.Encoded:
        if self.raw:
            return payload.encode_opaque(data)
        if data[:1] != b"{" and data.lstrip()[:1] not in (b"{", b"["):
            if not data:
                raise InvalidInput("it is empty: the array has a comma too many")
            if payload.is_comment(data):
                raise InvalidInput("it is a comment or a fence, which JSON does not allow")
            split = "split it with jq -r '.[]' and " if self._stream.is_array else ""
            raise InvalidInput("it is not a JSON object or array", f"For text, {split}pass --raw.")
        payload.check_size(len(data))
        return payload.encode_json(data)

    def _text_of(self, value: Any, field: str) -> str:
        try:
            value = payload.field(value, self._paths[field])
        except LookupError:
            raise InvalidInput(f"it has no field {field}") from None
        if not isinstance(value, str) or not value:
            raise InvalidInput(f"its {field} is empty, or neither a string nor a number")
        return value.removeprefix(payload.NUMBER)

    async def _send(self) -> None:
        """Start this batch on its way. The next is parsed while Redis works on it."""
        await self._collect()
        if self._numbers:
            await self._batch.send()
            self._in_flight = self._batch, self._numbers, self._done
            self._batch, self._numbers = Batch(self.store, self.terms), []

    async def _collect(self) -> None:
        if self._in_flight is None:
            return
        (batch, numbers, done), self._in_flight = self._in_flight, None
        try:
            others = await batch.receive()
        except OutcomeUnknown as error:
            error.cause = f"lines {numbers[0]} to {numbers[-1]}: {error.cause}"
            raise
        conflicts = [at for at, each in others.items() if each.status is Status.CONFLICT]
        self.tally.enqueued += len(numbers) - len(others)
        if self.terms.replace:
            self.tally.replaced += len(others) - len(conflicts)
        else:
            self.tally.existing += len(others) - len(conflicts)
        self.tally.conflict += len(conflicts)
        self.tally.last_line = done
        for at in conflicts:
            what = "another key, or several messages" if self.terms.replace else "other content"
            self._on_problem(numbers[at], f"conflict: id {batch.ids[at]} has {what}")

    async def _flush(self) -> None:
        await self._send()
        await self._collect()
        self.tally.last_line = self._done


def _refuse_doubt(records: list[Record]) -> None:
    """Stop before the rows that are in hand, which a second run would publish again."""
    for line, _, fault in records:
        if isinstance(fault, Doubt):
            raise InvalidInput(f"line {line}: {fault.cause}", fault.hint)
        if isinstance(fault, InvalidInput):
            return
