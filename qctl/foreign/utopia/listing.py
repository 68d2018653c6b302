"""Lists the messages in the keys of PHP workers, as qctl's `Entry` and `Message`."""

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from qctl.connection.store import Store, decode_text
from qctl.foreign.server import ForeignServer
from qctl.foreign.utopia import bodies, state
from qctl.foreign.utopia.state import PhpJob, Reservation
from qctl.format import checks
from qctl.format.entry import Entry, Message, entry_from_envelope, with_payload
from qctl.format.envelope import IGBINARY_HEADER, UnreadableEnvelope
from qctl.models import UTOPIA_STATES, State, datetime_from_ms
from qctl.storage.filters import MATCH_ALL, Filter

# For each of Utopia's states, the nearest of qctl's own states.
NEAREST_STATE = {
    "utopia-processing": State.CLAIMED,
    "utopia-reserved": State.CLAIMED,
    "utopia-failed": State.FAILED,
    "utopia-dead": State.FAILED,
    "utopia-poison": State.QUARANTINED,
}
ENVELOPE_LISTS = ("reserved", "poison")  # these contain whole envelopes, and the other lists pids

_ENVELOPES_PER_READ = 8


class EnvelopeLocation(NamedTuple):
    key: bytes  # of the list
    depth: int
    ms_left: float = 0  # until the deadline of the reservation


def list_name_of(state_name: str | None) -> str | None:
    """Turn "utopia-failed" into "failed", and so on. Returns None for any other state."""
    if state_name and state_name in UTOPIA_STATES:
        return state_name.removeprefix("utopia-")
    return None


async def messages(
    store: Store, list_name: str, message_filter: Filter, payloads: bool
) -> AsyncIterator[Message]:
    async for page in pages(store, list_name, message_filter):
        for entry in page:
            yield to_message(entry, payloads)


def to_message(entry: Entry, payloads: bool) -> Message:
    return with_payload(entry.message, entry.envelope) if payloads and entry.size else entry.message


async def pages(store: Store, list_name: str, message_filter: Filter) -> AsyncIterator[list[Entry]]:
    """Yield the matching entries, oldest first.

    An entry's `handle` is an `EnvelopeLocation` in the `ENVELOPE_LISTS`, and otherwise a `PhpJob`.
    """
    message_filter = await message_filter.resolve(store)
    if list_name in ENVELOPE_LISTS:
        read_pages = _poison_pages if list_name == "poison" else _reserved_pages
        async for entries in read_pages(store):
            store.on_read(len(entries))
            yield await message_filter.select(store, entries)
        return
    ids = message_filter.ids
    async for page in state.list_pages(store, list_name, checks.CHUNK_COUNT):
        store.on_read(len(page))
        jobs = await state.probe_jobs(
            store, [j for j in page if not ids or decode_text(j.pid) in ids]
        )
        async for entries in read_entries(store, f"utopia-{list_name}", jobs, message_filter):
            yield entries


async def read_entries(
    store: Store, state_name: str, jobs: Iterable[PhpJob], message_filter: Filter = MATCH_ALL
) -> AsyncIterator[list[Entry]]:
    """Read the bodies of `jobs` in chunks, and yield the matching entries of each chunk."""
    for chunk in state.chunks(jobs):
        entries = []
        for job, body in zip(chunk, await state.read_bodies(store, chunk), strict=True):
            entry = _parse_entry(state_name, job, body or b"")
            message = replace(entry.message, id=decode_text(job.pid))
            if body is None:
                message = replace(message, reason="its jobs key is missing")
            elif job.heartbeat_ms:
                message = replace(message, owner="(live heartbeat)")
            entries.append(entry._replace(message=message))
        yield await message_filter.select(store, entries)


async def _poison_pages(store: Store) -> AsyncIterator[list[Entry]]:
    key = state.php_key(store, "poison")
    async for page in ForeignServer(store.transport).list_pages(key, _ENVELOPES_PER_READ):
        yield [
            _parse_entry("utopia-poison", EnvelopeLocation(key, depth), data)
            for depth, data in page
        ]


async def _reserved_pages(store: Store) -> AsyncIterator[list[Entry]]:
    server = ForeignServer(store.transport)
    for key, ms_left, _ in await _reservations_oldest_first(store, server):
        deadline = datetime_from_ms(server.now_ms + ms_left)
        async for page in server.list_pages(key, _ENVELOPES_PER_READ):
            entries = []
            for depth, data in page:
                entry = _parse_entry("utopia-reserved", EnvelopeLocation(key, depth, ms_left), data)
                entries.append(entry._replace(message=replace(entry.message, lease_until=deadline)))
            yield entries


async def _reservations_oldest_first(store: Store, server: ForeignServer) -> list[Reservation]:
    """Deadlines are whole seconds, so the oldest pid breaks a tie: a pid begins with its time."""
    reservations = [each for each in await state.read_reservations(store, server) if each.length]
    oldest_pids = {}
    for reservation in reservations:
        oldest = await server.ask("LINDEX", reservation.key, -1)
        oldest_pids[reservation.key] = bodies.pid_of(oldest or b"") or ""
    return sorted(reservations, key=lambda each: (each.ms_left, oldest_pids[each.key]))


def _parse_entry(state_name: str, handle: PhpJob | EnvelopeLocation, data: bytes) -> Entry:
    """An igbinary entry gets its id and time, but stays marked as unreadable for qctl's workers."""
    entry = entry_from_envelope(state_name, handle, data)
    if data.startswith(IGBINARY_HEADER):
        with suppress(UnreadableEnvelope):
            pid, timestamp, attempts = bodies.parse_header(data)
            message = Message(
                state_name, pid, attempts + 1, published_at=datetime_from_ms(timestamp * 1000)
            )
            return entry._replace(message=message)
    return entry
