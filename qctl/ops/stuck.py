"""Lists the jobs that are stuck or have failed, in any system. Writes nothing."""

import json
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest

from qctl.connection.transport import Transport
from qctl.errors import NotFound, QctlError, Refused
from qctl.foreign import scan
from qctl.foreign.records import RescueOptions
from qctl.foreign.scan import QueueRef, QueueSelection, ScanResult
from qctl.foreign.server import ForeignServer, pages_of
from qctl.foreign.server_info import read_server_notes
from qctl.foreign.system import UNKNOWN_AGE, SystemQueue, describe_age_rule, survey_options
from qctl.format import reasons
from qctl.models import Encoding

_PAYLOADS_PER_READ = 16
_LISTED_VERDICTS = ("stuck", "doubtful", "blocked")


@dataclass(frozen=True, slots=True)
class StuckJob:
    """One row of `survey --stuck` or `survey --failed`."""

    system: str
    prefix: str
    queue: str
    group: str | None
    state: str  # "stuck", "doubtful", "blocked" or "failed"
    id: str
    task: str | None
    age_seconds: float | None
    holder: str | None  # the worker that took the job
    obstacle: str | None  # why a rescue would leave the job in place
    reason: str | None = None  # why the job failed, on one line
    encoding: Encoding | None = None
    payload: bytes | None = field(default=None, repr=False)


async def list_stuck_jobs(
    transport: Transport,
    scanned: ScanResult,
    selection: QueueSelection,
    older_than: float | None,
    failed: bool,
    payloads: bool,
    on_problem: Callable[[QctlError], object] | None,
    on_note: Callable[[str], object] | None,
) -> AsyncIterator[StuckJob]:
    """Yield the stuck or `failed` jobs of the scanned queues.

    Errors go to `on_problem`, or are raised if it is None. `on_note` is called with other facts
    that limit the result, such as keys in other databases.
    """
    found_names: set[str] = set()
    notes_given: set[str] = set()

    def note(message: str) -> None:
        """Pass on each message once."""
        if on_note and message not in notes_given:
            on_note(message)
        notes_given.add(message)

    def report(error: QctlError) -> None:
        if not on_problem:
            raise error
        on_problem(error)

    def report_for_queue(title: str, error: QctlError) -> None:
        error.cause = f"{title}: {error.cause}"
        report(error)

    def report_load_error(ref: QueueRef, error: QctlError) -> None:
        found_names.add(ref.name)
        report_for_queue(ref.queue_class.format_title(ref.prefix, ref.name), error)

    server = ForeignServer(transport.fail_fast() if scanned.down else transport)
    await server.read_clock()
    server_notes, stale_error = await read_server_notes(server.transport)
    for server_note in (*scanned.notes, *server_notes):
        note(server_note)
    async for queue in scan.load_queues(server, scanned, selection, report_load_error):
        found_names.add(queue.queue_name)
        options = survey_options(queue, older_than, failed)
        if not queue.is_judged:
            note(f"{queue.title} is not judged: {queue.unsupported_reason}")
        elif failed and queue.no_failed_jobs:
            note(queue.no_failed_jobs)
        elif queue.judges_by_age and not failed:
            note(describe_age_rule(options.older_than))
        with scan.isolate_errors(server, partial(report_for_queue, queue.title)):
            if not queue.is_readable:
                raise Refused(f"its jobs cannot be read: {queue.unsupported_reason}")
            async for job in _list_queue(queue, options, payloads):
                if queue.rescue_window_seconds and not failed:
                    note(f"{queue.system_name}: {queue.stuck_evidence}")
                yield job
    for error in (scanned.down, scanned.denied, stale_error):
        if error:
            report(error)
    if missing := selection.describe_missing(found_names, scanned.key_count):
        if selection.names or selection.match:
            report(NotFound(missing))
        else:
            note(missing)


async def _list_queue(
    queue: SystemQueue, options: RescueOptions, payloads: bool
) -> AsyncIterator[StuckJob]:
    async for page in queue.list_jobs(options):
        listed = [job for job in page if queue.judge(job, options) in _LISTED_VERDICTS]
        for jobs in pages_of(listed, _PAYLOADS_PER_READ):
            stored_jobs = await queue.read_stored(jobs) if payloads else []
            failure_reasons = await queue.read_failure_reasons(jobs) if options.failed else []
            for job, stored, reason in zip_longest(jobs, stored_jobs, failure_reasons):
                verdict = queue.judge(job, options)
                doubt = UNKNOWN_AGE if verdict == "doubtful" else None
                payload = stored.payload if stored else None
                yield StuckJob(
                    system=queue.system_name,
                    prefix=queue.prefix,
                    queue=queue.queue_name,
                    group=queue.group,
                    state="failed" if options.failed else verdict,
                    id=job.id,
                    task=job.task,
                    age_seconds=queue.age_seconds(job.since_ms),
                    holder=job.owner,
                    obstacle=queue.unsupported_reason or job.obstacle or doubt,
                    reason=reason and reasons.summary(reason),
                    encoding=None if payload is None else _detect_encoding(payload),
                    payload=payload,
                )


def _detect_encoding(data: bytes) -> Encoding:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return "base64"
    try:
        # Only validity matters. `len` accepts integers of any length, and `int` rejects NaN.
        json.loads(text, parse_int=len, parse_constant=int)
    except (ValueError, RecursionError):
        return "text"
    return "json"
