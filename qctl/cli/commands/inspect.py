"""`qctl inspect`: count the messages of queues, list messages, or group failures by reason."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Annotated, Any

import typer

from qctl.blocking import Queue
from qctl.cli import (
    error_handling,
    global_options,
    hints,
    options,
    output,
    row_limit,
    selected_queues,
    stdin_ids,
)
from qctl.cli.filters import FilterOptions
from qctl.cli.parsing import ONCE, expand_option_groups
from qctl.cli.render import activity, findings, listing, reasons
from qctl.cli.render.progress import ProgressBar
from qctl.errors import InvalidInput, NotFound
from qctl.format.entry import Message
from qctl.health.overview import Overview
from qctl.models import LISTABLE_STATES
from qctl.storage.listing import ReasonGroup

_OMITTED_IF_EMPTY = (
    "behind",
    "blocked",
    "held_keys",
    "stranded_keys",
    "oldest_moving_seconds",
    "schedules",
    "due_schedules",
    "lost_schedules",
    "late_schedule",
    "late_schedule_seconds",
    "batches",
)
_INTERNAL_FIELDS = ("exists", "served", "last_worker_seconds")


@expand_option_groups
def inspect(
    *,
    queue_name: options.QueueNameOrAll = None,
    match: options.QueuePattern = None,
    state: Annotated[
        str | None, options.state(LISTABLE_STATES, "List the messages in this state."), ONCE
    ] = None,
    ids: Annotated[
        list[str] | None,
        typer.Option(
            "--id",
            metavar="ID",
            help="List the message with this id. Repeatable. Use - to read ids from stdin.",
        ),
    ] = None,
    owner: Annotated[
        str | None,
        typer.Option(metavar="HOST", help="Only messages whose owner is this host or HOST:PID."),
        ONCE,
    ] = None,
    filters: FilterOptions,
    limit: row_limit.RowLimit = None,
    payloads: options.PayloadsFlag = False,
    by_reason: Annotated[
        bool, options.flag("--by-reason", "Count failed messages, grouped by similar reasons.")
    ] = False,
    show_all: Annotated[
        bool,
        options.flag("--all", "Show every queue. By default a long table hides healthy queues."),
    ] = False,
    watch: Annotated[
        bool, options.flag("--watch", "Keep updating the table, and show rates.")
    ] = False,
    interval: Annotated[
        float, options.duration("With --watch: the time between updates.", shown_default="1s")
    ] = 1,
) -> None:
    """Count the messages in each queue, or list and search messages.

    With --state, --id, --owner or a filter, inspect lists messages. To see the
    dead letters, give --state failed or --state quarantined. Nothing is changed.

    Example: qctl inspect

    Example: qctl inspect mail --by-reason --since 1h

    Example: qctl inspect --match 'mail-*' --where customer.id=42
    """
    selected_queues.refuse_name_with_match(has_name=queue_name is not None, match=match)
    filter_arguments = filters.parse()
    selects_messages = state is not None or ids or owner is not None or not filters.is_empty
    if not selects_messages and not by_reason:
        if payloads:
            raise InvalidInput("--payloads needs --state, --id or a filter")
        if watch:
            _watch_queues(queue_name, match, interval=interval, show_all=show_all)
        else:
            _count_messages(queue_name, match, show_all=show_all)
        return
    if watch:
        raise InvalidInput("--watch shows only counts, so it cannot list messages")
    criteria = filter_arguments | {"ids": stdin_ids.read_all(queue_name, ids), "owner": owner}
    if by_reason:
        _count_reasons(queue_name, match, criteria, state=state or "failed", limit=limit)
    else:
        _list_messages(queue_name, match, criteria, state=state, payloads=payloads, limit=limit)


def _read_overviews(queue_name: str | None, match: str | None) -> list[Overview]:
    names = [] if queue_name is None else [queue_name]
    return global_options.client().inspect(*names, match=match)


def _watch_queues(
    queue_name: str | None, match: str | None, *, interval: float, show_all: bool
) -> None:
    from qctl.cli.render.watch import watch

    global_options.client()  # report invalid connection options before the display starts
    watch(partial(_read_overviews, queue_name, match), interval, _overview_record, show_all)


def _count_messages(queue_name: str | None, match: str | None, *, show_all: bool) -> None:
    codes: list[int] = []
    overviews = error_handling.tolerate_dead_shards(
        partial(_read_overviews, queue_name, match), codes
    )
    if queue_name is not None and not overviews[0].exists:
        global_options.client().expect(queue_name)
    if not overviews:
        if match and not codes:
            raise selected_queues.no_match_error(match)
        if not codes:
            hints.note_missing_queue(None)
    elif output.as_json:
        output.print_json_lines(map(_overview_record, overviews))
    elif queue_name is None or not overviews[0].error:
        from qctl.cli.render import table

        table.show(overviews, show_all)
    for overview in overviews:
        if overview.error:
            codes.append(error_handling.report(overview.error, overview.name))
    error_handling.exit_with_most_serious(codes)


def _overview_record(overview: Overview) -> dict[str, Any]:
    """Return the JSON record of one queue."""
    finding_records = findings.finding_records(overview.findings)
    if overview.summary is None or overview.activity is None:
        cause = overview.error.cause if overview.error else None
        return {"queue": overview.name, "error": cause, "findings": finding_records}
    record = output.fields_of(overview.summary, omit_if_empty=_OMITTED_IF_EMPTY)
    for name in _INTERNAL_FIELDS:
        del record[name]
    record["unserved"] = overview.unserved
    if utopia := overview.utopia:
        record["utopia"] = utopia.lists
        record["utopia_unattended"] = utopia.unattended
        optional_counts = {
            "utopia_reserved": utopia.reserved,
            "utopia_expired": utopia.expired,
            "utopia_orphans": utopia.orphans,
        }
        record |= {name: count for name, count in optional_counts.items() if count}
    record |= activity.activity_record(overview, overview.activity)
    record["findings"] = finding_records
    return record


def _list_messages(
    queue_name: str | None,
    match: str | None,
    criteria: dict[str, Any],
    *,
    state: str | None,
    payloads: bool,
    limit: int | None,
) -> None:
    """`criteria` are the library's keyword arguments for the filters, the ids and the owner."""
    codes: list[int] = []
    missing_ids = set(criteria["ids"] or ())

    def mark_as_found(row: listing.ListedMessage) -> listing.ListedMessage:
        _, message = row
        missing_ids.discard(message.id or "")
        return row

    with ProgressBar("searching") as bar:
        arguments: dict[str, Any] = {**criteria, "payloads": payloads, "on_progress": bar.update}
        rows: Iterator[listing.ListedMessage]
        if queue_name is None:
            on_problem = error_handling.problem_reporter(codes)
            client = global_options.client()
            rows = client.messages(state, match=match, on_problem=on_problem, **arguments)
        else:
            queue = global_options.queue(queue_name)
            rows = ((None, message) for message in _messages_of(queue, state, arguments))
        if first_row := next(rows, None):
            first_queue_name, _ = first_row
            rows = map(mark_as_found, chain([first_row], rows))
            now = global_options.queue(queue_name or first_queue_name or "").now()
            listing.show(islice(rows, row_limit.effective_limit(limit)), now, payloads)
        is_truncated = row_limit.note_omitted_rows(rows, limit)
    if (missing_ids or not first_row) and not is_truncated and not codes:
        _explain_missing_messages(queue_name, sorted(missing_ids))
    error_handling.exit_with_most_serious(codes)


