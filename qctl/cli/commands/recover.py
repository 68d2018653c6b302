"""reclaim, drain, quarantine, retry"""

import time
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from qctl.blocking import Queue
from qctl.cli import (
    error_handling,
    global_options,
    hints,
    options,
    output,
    selection,
    stdin_ids,
    time_options,
)
from qctl.cli.commands import settle
from qctl.cli.options import duration, flag, number, offset
from qctl.cli.render.progress import Bar
from qctl.errors import ClaimLost, InvalidInput, NotFound, QctlError, keeping
from qctl.format.receipts import check_receipt
from qctl.models import QUARANTINE_REASON, RECLAIM_LIMIT, SWEEP_BATCH, State, Status
from qctl.ops.reclaim import Reclaimed
from qctl.ops.retry import Retried
from qctl.text import counted

OlderThan = Annotated[float | None, offset("Also take claims with no lease that are this old.")]
Owner = Annotated[
    str | None, typer.Option(metavar="HOST", help="Only this host's or this owner's claims.")
]
Force = Annotated[bool, flag("--force", "With --owner: take live leases too.")]


def reclaim(
    queue: options.Queue,
    limit: Annotated[int, number("Take at most this many, up to 1,000.")] = RECLAIM_LIMIT,
    older_than: OlderThan = None,
    owner: Owner = None,
    force: Force = False,
    dry_run: options.DryRun = False,
) -> None:
    """Requeue one batch of expired claims, oldest first.

    Example: qctl reclaim mail --owner web-3 --force --dry-run
    """
    source = global_options.queue(queue)
    result = source.reclaim(
        limit=limit, older_than=older_than, owner=owner, force=force, dry_run=dry_run
    )
    _show_reclaimed(queue, result, dry_run, with_ids=True)
    hints.php_processing(queue)
    if not (result.reclaimed or result.quarantined) and owner:
        is_holder = any(source.messages(State.CLAIMED, owner=owner))
        claims = global_options.command("inspect", queue, "--state claimed")
        output.note(
            f"no lease of {owner} has expired; --force takes its claims all the same"
            if is_holder
            else f"{owner} holds no claim; see {claims}"
        )


def drain(
    queues: options.Queues = None,
    every_queue: options.AllQueues = False,
    match: options.Match = None,
    batch: Annotated[int, number("Claims a script, up to 1,000.")] = SWEEP_BATCH,
    limit: Annotated[int | None, number("Stop after this many a queue.")] = None,
    max_time: Annotated[float, duration("Stop after this long.", default="5m")] = 300,
    older_than: OlderThan = None,
    owner: Owner = None,
    force: Force = False,
    dry_run: options.DryRun = False,
    strict: Annotated[
        bool, flag("--strict", "For cron: silent, unless something needs attention (exit 8).")
    ] = False,
    every: Annotated[float | None, duration("Sweep again this often, until stopped.")] = None,
) -> None:
    """Requeue all expired claims, batch by batch. Deletes nothing.

    Example: qctl drain --all --strict

    Example: qctl drain --all --owner web-3 --force
    """
    options.one_of(QUEUE=queues, all=every_queue or match is not None)
    selection.at_most_one(queues, match)
    if every == 0:
        raise InvalidInput("--every must be longer than 0")

    client, names, awaited = global_options.client(), queues or [], set[str]()

    def sweep() -> list[int]:
        """Drain once, and return the exit codes."""
        is_terse = bool(every or (owner and not (names or output.as_json)))
        conclude = partial(_conclude, dry_run, strict, is_terse)
        with error_handling.showing_partial(conclude), Bar("reclaiming") as bar:
            results = client.drain(
                *names,
                match=match,
                batch=batch,
                limit=limit,
                max_time=max_time,
                older_than=older_than,
                owner=owner,
                force=force,
                dry_run=dry_run,
                on_progress=bar.update,
            )
        if not results and (strict or not every):
            which = "" if match is None else f" that matches {match}"
            output.note(f"no queue matched: namespace {client.namespace} has none{which}")
            return [
                error_handling.NEEDS_ATTENTION if strict else error_handling.NOTHING if which else 0
            ]
        if every:  # like a worker, it waits for its queues to appear, and says so once
            absent = {name for name, outcome in results.items() if isinstance(outcome, NotFound)}
            results = {name: results[name] for name in results if name not in absent & awaited}
            awaited.update(absent)
        codes = conclude(results)
        if owner and not (strict or every or any(codes)) and not any(map(_took, results.values())):
            output.note(
                f"{owner} holds no claim{'' if force else ' that has expired; see --force'}"
            )
        return codes

    if every is None:
        error_handling.finish(sweep())
        return
    with suppress(KeyboardInterrupt):
        while True:
            started = time.monotonic()
            try:
                sweep()
            except InvalidInput:
                raise
            except QctlError as error:
                error_handling.report(error)
            time.sleep(max(0, started + every - time.monotonic()))


