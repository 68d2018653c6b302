"""reclaim, drain, quarantine, retry"""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated

import typer

from qctl.cli import absence, boundary, options, output, php, settings
from qctl.cli.options import duration, flag, number
from qctl.cli.render.progress import Bar
from qctl.connection.store import Store
from qctl.errors import InvalidInput, NotFound, QctlError
from qctl.models import Reclaimed, Retried, State, Status
from qctl.monitor import overview
from qctl.ops import listing, settle
from qctl.ops import quarantine as quarantining
from qctl.ops import reclaim as reclaiming
from qctl.ops import retry as retrying

OlderThan = Annotated[float | None, duration("Also take claims with no lease that are this old.")]


def reclaim(
    queue: options.Queue,
    limit: Annotated[
        int, number("Take at most this many, up to 1,000.")
    ] = reclaiming.DEFAULT_BATCH,
    older_than: OlderThan = None,
    owner: Annotated[
        str | None, typer.Option(metavar="HOST", help="Only this host's or this owner's claims.")
    ] = None,
    force: Annotated[bool, flag("--force", "With --owner: take live leases too.")] = False,
    dry_run: options.DryRun = False,
) -> None:
    """Requeue one batch of expired claims, oldest first.

    Example: qctl reclaim mail --owner web-3 --force --dry-run
    """
    store = settings.store(queue)
    result = reclaiming.reclaim(store, limit, older_than, owner, force, dry_run)
    _show_reclaimed(queue, result, dry_run, with_ids=True)
    php.mention_processing(store)
    if not (result.reclaimed or result.quarantined or absence.warn(store)) and owner:
        is_holder = any(listing.messages(store, State.CLAIMED, listing.Filter(owner=owner)))
        claims = settings.command("inspect", queue, "--state claimed")
        output.note(
            f"no lease of {owner} has expired; --force takes its claims all the same"
            if is_holder
            else f"{owner} holds no claim; see {claims}"
        )


def drain(
    queues: options.Queues = None,
    every_queue: options.AllQueues = False,
    batch: Annotated[int, number("Claims a script, up to 1,000.")] = reclaiming.DEFAULT_BATCH,
    limit: Annotated[int | None, number("Stop after this many a queue.")] = None,
    max_time: Annotated[float, duration("Stop after this long.", default="5m")] = 300,
    older_than: OlderThan = None,
    dry_run: options.DryRun = False,
    strict: Annotated[
        bool, flag("--strict", "For cron: silent, unless something needs attention (exit 8).")
    ] = False,
    every: Annotated[float | None, duration("Sweep again this often, until stopped.")] = None,
) -> None:
    """Requeue all expired claims, batch by batch. Deletes nothing.

    Example: qctl drain --all --strict
    """
    options.one_of(QUEUE=queues, all=every_queue)
    if every == 0:
        raise InvalidInput("--every must be longer than 0")

    def plan(store: Store) -> reclaiming.Drain:
        return reclaiming.Drain(store, batch, limit, older_than, dry_run)

    for name in queues or ["-"]:
        plan(settings.store(name))  # bad usage ends the command, even under --every
    if every is None:
        boundary.finish(_sweep(queues, plan, max_time, dry_run, strict, routine=False))
        return
    try:
        while True:
            started = time.monotonic()
            try:
                _sweep(queues, plan, max_time, dry_run, strict, routine=True)
            except QctlError as error:
                boundary.report(error)
            time.sleep(max(0, started + every - time.monotonic()))
    except KeyboardInterrupt:
        return


def _sweep(
    queues: list[str] | None,
    plan: Callable[[Store], reclaiming.Drain],
    max_time: float,
    dry_run: bool,
    strict: bool,
    routine: bool,
) -> list[int]:
    """Drain once, and return the exit codes. A `routine` sweep says only what it did."""
    codes, drains = [], []
    names = queues or overview.names(settings.transport(), settings.namespace())
    for name in dict.fromkeys(names):
        try:
            drains.append(plan(settings.store(name)))
        except InvalidInput as error:
            codes.append(boundary.report(error, name))
    try:
        with Bar("reclaiming") as bar:
            for _ in reclaiming.in_turns(drains, max_time):
                done = sum(each.result.reclaimed + each.result.quarantined for each in drains)
                bar.update(done, done + sum(each.result.remaining for each in drains))
    finally:
        for each in drains:
            codes += _conclude(each, dry_run, strict, routine, named=bool(queues))
    if not names and (strict or not routine):
        output.note(f"no queue matched: namespace {settings.namespace()} has none")
        codes.append(boundary.NEEDS_ATTENTION if strict else 0)
    return codes