def _messages_of(queue: Queue, state: str | None, arguments: dict[str, Any]) -> Iterator[Message]:
    """Yield the matching messages. With no state, the lists of PHP workers are searched too."""
    yield from queue.messages(state, **arguments)
    if state is None and (utopia := queue.utopia.inspect()):
        for utopia_state in utopia.states:
            yield from queue.messages(f"utopia-{utopia_state}", **arguments)


def _count_reasons(
    queue_name: str | None,
    match: str | None,
    criteria: dict[str, Any],
    *,
    state: str,
    limit: int | None,
) -> None:
    if queue_name is None and match is None:
        match = "*"
    queues = selected_queues.SelectedQueues(queue_name, match)
    rows: list[tuple[str, ReasonGroup]] = []

    def collect_groups(queue: Queue) -> None:
        groups = queue.reasons(state, on_progress=bar.update, **criteria)
        rows.extend((queue.name, group) for group in groups)

    with ProgressBar("searching") as bar:
        queues.for_each(collect_groups)
    rows.sort(key=_message_count, reverse=True)
    max_rows = row_limit.effective_limit(limit)
    if rows:
        first_queue_name, _ = rows[0]
        now = global_options.queue(first_queue_name).now()
        reasons.show(rows[:max_rows], now, queues.is_pattern)
    if max_rows and len(rows) > max_rows:
        output.note(f"showing {max_rows:,} of {len(rows):,} reasons; --limit 0 shows all")
    if not rows and not queues.codes:
        _explain_missing_messages(queue_name, criteria["ids"])
    if queue_name and state == "failed" and not output.as_json:
        hints.note_delayed_retries(queue_name)
    error_handling.exit_with_most_serious(queues.codes)


def _message_count(row: tuple[str, ReasonGroup]) -> int:
    _queue_name, (_pattern, count) = row
    return count


def _explain_missing_messages(queue_name: str | None, missing_ids: list[str] | None) -> None:
    """Raise `NotFound` for a missing queue or id. An empty search result is only a note."""
    global_options.client().expect(queue_name)
    if not missing_ids:
        if not output.as_json:
            output.note("no messages match")
        if queue_name is not None:
            hints.note_php_lists_not_included(queue_name)
        return
    if queue_name is None:
        raise NotFound(f"no queue has such a message with id {', '.join(missing_ids)}")
    hint = ""
    if len(missing_ids) == 1 and global_options.queue(queue_name).knows(missing_ids[0]):
        command = global_options.suggest_command("status", queue_name, id=missing_ids[0])
        hint = (
            "That id was published here, but its message has ended or is filtered out. "
            f"See {command}"
        )
    raise NotFound(f"{queue_name} has no matching message with id {', '.join(missing_ids)}", hint)