def _took(outcome: Reclaimed | QctlError) -> bool:
    return isinstance(outcome, Reclaimed) and bool(outcome.reclaimed or outcome.quarantined)


def _conclude(
    dry_run: bool,
    strict: bool,
    routine: bool,
    results: dict[str, Reclaimed | QctlError],
) -> list[int]:
    """Show each queue's result, and return the exit codes. A `routine` says only what it did."""
    codes = []
    for name, outcome in results.items():
        error = outcome if isinstance(outcome, QctlError) else None
        result = outcome.partial if isinstance(outcome, QctlError) else outcome
        attention = bool(result and (result.quarantined or result.remaining or result.freed_keys))
        has_acted = result and (
            result.reclaimed or result.repaired or result.moved or result.migrated
        )
        if result and (
            attention or (result.reclaimed and error) or (not strict and (has_acted or not routine))
        ):
            _show_reclaimed(name, result, dry_run)
        if isinstance(error, NotFound):
            code = error_handling.report(error)
            codes.append(error_handling.NEEDS_ATTENTION if strict else code)
            continue
        if error:
            codes.append(error_handling.report(error, name))
            continue
        if not (strict or routine):
            hints.php_processing(name)
        codes.append(error_handling.NEEDS_ATTENTION if strict and attention else 0)
    return codes


def _show_reclaimed(queue: str, result: Reclaimed, dry_run: bool, with_ids: bool = False) -> None:
    record = {
        "queue": queue,
        **output.fields_of(result, "repaired", "moved", "promoted", "freed_keys", "migrated"),
    }
    if not with_ids:
        del record["ids"]
    output.result(
        record,
        f"{queue}: {result.reclaimed:,} reclaimed, {result.quarantined:,} quarantined, "
        f"{result.remaining:,} remaining, {result.unleased:,} without a lease"
        + (f", {result.repaired:,} repaired after a lost key" if result.repaired else "")
        + (f", {result.moved:,} delivered from the outbox" if result.moved else "")
        + (f", {result.promoted:,} due and now pending" if result.promoted else "")
        + (f", {counted(result.freed_keys, 'stranded key')} freed" if result.freed_keys else "")
        + (", migrated to the current format" if result.migrated else ""),
        dry_run,
    )


def quarantine(
    queue: options.Queue,
    more: options.MoreValues = None,
    receipts: Annotated[
        list[str] | None,
        typer.Option("--receipt", metavar="R...", help="These claims. - reads them from stdin."),
    ] = None,
    ids: options.Ids = None,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Kept with the message.")
    ] = QUARANTINE_REASON,
) -> None:
    """Set aside claimed, pending or delayed messages.

    Example: qctl quarantine mail --id welcome-42 --reason 'crashes the renderer'
    """
    if bool(receipts) == bool(ids):
        raise InvalidInput(
            "give exactly one of --receipt and --id",
            f"To see the quarantine: {global_options.command('inspect', queue, '--state quarantined')}",
        )
    options.extend(ids or receipts, more)
    source = global_options.queue(queue)
    if receipts:
        settle.apply(queue, receipts, partial(_quarantine_claims, source, reason))
        return
    chosen = list(dict.fromkeys(stdin_ids.whole(queue, ids) or []))
    show = partial(output.statuses, queue, chosen)
    with error_handling.showing_partial(show):
        statuses = source.quarantine_many(chosen, reason=reason)
    show(statuses)


