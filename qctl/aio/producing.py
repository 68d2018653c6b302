"""A queue's methods that publish."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import BinaryIO

from qctl import ops
from qctl.aio.part import Part
from qctl.errors import InvalidInput, keeping
from qctl.format import checks
from qctl.format import payload as payloads
from qctl.input import stream
from qctl.models import (
    Duration,
    Outgoing,
    Path,
    Payload,
    Progress,
    Published,
)


class Producing(Part):
    async def publish(
        self,
        payload: Payload,
        *,
        id: str | None = None,
        id_from_content: bool = False,
        key: str | None = None,
        priority: bool = False,
        delay: Duration = 0,
        at: datetime | None = None,
        raw: bool = False,
        track: bool = False,
        replace: bool = False,
    ) -> Published:
        """Enqueue a message, once an id. Raises `Conflict` if the id has other content.

        The messages of one `key` run one at a time, in order. With `replace`, the latest publish of
        an id wins: it changes a message that waits, and runs any other once more.
        """
        checks.flags(id_from_content=id_from_content, raw=raw)
        terms = ops.publish.terms(priority, delay, at, track, replace)
        if id_from_content and id is not None:
            raise InvalidInput("give only one source of ids")
        encoded = payloads.encode(payload, raw=raw)
        id = payloads.content_id(encoded[1], key) if id_from_content else id
        return await ops.publish.publish(self._store, encoded, id, key, terms)

    async def publish_many(
        self,
        messages: Iterable[Outgoing],
        *,
        key: str | None = None,
        priority: bool = False,
        delay: Duration = 0,
        at: datetime | None = None,
        raw: bool = False,
        track: bool = False,
        replace: bool = False,
    ) -> list[Published]:
        """Publish pairs of id and payload in batches. A conflict is a status, not an error.

        A third item is that message's key, in place of `key`. Whatever it raises has the results so
        far in `partial`. At a bad message, or an error of `messages` itself, all before it are
        published.
        """
        checks.flags(raw=raw)
        terms = ops.publish.terms(priority, delay, at, track, replace)
        return await ops.publish.publish_many(self._store, messages, key, terms, raw)

    async def publish_lines(
        self,
        file: Path | BinaryIO,
        *,
        id_field: str | None = None,
        id_from_content: bool = False,
        id_prefix: str = "",
        key: str | None = None,
        key_field: str | None = None,
        priority: bool = False,
        delay: Duration = 0,
        at: datetime | None = None,
        raw: bool = False,
        track: bool = False,
        replace: bool = False,
        null: bool = False,
        csv: bool = False,
        separator: str | None = None,
        header_line: int | None = None,
        columns: Iterable[str] | None = None,
        skip_first: int | None = None,
        skip_last: int | None = None,
        no_quotes: bool = False,
        encoding: str | None = None,
        keep_going: bool = False,
        on_problem: Callable[[int, str], object] | None = None,
        on_progress: Progress | None = None,
    ) -> ops.publish_lines.PublishedLines:
        """Publish a message for each JSON value, each line of `raw` text, or each row of `csv`.

        `on_problem` hears the number of each line that is passed over.
        """
        from qctl.input.table.options import TableOptions

        checks.flags(
            id_from_content=id_from_content, raw=raw, null=null, csv=csv, keep_going=keep_going
        )
        checks.callbacks(on_problem=on_problem, on_progress=on_progress)
        publisher = ops.publish_lines.LinePublisher(
            store=self._store,
            terms=ops.publish.terms(priority, delay, at, track, replace),
            id_field=id_field,
            id_from_content=id_from_content,
            id_prefix=id_prefix,
            key=key,
            key_field=key_field,
            raw=raw,
            null=null,
            csv=csv,
            table=TableOptions(
                separator=separator,
                header_line=header_line,
                columns=None if columns is None else checks.strings("columns", columns),
                skip_first=skip_first,
                skip_last=skip_last,
                no_quotes=no_quotes,
            ),
            encoding=encoding,
            keep_going=keep_going,
        )
        with keeping(publisher.tally), stream.opened(file) as source:
            await publisher.run(source, on_problem, on_progress)
        return publisher.tally
