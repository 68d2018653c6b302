"""Lists what PHP workers hold."""

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from qctl.connection.store import Store, text
from qctl.foreign.server import Server
from qctl.foreign.utopia import bodies, state
from qctl.foreign.utopia.state import Job
from qctl.format import checks
from qctl.format.entry import Entry, Message, waiting, with_payload
from qctl.format.envelope import IGBINARY, Unreadable
from qctl.models import UTOPIA_STATES, State, moment
from qctl.storage.filters import EVERYTHING, Filter

# The nearest of qctl's own states.
LIKE = {
    "utopia-processing": State.CLAIMED,
    "utopia-reserved": State.CLAIMED,
    "utopia-failed": State.FAILED,
    "utopia-dead": State.FAILED,
    "utopia-poison": State.QUARANTINED,
}
OF_ENVELOPES = ("reserved", "poison")  # the other lists hold pids

_ENVELOPES_A_READ = 8


class Spot(NamedTuple):
    """Where an envelope is listed. `left` is the ms until its reservation runs out."""

    key: bytes
    depth: int
    left: float = 0


def named(state: str | None) -> str | None:
    """What PHP workers call a state, if it is one of theirs."""
    return state.removeprefix("utopia-") if state and state in UTOPIA_STATES else None


async def messages(
    store: Store, name: str, wanted: Filter, payloads: bool
) -> AsyncIterator[Message]:
    async for page in pages(store, name, wanted):
        for entry in page:
            yield shown(entry, payloads)


def shown(entry: Entry, payloads: bool) -> Message:
    return with_payload(entry.message, entry.envelope) if payloads and entry.size else entry.message


async def pages(store: Store, name: str, wanted: Filter) -> AsyncIterator[list[Entry]]:
    """Oldest first. An entry's handle is its `Job`, or in a list of envelopes its `Spot`."""
    wanted = await wanted.anchored(store)
    if name in OF_ENVELOPES:
        async for entries in _of_envelopes(store, name):
            store.on_read(len(entries))
            yield wanted.sift(entries)
        return
    async for page in state.pages(store, name, checks.BATCH_COUNT):
        chosen = [entry for entry in page if not wanted.ids or text(entry[1]) in wanted.ids]
        store.on_read(len(page))
        jobs = await state.probe(store, chosen)
        async for entries in described(store, f"utopia-{name}", jobs, wanted):
            yield entries


async def described(
    store: Store, name: str, jobs: Iterable[Job], wanted: Filter = EVERYTHING
) -> AsyncIterator[list[Entry]]:
    for batch in state.batches(jobs):
        entries = []
        for job, body in zip(batch, await state.bodies(store, batch), strict=True):
            entry = _entry(name, job, body or b"")
            message = replace(entry.message, id=text(job.pid))
            if body is None:
                message = replace(message, reason="its jobs key is missing")
            elif job.heartbeat:
                message = replace(message, owner="(live heartbeat)")
            entries.append(entry._replace(message=message))
        yield wanted.sift(entries)


async def _of_envelopes(store: Store, name: str) -> AsyncIterator[list[Entry]]:
    server = Server(store.transport)
    lists = [(state.key(store, name), 0.0)] if name == "poison" else await _in_order(store, server)
    for key, left in lists:
        async for page in server.pages(key, _ENVELOPES_A_READ):
            entries = [_entry(f"utopia-{name}", Spot(key, n, left), data) for n, data in page]
            if name == "reserved":
                deadline = moment(server.now + left)
                entries = [
                    e._replace(message=replace(e.message, lease_until=deadline)) for e in entries
                ]
            yield entries


async def _in_order(store: Store, server: Server) -> list[tuple[bytes, float]]:
    """Deadlines are whole seconds. Within one, the pids tell, since they begin with the time."""
    held = [each for each in await state.reservations(store, server) if each.length]
    oldest = [bodies.pid_of(await server.ask("LINDEX", each.key, -1) or b"") for each in held]
    ranked = sorted(zip(held, oldest, strict=True), key=lambda pair: (pair[0].left, pair[1] or ""))
    return [(each.key, each.left) for each, _ in ranked]


def _entry(name: str, handle: Job | Spot, data: bytes) -> Entry:
    """An igbinary message is named, though it stays unreadable for qctl's own consumers."""
    entry = waiting(name, handle, data)
    if data.startswith(IGBINARY):
        with suppress(Unreadable):
            pid, timestamp, attempts = bodies.head(data)
            return entry._replace(
                message=Message(name, pid, attempts + 1, moment(timestamp * 1000))
            )
    return entry
