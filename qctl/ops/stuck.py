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

_PAYLOADS_A_READ = 16


@dataclass(frozen=True, slots=True)
class Stuck:
    """`state` is "stuck", "doubtful" or "failed". An `obstacle` is why a rescue would leave it.

    The `reason` is why it has failed, on one line.
    """

    system: str
    prefix: str
    queue: str
    group: str | None
    state: str
    id: str
    task: str | None
    age_seconds: float | None
    holder: str | None
    obstacle: str | None
    reason: str | None = None
    encoding: Encoding | None = None
    payload: bytes | None = field(default=None, repr=False)


async def stuck(
    transport: Transport,
    found: Scanned,
    wanted: Wanted,
    older_than: float | None,
    failed: bool,
    payloads: bool,
    on_problem: Callable[[QctlError], object] | None,
    on_note: Callable[[str], object] | None,
) -> AsyncIterator[Stuck]:
    def met(title: str, error: QctlError) -> None:
        error.cause = f"{title}: {error.cause}" if title else error.cause
        if not on_problem:
            raise error
        on_problem(error)

    def unreadable(place: Place, error: QctlError) -> None:
        names.add(place.name)
        met(place.system.title_of(place.prefix, place.name), error)

    names, has_stated_age, on_note = set[str](), False, on_note or (lambda note: None)
    server = Server(transport.impatient() if found.down else transport)
    await server.set_clock()
    notes, stale = await surroundings(server.transport)
    for note in notes:
        on_note(note)
    async for queue in scan.queues(server, found, wanted, unreadable):
        names.add(queue.queue)
        choice = choice_for(queue, older_than, failed)
        if queue.goes_by_age and not (failed or has_stated_age):
            on_note(age_rule(choice.older_than))
            has_stated_age = True
        with scan.isolated(server, partial(met, queue.title)):
            if not queue.is_readable:
                raise Refused(f"its jobs are unknown: {queue.unsupported}")
            async for job in _of(queue, choice, payloads):
                yield job
    for error in filter(None, (found.down, found.denied, stale)):
        met("", error)
    if said := wanted.absence(names, found.keys):
        if wanted.names or wanted.match:
            met("", NotFound(said))
        else:
            on_note(said)


async def _of(queue: System, choice: Choice, payloads: bool) -> AsyncIterator[Stuck]:
    async for page in queue.jobs(choice):
        chosen = [job for job in page if queue.verdict(job, choice) in ("stuck", "doubtful")]
        for jobs in pages_of(chosen, _PAYLOADS_A_READ):
            bodies = [each.payload for each in await queue.stored(jobs)] if payloads else []
            whys = await queue.reasons(jobs) if choice.failed else []
            for job, body, reason in zip_longest(jobs, bodies, whys):
                verdict = queue.verdict(job, choice)
                doubt = UNKNOWN_AGE if verdict == "doubtful" else None
                yield Stuck(
                    *(queue.name, queue.prefix, queue.queue, queue.group),
                    "failed" if choice.failed else verdict,
                    *(job.id, job.task, queue.age(job.since), job.holder),
                    queue.unsupported or job.obstacle or doubt,
                    reason and reasons.summary(reason),
                    None if body is None else _encoding(body),
                    body,
                )


def _encoding(data: bytes) -> Encoding:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return "base64"
    try:
        json.loads(text, parse_int=len, parse_constant=int)  # which refuses NaN
    except (ValueError, RecursionError):
        return "text"
    return "json"
