"""Lists the jobs that are stuck or have failed, in any system. Writes nothing."""

import json
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial

from qctl.connection.transport import Transport
from qctl.errors import QctlError, Refused
from qctl.foreign import scan
from qctl.foreign.scan import Scanned, Wanted
from qctl.foreign.server import Server, pages_of
from qctl.foreign.survey import choice_for
from qctl.foreign.system import UNKNOWN_AGE, Choice, System
from qctl.models import Encoding

_PAYLOADS_A_READ = 16


@dataclass(frozen=True, slots=True)
class Stuck:
    """`state` is "stuck", "doubtful" or "failed". An `obstacle` is why a rescue would leave it."""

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
) -> AsyncIterator[Stuck]:
    def met(title: str, error: QctlError) -> None:
        error.cause = f"{title}: {error.cause}" if title else error.cause
        if not on_problem:
            raise error
        on_problem(error)

    server = Server(transport.impatient() if found.down else transport)
    await server.set_clock()
    queues = scan.queues(server, found, wanted, lambda p, e: met(p.system.title_of(*p[1:]), e))
    async for queue in queues:
        with scan.isolated(server, partial(met, queue.title)):
            if not queue.is_readable:
                raise Refused(f"its jobs are unknown: {queue.unsupported}")
            async for job in _of(queue, choice_for(queue, older_than, failed), payloads):
                yield job
    for error in filter(None, (found.down, found.denied)):
        met("", error)


async def _of(queue: System, choice: Choice, payloads: bool) -> AsyncIterator[Stuck]:
    async for page in queue.jobs(choice):
        chosen = [job for job in page if queue.verdict(job, choice) in ("stuck", "doubtful")]
        for jobs in pages_of(chosen, _PAYLOADS_A_READ):
            bodies = [each.payload for each in await queue.stored(jobs)] if payloads else []
            for job, body in zip(jobs, bodies or [None] * len(jobs), strict=True):
                verdict = queue.verdict(job, choice)
                doubt = UNKNOWN_AGE if verdict == "doubtful" else None
                yield Stuck(
                    *(queue.name, queue.prefix, queue.queue, queue.group),
                    "failed" if choice.failed else verdict,
                    *(job.id, job.task, queue.age(job.since), job.holder),
                    queue.unsupported or job.obstacle or doubt,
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
