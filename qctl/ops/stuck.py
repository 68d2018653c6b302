"""Lists the jobs that are stuck or have failed, in any system. Writes nothing."""

import json
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest

from qctl.connection.transport import Transport
from qctl.errors import NotFound, QctlError, Refused
from qctl.foreign import scan
from qctl.foreign.scan import Place, Scanned, Wanted
from qctl.foreign.server import Server, pages_of
from qctl.foreign.server_info import surroundings
from qctl.foreign.system import UNKNOWN_AGE, Choice, System, age_rule, choice_for
from qctl.format import reasons
from qctl.models import Encoding

_PAYLOADS_PER_READ = 16


@dataclass(frozen=True, slots=True)
class Stuck:
    """One row of `survey --stuck` or `survey --failed`."""

    system: str
    prefix: str
    queue: str
    group: str | None
    state: str  # "stuck", "doubtful" or "failed"
    id: str
    task: str | None
    age_seconds: float | None
    holder: str | None  # the worker that took the job
    obstacle: str | None  # why a rescue would leave the job in place
    reason: str | None = None  # why the job failed, on one line
    encoding: Encoding | None = None
    payload: bytes | None = field(default=None, repr=False)


async def stuck(
    transport: Transport,
    scanned: Scanned,
    selection: Wanted,
    older_than: float | None,
    failed: bool,
    payloads: bool,
    on_problem: Callable[[QctlError], object] | None,
    on_note: Callable[[str], object] | None,
) -> AsyncIterator[Stuck]:
    """Yield the stuck or `failed` jobs of the scanned queues.

    Errors go to `on_problem`, or are raised if it is None. `on_note` is called with other facts
    that limit the result, such as keys in other databases.
    """
    found_names: set[str] = set()

    def note(message: str) -> None:
        if on_note:
            on_note(message)

    def report(error: QctlError) -> None:
        if not on_problem:
            raise error
        on_problem(error)

    def report_for_queue(title: str, error: QctlError) -> None:
        error.cause = f"{title}: {error.cause}"
        report(error)

    def report_load_error(ref: Place, error: QctlError) -> None:
        found_names.add(ref.name)
        report_for_queue(ref.system.title_of(ref.prefix, ref.name), error)

    server = Server(transport.impatient() if scanned.down else transport)
    await server.set_clock()
    server_notes, stale_error = await surroundings(server.transport)
    for server_note in server_notes:
        note(server_note)
    has_noted_age_rule = False
    async for queue in scan.queues(server, scanned, selection, report_load_error):
        found_names.add(queue.queue)
        options = choice_for(queue, older_than, failed)
        if queue.goes_by_age and not failed and not has_noted_age_rule:
            note(age_rule(options.older_than))
            has_noted_age_rule = True
        with scan.isolated(server, partial(report_for_queue, queue.title)):
            if not queue.is_readable:
                raise Refused(f"its jobs cannot be read: {queue.unsupported}")
            async for job in _list_queue(queue, options, payloads):
                yield job
    for error in (scanned.down, scanned.denied, stale_error):
        if error:
            report(error)
    if missing := selection.absence(found_names, scanned.keys):
        if selection.names or selection.match:
            report(NotFound(missing))
        else:
            note(missing)


async def _list_queue(queue: System, options: Choice, payloads: bool) -> AsyncIterator[Stuck]:
    async for page in queue.jobs(options):
        listed = [job for job in page if queue.verdict(job, options) in ("stuck", "doubtful")]
        for jobs in pages_of(listed, _PAYLOADS_PER_READ):
            stored_jobs = await queue.read_stored(jobs) if payloads else []
            failure_reasons = await queue.read_failure_reasons(jobs) if options.failed else []
            for job, stored, reason in zip_longest(jobs, stored_jobs, failure_reasons):
                verdict = queue.verdict(job, options)
                doubt = UNKNOWN_AGE if verdict == "doubtful" else None
                payload = stored.payload if stored else None
                yield Stuck(
                    system=queue.name,
                    prefix=queue.prefix,
                    queue=queue.queue,
                    group=queue.group,
                    state="failed" if options.failed else verdict,
                    id=job.id,
                    task=job.task,
                    age_seconds=queue.age(job.since),
                    holder=job.holder,
                    obstacle=queue.unsupported or job.obstacle or doubt,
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
