"""`qctl drain`: requeue all expired claims of some queues, once or periodically."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from qctl.cli import (
    error_handling,
    exit_codes,
    global_options,
    hints,
    options,
    output,
    reclaiming,
    selected_queues,
)
from qctl.cli.render.progress import ProgressBar
from qctl.errors import InvalidInput, NotFound, QctlError
from qctl.models import SWEEP_BATCH
from qctl.ops.reclaim import Reclaimed

_ResultsByQueue = dict[str, Reclaimed | QctlError]


def drain(
    queue_names: options.QueueNames = None,
    all_queues: options.AllQueuesFlag = False,
    match: options.QueuePattern = None,
    batch: Annotated[
        int, options.number("How many claims to reclaim in each Redis call, up to 1,000.")
    ] = SWEEP_BATCH,
    limit: Annotated[
        int | None, options.number("Stop after this many claims in each queue.")
    ] = None,
    max_time: Annotated[float, options.duration("Stop after this long.", shown_default="5m")] = 300,
    older_than: reclaiming.UnleasedOlderThan = None,
    owner: reclaiming.ClaimOwner = None,
    force: reclaiming.ForceFlag = False,
    dry_run: options.DryRunFlag = False,
    strict: Annotated[
        bool,
        options.flag(
            "--strict", "For cron: print nothing unless something needs attention, and then exit 8."
        ),
    ] = False,
    every: Annotated[
        float | None, options.duration("Repeat at this interval, until stopped.")
    ] = None,
) -> None:
    """Requeue all messages whose lease has expired, a chunk at a time.

    Despite its name, drain does not empty the queue. It deletes no message.
    It also fires the schedules that are due.

    Example: qctl drain --all --strict

    Example: qctl drain --all --owner web-3 --force
    """
    options.require_exactly_one(QUEUE=queue_names, all=all_queues or match is not None)
    selected_queues.refuse_name_with_match(has_name=bool(queue_names), match=match)
    if every == 0:
        raise InvalidInput("--every must be longer than 0")

    client = global_options.client()
    searches_queues_for_owner = bool(owner) and not queue_names and not output.as_json
    reporter = _DrainReporter(
        dry_run=dry_run, strict=strict, skip_idle_queues=bool(every) or searches_queues_for_owner
    )
    reported_as_missing: set[str] = set()

    def drain_once() -> list[int]:
        """Drain the queues, print the results, and return the exit codes."""
        with (
            error_handling.show_partial_on_error(reporter.report),
            ProgressBar("reclaiming") as bar,
        ):
            results = client.drain(
                *(queue_names or []),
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
            return [_report_no_queues(client.namespace, match, strict=strict)]
        if every:
            return reporter.report(_without_repeated_not_found(results, reported_as_missing))
        codes = reporter.report(results)
        if owner and not strict and not any(codes) and not _took_any_claim(results):
            qualifier = "" if force else " that has expired; see --force"
            output.note(f"{owner} holds no claim{qualifier}")
        return codes

    if every is None:
        error_handling.exit_with_most_serious(drain_once())
    else:
        _repeat_until_interrupted(drain_once, every)


def _repeat_until_interrupted(action: Callable[[], object], interval: float) -> None:
    """Only invalid input ends the loop. Other errors, such as an outage, are printed."""
    with suppress(KeyboardInterrupt):
        while True:
            next_start = time.monotonic() + interval
            try:
                action()
            except InvalidInput:
                raise
            except QctlError as error:
                error_handling.report(error)
            time.sleep(max(0, next_start - time.monotonic()))


def _report_no_queues(namespace: str, match: str | None, *, strict: bool) -> int:
    """Say that there was no queue to drain, and return the exit code."""
    qualifier = "" if match is None else f" that matches {match}"
    output.note(f"no queue matched: namespace {namespace} has none{qualifier}")
    if strict:
        return exit_codes.NEEDS_ATTENTION
    return exit_codes.OK if match is None else exit_codes.NOT_FOUND


def _without_repeated_not_found(results: _ResultsByQueue, reported: set[str]) -> _ResultsByQueue:
    """Drop the missing queues that are in `reported`, and add the other missing queues to it.

    Like a worker, `drain --every` waits for its queues to appear, and says so only once.
    """
    remaining: _ResultsByQueue = {}
    for queue_name, result in results.items():
        if isinstance(result, NotFound):
            if queue_name in reported:
                continue
            reported.add(queue_name)
        remaining[queue_name] = result
    return remaining


def _took_any_claim(results: _ResultsByQueue) -> bool:
    return any(
        isinstance(result, Reclaimed) and reclaiming.took_claims(result)
        for result in results.values()
    )


def _needs_attention(counts: Reclaimed) -> bool:
    return bool(counts.quarantined or counts.remaining or counts.freed_keys)


@dataclass(frozen=True)
class _DrainReporter:
    """Decides which results to print, and which exit codes they mean."""

    dry_run: bool
    strict: bool
    skip_idle_queues: bool  # print nothing for a queue in which the drain did nothing

    def report(self, results: _ResultsByQueue) -> list[int]:
        """Print each queue's result, and return the exit codes."""
        return [
            self._report_error(queue_name, result)
            if isinstance(result, QctlError)
            else self._report_success(queue_name, result)
            for queue_name, result in results.items()
        ]

    def _report_success(self, queue_name: str, counts: Reclaimed) -> int:
        if self._is_worth_printing(counts):
            reclaiming.print_reclaimed(queue_name, counts, dry_run=self.dry_run, with_ids=False)
        if not self.strict and not self.skip_idle_queues:
            hints.note_php_jobs_not_reclaimed(queue_name)
        if self.strict and _needs_attention(counts):
            return exit_codes.NEEDS_ATTENTION
        return exit_codes.OK

    def _report_error(self, queue_name: str, error: QctlError) -> int:
        counts: Reclaimed | None = error.partial
        if counts and (counts.reclaimed or self._is_worth_printing(counts)):
            reclaiming.print_reclaimed(queue_name, counts, dry_run=self.dry_run, with_ids=False)
        if isinstance(error, NotFound):
            code = error_handling.report(error)  # the error names the queue already
            return exit_codes.NEEDS_ATTENTION if self.strict else code
        return error_handling.report(error, queue_name)

    def _is_worth_printing(self, counts: Reclaimed) -> bool:
        if _needs_attention(counts):
            return True
        if self.strict:
            return False
        if self.skip_idle_queues:
            has_ticks = counts.fired or counts.skipped
            has_changes = counts.reclaimed or counts.repaired or counts.moved or counts.migrated
            return bool(has_changes or has_ticks)
        return True
