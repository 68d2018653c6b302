"""Gives the stuck jobs of one queue back to its own system's workers."""

import copy
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches

from qctl.connection.transport import Call, Transport
from qctl.errors import InvalidInput, NotFound, QctlError, Refused, keeping
from qctl.foreign import scan
from qctl.foreign.rescue_counts import Rescued
from qctl.foreign.scan import Wanted
from qctl.foreign.server import Server, batches_of, pages_of
from qctl.foreign.server_info import surroundings
from qctl.foreign.system import UNKNOWN_AGE, Choice, Job, System
from qctl.format import export_file
from qctl.models import Progress, moment
from qctl.storage import backup as backups
from qctl.text import shell_word

_DONE = ("requeued", "handed", "acked", "deleted")
_SAVED_A_READ = 25


@dataclass(kw_only=True)
class Rescue(Rescued):
    """`ids` are the jobs that it has given back, and `obstacles` the reasons of the `skipped`."""

    system: str
    prefix: str
    queue: str
    group: str | None
    title: str
    risk: str
    older_than_seconds: float
    handed: int = 0
    acked: int = 0
    deleted: int = 0
    scheduled: int = 0
    ids: list[str] = field(default_factory=list)
    obstacles: dict[str, int] = field(default_factory=dict)

    def count(self, id: str, outcome: str) -> None:
        super().count(id, outcome)
        if outcome in _DONE:
            self.ids.append(id)


async def locate(
    transport: Transport,
    system: str,
    name: str,
    prefix: str | None,
    group: str | None,
    on_progress: Progress | None,
) -> System:
    """With no prefix, that is the client's namespace, else the usual one, else the only one."""
    wanted, server = Wanted([name], system=system), Server(transport)
    found = await scan.scan(transport, Wanted(system=system), on_progress)
    others = sorted({place.name for place in found.places})
    found.places = {
        place: keys
        for place, keys in found.places.items()
        if place.name in ("", name) and prefix in (None, place.prefix)
    }
    await transport.run(Call(("TIME",)))  # only the server's clock will do
    await server.set_clock()
    errors: list[QctlError] = []
    queues = [q async for q in scan.queues(server, found, wanted, lambda _, e: errors.append(e))]
    if errors:
        raise errors[0]
    for likely in wanted.systems[0].likely_prefixes(server):
        queues = [each for each in queues if each.prefix == likely] or queues
    if not queues:
        near = get_close_matches(name, [other for other in others if other != name])
        hint = f"Did you mean {' or '.join(near)}?" if near else "qctl survey lists them all."
        notes, _ = await surroundings(transport)
        hint += "".join(f" Also, {note}." for note in notes)
        where = "" if prefix is None else f" under the prefix {prefix}"
        raise (
            found.down
            or found.denied
            or NotFound(f"{system} has no queue named {name}{where}", hint)
        )
    return _only(queues, group)


def _only(queues: list[System], group: str | None) -> System:
    first, chosen = queues[0], [each for each in queues if group in (None, each.group)]
    if first.group is None and group is not None:
        raise InvalidInput("--group is for streams")
    if len(chosen) == 1:
        return chosen[0]
    option = "prefix" if first.group is None else "group"
    choices = " or ".join(f"--{option} {shell_word(getattr(each, option))}" for each in queues[:10])
    if not chosen:
        raise NotFound(f"{first.queue} has no group named {group}", f"Give {choices}.")
    raise InvalidInput(f"more than one {option} has {first.queue}", f"Give {choices}.")


async def rescue(
    queue: System,
    choice: Choice,
    limit: float,
    backup: str | None,
    confirm: Callable[[Rescue], bool] | None,
    on_progress: Progress | None,
) -> Rescue:
    queue.check(choice)
    if queue.unsupported:
        raise Refused(f"{queue.title} is not rescued: {queue.unsupported}", "Nothing was changed.")
    result = Rescue(
        system=queue.name,
        prefix=queue.prefix,
        queue=queue.queue,
        group=queue.group,
        title=queue.title,
        risk=await queue.risk_of(choice),
        older_than_seconds=choice.older_than,
    )
    chosen = await _choose(queue, choice, limit, result)
    foretold = copy.deepcopy(result)
    for job in chosen:
        foretold.count(job.id, job.outcome)
    foretold.remaining -= len(chosen)
    if choice.purpose == "dry run":
        return foretold
    if chosen and confirm and not confirm(foretold):
        raise InvalidInput("not confirmed, so nothing was changed")
    await queue.server.set_clock()
    is_for_the_front, done = queue.is_for_the_front(choice), 0
    with keeping(result):
        async with _opened(queue, backup) as file:
            for batch in batches_of(chosen[::-1] if is_for_the_front else chosen):
                if file:
                    await _save(queue, batch, file)
                await queue.rescue(batch, choice, result)
                result.remaining, done = result.remaining - len(batch), done + len(batch)
                if on_progress:
                    on_progress(done, len(chosen))
    result.ids = result.ids[::-1] if is_for_the_front else result.ids
    return result


async def _choose(queue: System, choice: Choice, limit: float, result: Rescue) -> list[Job]:
    """The oldest that can be taken. The others are counted by why they are left."""
    chosen: list[Job] = []
    unmet = set(choice.ids)
    async for page in queue.jobs(choice):
        for job in page:
            if (verdict := queue.verdict(job, choice)) == "done":
                continue
            unmet.discard(job.id)
            if verdict in ("live", "too_young", "scheduled"):
                result.count(job.id, verdict)
                result.wait(queue.wait_for(job, choice))
            elif verdict == "doubtful" or job.obstacle:
                obstacle = job.obstacle or UNKNOWN_AGE
                result.obstacles[obstacle] = result.obstacles.get(obstacle, 0) + 1
                result.skipped += 1
            else:
                result.remaining += 1
                chosen += [job] if len(chosen) < limit else []
    result.unknown_ids = sorted(unmet)
    return chosen


@asynccontextmanager
async def _opened(queue: System, path: str | None) -> AsyncIterator[backups.File | None]:
    if path is None:
        yield None
        return
    with backups.opened(path, queue.server.transport) as file:
        names = {"system": queue.name, "prefix": queue.prefix, "queue": queue.queue}
        created = f"{moment(queue.server.now):%Y-%m-%dT%H:%M:%SZ}"
        head = {"type": export_file.OF_A_RESCUE, "version": 1, **names, "group": queue.group}
        file.append(export_file.lines([head | {"created_at": created}]))
        await file.sync()
        yield file


async def _save(queue: System, batch: Sequence[Job], file: backups.File) -> None:
    for jobs in pages_of(batch, _SAVED_A_READ):
        records = []
        for job, (fields, _) in zip(jobs, await queue.stored(jobs), strict=True):
            stored = [
                export_file.packed("name", n) | export_file.packed("value", v)
                for n, v in fields.items()
            ]
            records.append({"type": "job", "id": job.id, "holder": job.holder, "stored": stored})
        file.append(export_file.lines(records))
    await file.sync()