def _quarantine_claims(queue: Queue, reason: str, *receipts: str) -> list[Status]:
    statuses: list[Status] = []
    with keeping(statuses):
        for receipt in list(map(check_receipt, receipts)):
            try:
                statuses.append(queue.quarantine(receipt, reason=reason))
            except ClaimLost:
                statuses.append(Status.LOST)
    return statuses


def retry(
    queue: options.QueueOrMatch = None,
    more: options.MoreValues = None,
    match: options.Match = None,
    ids: options.Ids = None,
    entries: Annotated[
        list[str] | None,
        typer.Option("--entry", metavar="E...", help="These entries of a listing; - is stdin."),
    ] = None,
    everything: Annotated[bool, flag("--all", "All that the filters let through.")] = False,
    state: Annotated[
        str, typer.Option(metavar="S", help="failed, quarantined or delayed.")
    ] = "failed",
    reason: options.Reason = None,
    since: options.Since = None,
    until: options.Until = None,
    where: options.Where = None,
    grep: options.Grep = None,
    key: options.Key = None,
    limit: options.Limit = None,
    force: Annotated[bool, flag("--force", "Requeue unreadable entries too.")] = False,
    dry_run: options.DryRun = False,
) -> None:
    """Requeue failed or quarantined messages, with their attempts reset, or run delayed ones now.

    Example: qctl retry mail --all --reason 'SMTP timeout' --since 2h
    """
    if key is None or ids or entries:
        options.one_of(id=ids, entry=entries, all=everything)
    options.extend(ids or entries, more)
    if entries and queue is None:
        raise InvalidInput("an entry belongs to one queue, so --entry needs that queue's name")
    chosen = selection.Chosen(queue, match)
    wanted = selection.filters(reason, since, until, where, grep, key)
    ids, entries = selection.ids(queue, ids), selection.ids(queue, entries, "entry")
    cutoffs = time_options.fix_cutoffs(wanted, global_options.queue(queue or "-"))
    missing = {*(ids or entries or ())}

    def show(name: str, result: Retried) -> None:
        output.result(
            {"queue": name, **asdict(result), **cutoffs},
            f"{name}: {result.retried:,} retried{time_options.stated(cutoffs)}, "
            f"{result.remaining:,} remaining",
            dry_run,
        )

    def retry_in(source: Queue) -> None:
        with error_handling.showing_partial(partial(show, source.name)), Bar("retrying") as bar:
            result = source.retry(
                ids=ids,
                entries=entries,
                all=everything,
                state=state,
                limit=limit,
                force=force,
                dry_run=dry_run,
                on_progress=bar.update,
                **wanted,
            )
        show(source.name, result)
        missing.intersection_update(result.missing)
        if result.skipped:
            output.note(
                f"passed over {result.skipped:,} unreadable; --force requeues those with bytes"
            )
            chosen.codes.append(error_handling.NEEDS_ATTENTION if ids or entries else 0)
        if everything and state == State.FAILED:
            hints.if_quarantined_stay(source)
        if not (result.retried or chosen.is_many):
            hints.php_lists(source.name)
            if key is not None:
                hints.if_key_is_blocked_otherwise(source, key, state)

    chosen.each(retry_in)
    if missing and not any(chosen.codes):
        raise NotFound(
            f"not among the {state} messages of {chosen}: {', '.join(sorted(missing))}",
            "For the others, add --state quarantined or --state delayed."
            if state == State.FAILED
            else "",
        )
    error_handling.finish(chosen.codes)
