"""inspect"""

import itertools
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any

import typer

from qctl.cli import asides, boundary, options, output, settings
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
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Find this id.")] = None,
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
    wanted: dict[str, Any] = {"id": id, "owner": owner, **options.filters(reason, since, until)}
    if state is None and not grouped and all(value is None for value in wanted.values()):
        if payloads:
            raise InvalidInput("--payloads needs --state or --id")
        _summaries(queue, interval if watch else None)
        return
    if queue is None or watch:
        raise InvalidInput("listing messages needs a queue's name, and does not go with --watch")

    source = settings.queue(queue)
    if grouped:
        if reasons := source.reasons(state or "failed", **wanted):
            _show_reasons(queue, reasons, limit)
        else:
            _explain_nothing(source, id)
        return
    found = _messages(source, state, wanted | {"payloads": payloads})
    if (first := next(found, None)) is None:
        _explain_nothing(source, id)
        return
    found = itertools.chain([first], found)
    listing.show(itertools.islice(found, limit or None), source.now(), payloads)
    if next(found, None):
        output.note(f"showing the first {limit:,}; --limit 0 shows all")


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
    views = survey()
    if queue is not None and not views[0].exists:
        client.expect(queue)
    if not views:
        asides.if_absent(None)
    elif output.as_json:
        output.write(b"".join(output.json_line(record_of(view)) for view in views))
    elif queue is None or not views[0].error:
        from qctl.cli.render import table

        table.show(views)
    boundary.finish([boundary.report(view.error, view.name) for view in views if view.error])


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


def _explain_nothing(queue: Queue, id: str | None) -> None:
    settings.client().expect(queue.name)
    if id is None:
        if not output.as_json:
            output.note("no messages match")
        asides.php_lists(queue.name)
        return
    known = queue.knows(id)
    raise NotFound(
        f"{queue.name} holds no such message with id {id}",
        "That id was published here: its message is done, purged or filtered out." if known else "",
    )