def _conclude(
    drain: reclaiming.Drain, dry_run: bool, strict: bool, routine: bool, named: bool
) -> list[int]:
    name, result = drain.store.name, drain.result
    attention = bool(result.quarantined or result.remaining)
    if (
        attention
        or (result.reclaimed and drain.error)
        or (not strict and (result.reclaimed or result.repaired or not routine))
    ):
        _show_reclaimed(name, result, dry_run)
    if drain.error:
        return [boundary.report(drain.error, name)]
    if not (strict or routine):
        php.mention_processing(drain.store)
    if named and not routine and result == Reclaimed() and absence.warn(drain.store):
        attention = True
    return [boundary.NEEDS_ATTENTION] if strict and attention else []


def _show_reclaimed(queue: str, result: Reclaimed, dry_run: bool, with_ids: bool = False) -> None:
    record = {"queue": queue, **asdict(result)}
    if not with_ids:
        del record["ids"]
    if not result.repaired:
        del record["repaired"]
    output.result(
        record,
        f"{queue}: {result.reclaimed:,} reclaimed, {result.quarantined:,} quarantined, "
        f"{result.remaining:,} remaining, {result.unleased:,} without a lease"
        + (f", {result.repaired:,} repaired after a lost key" if result.repaired else ""),
        dry_run,
    )


def quarantine(
    queue: options.Queue,
    receipt: Annotated[str | None, typer.Option(metavar="R", help="A claim's receipt.")] = None,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="A message's id.")] = None,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Kept with the message.")
    ] = quarantining.DEFAULT_REASON,
) -> None:
    """Set aside a claimed, pending or delayed message.

    Example: qctl quarantine mail --id welcome-42 --reason 'crashes the renderer'
    """
    store = settings.store(queue)
    if receipt is not None and id is None:
        status, subject = quarantining.by_receipt(store, receipt, reason), {"receipt": receipt}
    elif id is not None and receipt is None:
        status, subject = quarantining.by_id(store, id, reason), {"id": id}
    else:
        raise InvalidInput(
            "give exactly one of --receipt and --id",
            f"To see the quarantine: {settings.command('inspect', queue, '--state quarantined')}",
        )
    output.result({"status": status, "queue": queue, **subject}, f"{status} {receipt or id}")
    if status is Status.LOST:
        raise settle.claim_lost(1)


def retry(
    queue: options.Queue,
    more: options.MoreValues = None,
    ids: Annotated[
        list[str] | None, typer.Option("--id", metavar="ID...", help="These ids.")
    ] = None,
    entries: Annotated[
        list[str] | None,
        typer.Option("--entry", metavar="E...", help="These entries of a listing."),
    ] = None,
    everything: Annotated[bool, flag("--all", "All that the filters let through.")] = False,
    state: Annotated[str, typer.Option(metavar="S", help="failed or quarantined.")] = "failed",
    reason: options.Reason = None,
    since: options.Since = None,
    until: options.Until = None,
    limit: options.Limit = None,
    force: Annotated[bool, flag("--force", "Requeue unreadable entries too.")] = False,
    dry_run: options.DryRun = False,
) -> None:
    """Requeue failed or quarantined messages, with their attempts reset.

    Example: qctl retry mail --all --reason 'SMTP timeout' --since 2h
    """
    options.one_of(id=ids, entry=entries, all=everything)
    options.extend(ids or entries, more)
    wanted = options.filter_of(reason, since, until, ids, entries)

    def show(result: Retried) -> None:
        output.result(
            {"queue": queue, **asdict(result)},
            f"{queue}: {result.retried:,} retried, {result.remaining:,} remaining",
            dry_run,
        )

    store, source = settings.store(queue), listing.state_of(state)
    with boundary.showing_partial(show), Bar("retrying") as bar:
        result = retrying.retry(store, source, wanted, limit, force, dry_run, bar.update)
    show(result)
    if result.skipped:
        output.note(f"passed over {result.skipped:,} unreadable; --force requeues those with bytes")
    if not (result.retried or absence.warn(store)):
        php.mention_lists(store)
    if result.missing:
        raise NotFound(
            f"not among the {state} messages of {queue}: {', '.join(result.missing)}",
            "For the quarantine, add --state quarantined." if source is State.FAILED else "",
        )
