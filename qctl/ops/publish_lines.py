"""Streams a file into a queue, with one message for each JSON value, text line or CSV row."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from qctl.connection.store import Store
from qctl.errors import Conflict, InvalidInput, OutcomeUnknown, QctlError, attach_partial
from qctl.format import checks, export_file, payload
from qctl.input import lines, stream, values
from qctl.input.lines import WrongFormat
from qctl.input.stream import AmbiguousInput, InputRecord, InputStream, check_encoding
from qctl.input.table.options import TableOptions
from qctl.input.table.reader import TableReader
from qctl.models import FilePath, ProgressCallback, Status
from qctl.ops.publish import PublishChunk, PublishOptions, open_batch
from qctl.text import format_count

if TYPE_CHECKING:
    from qctl.ops.publish_batch import BatchPublish
    from qctl.storage.batches import Batch

# Matches the header of an export file, or a message record, in case the header was cut off.
_EXPORT_RECORD = re.compile(
    rb'\s*\{[^{}]{0,999}"type"\s*:\s*"%s"' % export_file.EXPORT_TYPE.encode()
    + rb'|\{"type":"message","n":[0-9]+,"state":"\w+","id":.{0,9999}"envelope'
)
# Matches a line that does not begin like JSON, and has a field separator.
_CSV_ROW = re.compile(rb"\s*[^\s{\[].*[,;\t]")

LineProblemCallback = Callable[[int, str], object]  # takes a line number and a description


@dataclass
class PublishedLines:
    """The counts for the lines up to `last_line`. Later lines may or may not be published.

    With a batch, `outside` is the part of `existing` that was published outside the batch, and
    `batch` is the batch after the publish has closed it.
    """

    enqueued: int = 0
    existing: int = 0
    conflict: int = 0
    invalid: int = 0
    last_line: int = 0
    replaced: int = 0
    outside: int = 0
    batch: "Batch | None" = None


@dataclass(frozen=True, kw_only=True)
class LineOptions:
    """The arguments of `Queue.publish_lines` that say how to turn the file into messages."""

    id_field: str | None
    id_from_content: bool
    id_prefix: str
    key: str | None
    key_field: str | None
    raw: bool
    null: bool
    csv: bool
    separator: str | None
    header_line: int | None
    columns: Iterable[str] | None
    skip_first: int | None
    skip_last: int | None
    no_quotes: bool
    encoding: str | None
    keep_going: bool

    @cached_property
    def table(self) -> TableOptions:
        """The options that apply only with `csv`."""
        return TableOptions(
            separator=self.separator,
            header_line=self.header_line,
            columns=None if self.columns is None else checks.strings("columns", self.columns),
            skip_first=self.skip_first,
            skip_last=self.skip_last,
            no_quotes=self.no_quotes,
        )


async def publish_lines(
    store: Store,
    file: FilePath | BinaryIO,
    publish_options: PublishOptions,
    line_options: LineOptions,
    *,
    on_problem: LineProblemCallback | None,
    on_progress: ProgressCallback | None,
) -> PublishedLines:
    checks.callbacks(on_problem=on_problem, on_progress=on_progress)
    _check_line_options(line_options, publish_options)
    publisher = _LinePublisher(store, publish_options, line_options, on_problem)
    with attach_partial(publisher.result), stream.open_binary(file) as source:
        await publisher.run(source, on_progress)
    return publisher.result


def _check_line_options(options: LineOptions, publish_options: PublishOptions) -> None:
    checks.flags(
        id_from_content=options.id_from_content,
        raw=options.raw,
        null=options.null,
        csv=options.csv,
        keep_going=options.keep_going,
    )
    table_flags = options.table.given_flags
    fields = [name for name in (options.id_field, options.key_field) if name is not None]
    if not all(isinstance(value, str) for value in (options.id_prefix, *fields)):
        raise InvalidInput("id_field, id_prefix and key_field must be strings")

    has_ids = options.id_field or options.id_from_content
    if options.id_field is not None and options.id_from_content:
        raise InvalidInput("give only one source of ids")
    if options.id_field == "":
        raise InvalidInput("--id-field is empty; is a variable unset?")
    if options.id_field and options.raw:
        raise InvalidInput("--id-field needs JSON, so it does not go with --raw")
    if options.id_prefix and not has_ids:
        raise InvalidInput("--id-prefix needs --id-field or --id-from-content")
    if publish_options.replace and not has_ids:
        raise InvalidInput("--replace needs --id-field or --id-from-content")
    if publish_options.batch and not has_ids:
        raise InvalidInput(
            "--batch needs --id-field or --id-from-content",
            "With ids, a repeat of an interrupted publish counts no message twice.",
        )

    if options.key is not None and options.key_field is not None:
        raise InvalidInput("give either --key or --key-field")
    if options.key_field == "":
        raise InvalidInput("--key-field is empty; is a variable unset?")
    if options.key_field and options.raw:
        raise InvalidInput("--key-field needs JSON, so it does not go with --raw")
    if options.key is not None:
        checks.ordering_key(options.key)

    if options.null and not options.raw:
        raise InvalidInput("-0 needs --raw")
    if options.csv and options.raw:
        raise InvalidInput("--csv makes JSON, so it does not go with --raw")
    if table_flags and not options.csv:
        raise InvalidInput(f"options such as {' and '.join(table_flags)} need --csv")


class _SentChunk(NamedTuple):
    chunk: PublishChunk
    line_numbers: list[int]  # the first line of each message
    last_line: int  # the last line that had been handled when the chunk was sent


class _LinePublisher:
    """Publishes one file. It parses the next chunk while Redis works on the previous chunk."""

    def __init__(
        self,
        store: Store,
        publish_options: PublishOptions,
        options: LineOptions,
        on_problem: LineProblemCallback | None,
    ) -> None:
        self.result = PublishedLines()
        self._store = store
        self._publish_options = publish_options
        self._options = options
        self._on_problem = on_problem or (lambda line_number, problem: None)
        self._encoding = None if options.encoding is None else check_encoding(options.encoding)
        # A dot separates the steps of a JSON path, but it can be part of a CSV column's name.
        self._field_paths = {
            name: [name] if options.csv else name.split(".")
            for name in (options.id_field, options.key_field)
            if name
        }
        self._batch: BatchPublish | None = None
        self._chunk_line_numbers: list[int] = []
        self._sent: _SentChunk | None = None
        self._records_read = 0
        self._last_handled_line = 0
        # The CSV reader may run in another thread. Its notes wait here, so that `on_problem` is
        # called only from the caller's thread.
        self._table_notes: list[tuple[int, str]] = []

    async def run(self, file: BinaryIO, on_progress: ProgressCallback | None) -> None:
        batch = self._batch = await open_batch(self._store, self._publish_options)
        self._chunk = PublishChunk(self._store, self._publish_options, batch)
        if not batch:
            await self._publish_file(file, on_progress)
            return
        result = self.result
        try:
            await self._publish_file(file, on_progress)
            # A completion says that the whole input is done, so no line may be left out.
            if result.invalid:
                raise InvalidInput(
                    f"{format_count(result.invalid, 'line is', 'lines are')} invalid"
                )
            if result.conflict:
                raise Conflict(
                    format_count(result.conflict, "line is a conflict", "lines are conflicts")
                )
        except QctlError as error:
            raise batch.explain_open(error) from None
        finally:
            result.outside = batch.outside
        result.batch = await batch.close()

    async def _publish_file(self, file: BinaryIO, on_progress: ProgressCallback | None) -> None:
        is_text = bool(self._encoding) or not self._options.null
        self._stream = InputStream(file, is_text, self._encoding)
        groups = self._read_record_groups()
        try:
            while (records := await self._store.transport.offload(next, groups, None)) is not None:
                await self._publish_records(records)
                if not self._stream.is_ready():  # do not keep messages back while the input is idle
                    await self._flush()
                if on_progress:
                    on_progress(self.result.last_line, None)
        except InvalidInput:
            self.result.invalid += 1
            await self._flush()
            raise
        except BaseException:  # after Ctrl-C or a cancellation, the chunk in flight still counts
            await self._receive_reply()
            raise
        self._last_handled_line = self._stream.line_count
        await self._flush()

    def _read_record_groups(self) -> Iterator[list[InputRecord]]:
        def on_note(line_number: int, note: str) -> None:
            self._table_notes.append((line_number, note))

        options = self._options
        if options.csv:
            return TableReader(options.table, list(self._field_paths), on_note).read_records(
                self._stream
            )
        if options.raw:
            return lines.read_records(self._stream, checks.MAX_PAYLOAD_BYTES, options.null)
        return values.read_records(self._stream, checks.MAX_PAYLOAD_BYTES)

    async def _publish_records(self, records: list[InputRecord]) -> None:
        while self._table_notes:
            self._on_problem(*self._table_notes.pop(0))
        if self._options.csv and not self._options.keep_going:
            _raise_if_ambiguous(records)
        for first_line, last_line, data in records:
            self._last_handled_line = first_line - 1  # in case this record raises
            is_full = self._add_record(first_line, data)
            self._last_handled_line = last_line
            if is_full:
                await self._send_chunk()

    def _add_record(self, line_number: int, data: bytes | InvalidInput) -> bool:
        """Add a record's message to the chunk. Returns whether the chunk is now full."""
        options = self._options
        self._records_read += 1
        try:
            if isinstance(data, InvalidInput):
                raise data
            if self._records_read == 1:
                self._refuse_other_formats(data)
            members, digest, document = self._encode(data)
            key = options.key
            if options.key_field:
                key = self._field_as_text(document, options.key_field)
            id = None
            if options.id_field:
                id = options.id_prefix + self._field_as_text(document, options.id_field)
            elif options.id_from_content:
                id = options.id_prefix + payload.content_id(digest, key)
            is_full = self._chunk.add(members, digest, id, key)
        except InvalidInput as error:
            self._skip_or_raise(line_number, error)
            return False
        self._chunk_line_numbers.append(line_number)
        return is_full

    def _skip_or_raise(self, line_number: int, error: InvalidInput) -> None:
        """Handle a bad record. With `keep_going`, report it. Otherwise raise, naming its line."""
        cause = error.cause
        if isinstance(error, payload.BadJSON):
            line_number += error.line - 1  # a JSON value can span several lines
            column = "" if self._stream.is_array else f" at column {error.column}"
            cause = f"not valid JSON{column}: {error.problem}"
            error.hint = ""
        if self._stream.is_array:
            cause = f"element {self._records_read}: {cause}"
        if not self._options.keep_going or isinstance(error, WrongFormat):
            raise InvalidInput(f"line {line_number}: {cause}", error.hint) from None
        self.result.invalid += 1
        self._on_problem(line_number, str(error) if isinstance(error, AmbiguousInput) else cause)

    def _refuse_other_formats(self, first_record: bytes) -> None:
        if _EXPORT_RECORD.match(first_record) and not self._options.csv:
            raise WrongFormat("this is a file from qctl export or purge", "Use qctl import.")
        if not (self._options.raw or self._stream.is_array) and _CSV_ROW.match(first_record):
            raise InvalidInput(
                "this looks like CSV, not JSON", "Pass --csv, or --raw to publish each row as text."
            )

    def _encode(self, data: bytes) -> payload.EncodedPayload:
        if self._options.raw:
            return payload.encode_opaque(data)
        # The first test is a shortcut for the usual case.
        if data[:1] != b"{" and data.lstrip()[:1] not in (b"{", b"["):
            if not data:
                raise InvalidInput("it is empty: the array has a comma too many")
            if payload.starts_with_comment(data):
                raise InvalidInput("it is a comment or a fence, which JSON does not allow")
            if self._stream.is_array:
                hint = "For text, split it with jq -r '.[]' and pass --raw."
            else:
                hint = "For text, pass --raw."
            raise InvalidInput("it is not a JSON object or array", hint)
        payload.check_size(len(data))
        return payload.encode_json(data)

    def _field_as_text(self, document: Any, field: str) -> str:
        """Return a field's string, or its number exactly as the JSON spells it."""
        try:
            value = payload.value_at_path(document, self._field_paths[field])
        except LookupError:
            raise InvalidInput(f"it has no field {field}") from None
        if not isinstance(value, str) or not value:
            raise InvalidInput(f"its {field} is empty, or neither a string nor a number")
        # The parser gives a number as a marked string.
        return value.removeprefix(payload.NUMBER_PREFIX)

    async def _send_chunk(self) -> None:
        """Receive the previous chunk's reply, and then send the current chunk without waiting."""
        await self._receive_reply()
        if self._chunk_line_numbers:
            await self._chunk.send()
            self._sent = _SentChunk(self._chunk, self._chunk_line_numbers, self._last_handled_line)
            self._chunk = PublishChunk(self._store, self._publish_options, self._batch)
            self._chunk_line_numbers = []

    async def _receive_reply(self) -> None:
        """Wait for the chunk in flight, if there is one, and add its statuses to the result."""
        if self._sent is None:
            return
        chunk, line_numbers, last_line = self._sent
        self._sent = None
        try:
            not_enqueued = await chunk.receive()
        except OutcomeUnknown as error:
            error.cause = f"lines {line_numbers[0]} to {line_numbers[-1]}: {error.cause}"
            raise
        conflict_positions = [
            position
            for position, published in not_enqueued.items()
            if published.status is Status.CONFLICT
        ]
        self.result.enqueued += len(line_numbers) - len(not_enqueued)
        if self._publish_options.replace:
            self.result.replaced += len(not_enqueued) - len(conflict_positions)
            difference = "another key, or several messages"
        else:
            self.result.existing += len(not_enqueued) - len(conflict_positions)
            difference = "other content"
        self.result.conflict += len(conflict_positions)
        self.result.last_line = last_line
        for position in conflict_positions:
            problem = f"conflict: id {chunk.ids[position]} has {difference}"
            if position in chunk.conflicting_outsiders:
                problem = (
                    f"conflict: id {chunk.ids[position]} was published outside this batch, and is "
                    "not done. To run the row anew, use --id-prefix"
                )
            self._on_problem(line_numbers[position], problem)

    async def _flush(self) -> None:
        await self._send_chunk()
        await self._receive_reply()
        self.result.last_line = self._last_handled_line


def _raise_if_ambiguous(records: list[InputRecord]) -> None:
    """Raise if the first error in this group is one that a flag would resolve.

    The user will run the command again with that flag. So publish no row of this group, because
    the second run would publish that row again.
    """
    for line_number, _, data in records:
        if isinstance(data, AmbiguousInput):
            raise InvalidInput(f"line {line_number}: {data.cause}", data.hint)
        if isinstance(data, InvalidInput):
            return
