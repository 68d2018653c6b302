"""inspect"""

import itertools
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any

import typer

from qctl.cli import asides, boundary, options, output, piped, settings, when
from qctl.cli.options import duration, flag, number
from qctl.cli.render import listing
from qctl.errors import InvalidInput, NotFound
from qctl.models import STATES, Message
from qctl.monitor.overview import Overview
from qctl.queue import Queue


def inspect(
    queue: Annotated[
        str | None, typer.Argument(metavar="[QUEUE]", help="Default: every queue of the namespace.")
    ] = None,
    state: Annotated[
        str | None, typer.Option(metavar="S", help=f"List messages: {', '.join(STATES)}.")
    ] = None,
    ids: Annotated[
        list[str] | None,
        typer.Option("--id", metavar="ID", help="Find this id. Repeatable; - reads stdin."),
    ] = None,
    reason: options.Reason = None,
    owner: Annotated[
        str | None, typer.Option(metavar="HOST", help="Only this host's or this owner's.")
    ] = None,
    since: options.Since = None,
    until: options.Until = None,
    limit: Annotated[int, number("List this many; 0 is all.", least=0)] = 50,
    payloads: options.Payloads = False,
    grouped: Annotated[bool, flag("--by-reason", "Count failures by reason.")] = False,
    watch: Annotated[bool, flag("--watch", "Keep the table live, with rates.")] = False,
    interval: Annotated[float, duration("Between looks, with --watch.", default="1s")] = 1,
) -> None:
    """Count every queue's messages, or list one queue's. Changes nothing.

    Example: qctl inspect

    Example: qctl inspect mail --state expired

    Example: qctl inspect mail --by-reason --since 1h
    """
    wanted: dict[str, Any] = {"ids": ids, "owner": owner, **when.filters(reason, since, until)}
    if state is None and not grouped and all(value is None for value in wanted.values()):
        if payloads:
            raise InvalidInput("--payloads needs --state or --id")
        _summaries(queue, interval if watch else None)
        return
    if queue is None or watch:
        raise InvalidInput("listing messages needs a queue's name, and does not go with --watch")

    source = settings.queue(queue)
    ids = wanted["ids"] = piped.whole(queue, ids)
    if grouped:
        if reasons := source.reasons(state or "failed", **wanted):
            _show_reasons(queue, reasons, limit)
        else:
            _explain_nothing(source, ids)
        return
    found = _messages(source, state, wanted | {"payloads": payloads})
    if (first := next(found, None)) is None:
        _explain_nothing(source, ids)
        return
    missing = set(ids or ())

    def noted(message: Message) -> Message:
        missing.discard(message.id or "")
        return message

    found = map(noted, itertools.chain([first], found))
    listing.show(itertools.islice(found, limit or None), source.now(), payloads)
    if next(found, None):
        output.note(f"showing the first {limit:,}; --limit 0 shows all")
    elif missing:
        _explain_nothing(source, sorted(missing))


def _messages(queue: Queue, state: str | None, wanted: dict[str, Any]) -> Iterator[Message]:
    yield from queue.messages(state, **wanted)
    if state is None and (stock := queue.utopia.inspect()):
        for name in stock.lists:
            yield from queue.messages(f"utopia-{name}", **wanted)


def _summaries(queue: str | None, interval: float | None) -> None:
    client = settings.client()
    survey = partial(client.inspect, *([] if queue is None else [queue]))
    if interval is not None:
        from qctl.cli.render.watch import watch

        watch(survey, interval, record_of)
        return
    codes: list[int] = []
    views = boundary.despite_dead_shards(survey, codes)
    if queue is not None and not views[0].exists:
        client.expect(queue)
    if not views:
        if not codes:
            asides.if_absent(None)
    elif output.as_json:
        output.write(b"".join(output.json_line(record_of(view)) for view in views))
    elif queue is None or not views[0].error:
        from qctl.cli.render import table

        table.show(views)
    boundary.finish(codes + [boundary.report(v.error, v.name) for v in views if v.error])


def record_of(view: Overview) -> dict[str, Any]:
    if view.summary is None:
        return {"queue": view.name, "error": view.error and view.error.cause}
    record = asdict(view.summary)
    del record["exists"]
    if view.utopia:
        record["utopia"] = view.utopia.lists
        record["utopia_unattended"] = view.utopia.unattended
    return record


def _show_reasons(queue: str, reasons: list[tuple[str, int]], limit: int) -> None:
    for reason, count in reasons[: limit or None]:
        record = {"queue": queue, "reason": reason, "count": count}
        output.result(record, f"{count:>9,}  {reason or '(no reason given)'}")
    if limit and len(reasons) > limit:
        output.note(f"showing {limit:,} of {len(reasons):,} reasons; --limit 0 shows all")


def _explain_nothing(queue: Queue, ids: list[str] | None) -> None:
    settings.client().expect(queue.name)
    if not ids:
        if not output.as_json:
            output.note("no messages match")
        asides.php_lists(queue.name)
        return
    known = len(ids) == 1 and queue.knows(ids[0])
    raise NotFound(
        f"{queue.name} holds no such message with id {', '.join(ids)}",
        "That id was published here: its message is done, purged or filtered out." if known else "",
    )
