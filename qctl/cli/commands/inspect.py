"""inspect"""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Annotated, Any

import typer

from qctl.blocking import Queue
from qctl.cli import error_handling, global_options, hints, options, output, row_limit, selection
from qctl.cli.options import duration, flag
from qctl.cli.render import activity, findings, listing, reasons
from qctl.cli.render.progress import Bar
from qctl.errors import InvalidInput, NotFound
from qctl.format.entry import Message
from qctl.health.overview import Overview
from qctl.models import STATES
from qctl.storage.listing import ReasonGroup


def inspect(
    queue: options.OptionalQueue = None,
    match: options.Match = None,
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
    where: options.Where = None,
    grep: options.Grep = None,
    key: options.Key = None,
    limit: row_limit.Option = None,
    payloads: options.Payloads = False,
    grouped: Annotated[
        bool, flag("--by-reason", "Count failures by the pattern of their reason.")
    ] = False,
    unfolded: Annotated[bool, flag("--all", "Give every healthy queue a row too.")] = False,
    watch: Annotated[bool, flag("--watch", "Keep the table live, with rates.")] = False,
    interval: Annotated[float, duration("Between looks, with --watch.", default="1s")] = 1,
) -> None:
    """Count each queue's messages, or list and search them. Changes nothing.

    Example: qctl inspect

    Example: qctl inspect mail --by-reason --since 1h

    Example: qctl inspect --match 'mail-*' --where customer.id=42
    """
    selection.at_most_one(queue is not None, match)
    wanted = {
        "ids": ids,
        "owner": owner,
        **selection.filters(reason, since, until, where, grep, key),
    }
    if state is None and not grouped and all(value is None for value in wanted.values()):
        if payloads:
            raise InvalidInput("--payloads needs --state, --id or a filter")
        _summaries(queue, match, interval if watch else None, unfolded)
        return
    if watch:
        raise InvalidInput("listing messages does not go with --watch")
    wanted["ids"] = selection.ids(queue, ids)
    if grouped:
        _count_reasons(queue, match, state or "failed", wanted, limit)
    else:
        _list(queue, match, state, wanted | {"payloads": payloads}, limit)


def _list(
    queue: str | None,
    match: str | None,
    state: str | None,
    wanted: dict[str, Any],
    limit: int | None,
) -> None:
    codes: list[int] = []
    missing = set(wanted["ids"] or ())

    def noted(row: listing.Row) -> listing.Row:
        missing.discard(row[1].id or "")
        return row

    with Bar("searching") as bar:
        wanted = wanted | {"on_progress": bar.update}
        found: Iterator[listing.Row]
        if queue is None:
            report = selection.reporter(codes)
            found = global_options.client().messages(
                state, match=match, on_problem=report, **wanted
            )
        else:
            found = ((None, each) for each in _messages(global_options.queue(queue), state, wanted))
        if first := next(found, None):
            found = map(noted, chain([first], found))
            now = global_options.queue(queue or first[0] or "").now()
            listing.show(islice(found, row_limit.in_effect(limit)), now, wanted["payloads"])
        is_cut = row_limit.note_the_rest(found, limit)
    if (missing or not first) and not (is_cut or codes):
        _explain_nothing(queue, sorted(missing))
    error_handling.finish(codes)


def _messages(queue: Queue, state: str | None, wanted: dict[str, Any]) -> Iterator[Message]:
    yield from queue.messages(state, **wanted)
    if state is None and (stock := queue.utopia.inspect()):
        for name in stock.states:
            yield from queue.messages(f"utopia-{name}", **wanted)


def _summaries(
    queue: str | None, match: str | None, interval: float | None, unfolded: bool
) -> None:
    client = global_options.client()
    survey = partial(client.inspect, *([] if queue is None else [queue]), match=match)
    if interval is not None:
        from qctl.cli.render.watch import watch

        watch(survey, interval, record_of, unfolded)
        return
    codes: list[int] = []
    views = error_handling.despite_dead_shards(survey, codes)
    if queue is not None and not views[0].exists:
        client.expect(queue)
    if not views:
        if match and not codes:
            raise selection.unmatched(match)
        if not codes:
            hints.if_absent(None)
    elif output.as_json:
        output.write(b"".join(output.json_line(record_of(view)) for view in views))
    elif queue is None or not views[0].error:
        from qctl.cli.render import table

        table.show(views, unfolded)
    error_handling.finish(
        codes + [error_handling.report(v.error, v.name) for v in views if v.error]
    )


def record_of(view: Overview) -> dict[str, Any]:
    found = {"findings": findings.records(view.findings)}
    if view.summary is None or view.activity is None:
        return {"queue": view.name, "error": view.error and view.error.cause} | found
    seldom = "behind", "blocked", "held_keys", "stranded_keys", "oldest_moving_seconds"
    record = output.fields_of(view.summary, *seldom)
    del record["exists"], record["served"], record["last_worker_seconds"]
    record["unserved"] = view.unserved
    if view.utopia:
        record["utopia"] = view.utopia.lists
        record["utopia_unattended"] = view.utopia.unattended
        more = {name: getattr(view.utopia, name) for name in ("reserved", "expired", "orphans")}
        record |= {f"utopia_{name}": count for name, count in more.items() if count}
    return record | activity.record_of(view, view.activity) | found


def _count_reasons(
    queue: str | None, match: str | None, state: str, wanted: dict[str, Any], limit: int | None
) -> None:
    chosen = selection.Chosen(queue, "*" if queue is None and match is None else match)
    counts: list[tuple[str, ReasonGroup]] = []

    def count(source: Queue) -> None:
        found = source.reasons(state, on_progress=bar.update, **wanted)
        counts.extend((source.name, group) for group in found)

    with Bar("searching") as bar:
        chosen.each(count)
    most = row_limit.in_effect(limit)
    if shown := sorted(counts, key=lambda row: -row[1][1])[:most]:
        reasons.show(shown, global_options.queue(shown[0][0]).now(), chosen.is_many)
    if most and len(counts) > most:
        output.note(f"showing {most:,} of {len(counts):,} reasons; --limit 0 shows all")
    if not (counts or chosen.codes):
        _explain_nothing(queue, wanted["ids"])
    if queue and state == "failed" and not output.as_json:
        hints.if_retries_wait(queue)
    error_handling.finish(chosen.codes)


def _explain_nothing(queue: str | None, ids: list[str] | None) -> None:
    global_options.client().expect(queue)
    if not ids:
        if not output.as_json:
            output.note("no messages match")
        if queue is not None:
            hints.php_lists(queue)
        return
    if queue is None:
        raise NotFound(f"no queue holds such a message with id {', '.join(ids)}")
    hint = ""
    if len(ids) == 1 and global_options.queue(queue).knows(ids[0]):
        story = global_options.command("status", queue, id=ids[0])
        hint = f"That id was published here: its message has ended or is filtered out. See {story}"
    raise NotFound(f"{queue} holds no such message with id {', '.join(ids)}", hint)
