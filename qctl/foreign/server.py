"""Access to the Redis keys of other systems, which may have any name, type and content.

All reads use plain commands, because a read-only user may not run scripts.
"""

import itertools
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha1
from operator import attrgetter
from typing import Any, TypeVar

from redis.crc import key_slot

from qctl.connection import scripts
from qctl.connection.links import Argument
from qctl.connection.store import SAFE_TO_REPEAT
from qctl.connection.transport import Call, SingleKeyCommand, Transport, command_key, command_slot
from qctl.errors import OutcomeUnknown, Refused
from qctl.format import checks
from qctl.format.keys import companion_key
from qctl.storage.compact_set import CompactMultiset
from qctl.text import format_count

MAX_JOBS_PER_SCRIPT = 250
PTTL_NO_KEY = -2  # the reply of PTTL for a key that does not exist
SECOND_LOOK_SECONDS = 2.0  # see `ForeignServer.look_again`

_FIRST_PAUSE_SECONDS = 0.05

T = TypeVar("T")


def decode_name(data: bytes) -> str:
    """Decode a stored name, even if it is not UTF-8. `encode_name` restores the exact bytes."""
    return data.decode(errors="surrogateescape")


def encode_name(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def pages_of(items: Sequence[T], size: int = checks.CHUNK_COUNT) -> Iterator[Sequence[T]]:
    return (items[first : first + size] for first in range(0, len(items), size))


def chunks_of(
    items: Iterable[T],
    starts_new_chunk: Callable[[T, T], bool] = lambda first, item: False,
    size_of: Callable[[T], int] = attrgetter("size"),
) -> Iterator[list[T]]:
    """Split `items` into chunks that are small enough for one script, by count and by bytes.

    `starts_new_chunk` is called with the first item of the current chunk and the next item.
    """
    chunk: list[T] = []
    chunk_bytes = 0
    for item in items:
        is_full = len(chunk) >= MAX_JOBS_PER_SCRIPT or chunk_bytes >= checks.CHUNK_BYTES
        if is_full or (chunk and starts_new_chunk(chunk[0], item)):
            yield chunk
            chunk = []
            chunk_bytes = 0
        chunk.append(item)
        chunk_bytes += size_of(item)
    if chunk:
        yield chunk


def digest_of(data: bytes) -> str:
    """The same as `redis.sha1hex` in a script, which can then detect that `data` has changed."""
    return sha1(data, usedforsecurity=False).hexdigest()


def pairs_to_dict(reply: Sequence[Any]) -> dict[bytes, Any]:
    """Convert a reply of alternating names and values."""
    return dict(zip(reply[::2], reply[1::2], strict=True))


class ForeignServer:
    """A transport, with the server's time and a record of the keys that an ACL has denied."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.now_ms = 0  # set by `read_clock`
        self.notes: set[str] = set()  # from `limit_probes`
        self._probes_by_note: Counter[str] = Counter()
        self._denied_count = 0
        self._first_denied = ""

    async def read_clock(self) -> bool:
        """Set `now_ms` to the server's time. If TIME is denied, use local time and return False."""
        self.now_ms = time.time_ns() // 10**6
        with suppress(Refused):
            await self.require_clock()
            return True
        return False

    async def require_clock(self) -> None:
        """Like `read_clock`, but fails if TIME is denied. A rescue must not trust a local clock."""
        seconds, microseconds = await self.transport.run(Call(("TIME",)))
        self.now_ms = int(seconds) * 1000 + int(microseconds) // 1000

    async def write(self, *command: *SingleKeyCommand) -> None:
        await self.transport.run(Call(command, command_slot(command), writes=True))

    async def ask(self, *command: *SingleKeyCommand) -> Any:
        """Run one read command."""
        return await self.transport.run(Call(command, command_slot(command)))

    async def ask_many(self, commands: Sequence[SingleKeyCommand]) -> list[Any]:
        """Run read commands on keys of any slots. Raises `Refused` if Redis refuses any of them."""
        replies = await self.transport.run_pipelined(commands)
        for command, reply in zip(commands, replies, strict=True):
            if isinstance(reply, Refused):
                raise Refused(f"key {decode_name(command_key(command))} has the wrong type")
        return replies

    async def probe(self, commands: Sequence[SingleKeyCommand]) -> list[Any]:
        """Like `ask_many`, for keys of unknown type. The reply of a refused command is None."""
        replies = await self.transport.run_pipelined(commands, returns_refusals=True)
        for index, reply in enumerate(replies):
            if not isinstance(reply, Refused):
                continue
            replies[index] = None
            if "WRONGTYPE" not in reply.cause and "no such key" not in reply.cause:
                self._denied_count += 1
                if not self._first_denied:
                    self._first_denied = (
                        f"{decode_name(command_key(commands[index]))} ({reply.cause})"
                    )
        return replies

    def limit_probes(self, keys: list[bytes], limit: int, note: str) -> list[bytes]:
        """Return as many of `keys` as one scan may still probe, so that the scan stays fast.

        `limit` applies to all calls with the same `note`. Past the limit, the note is recorded.
        """
        allowed = max(0, limit - self._probes_by_note[note])
        self._probes_by_note[note] += len(keys)
        if len(keys) > allowed:
            self.notes.add(note)
        return keys[:allowed]

    async def look_again(
        self,
        suspects: list[T],
        still_suspect: Callable[[list[T]], Awaitable[list[T]]],
        seconds: float,
    ) -> list[T]:
        """Return the `suspects` that pass the filter `still_suspect` now, and `seconds` later.

        In some systems, a job looks abandoned for a moment while a live worker takes it.
        """
        pause = _FIRST_PAUSE_SECONDS
        while suspects and (suspects := await still_suspect(suspects)) and seconds > 0:
            await self.transport.sleep(min(pause, seconds))
            seconds -= pause
            pause *= 4
        return suspects

    def denied_keys_error(self) -> Refused | None:
        """An error if `probe` was refused for another reason than a wrong type or a missing key."""
        if not self._denied_count:
            return None
        return Refused(
            f"{format_count(self._denied_count, 'key')} that may belong to a queue could not "
            f"be read, such as {self._first_denied}",
            "qctl's docs/how-to/foreign.md has the ACL that a survey needs.",
        )

    async def scan_key(
        self, command: str, key: bytes, count: int = 1000
    ) -> AsyncIterator[list[Any]]:
        """Yield the pages of an SSCAN, an HSCAN or a ZSCAN. A member may appear more than once."""
        cursor = b"0"
        while True:
            cursor, page = await self.ask(command, key, cursor, "COUNT", count)
            yield page
            if cursor == b"0":
                return

    async def read_first_due(self, key: bytes, score_per_ms: float = 1) -> float | None:
        """The earliest time in a sorted set of delayed jobs, in ms, if that time has passed."""
        first = await self.ask("ZRANGE", key, 0, 0, "WITHSCORES")
        if not first:
            return None
        _, score = first
        due_ms = float(score) / score_per_ms
        return due_ms if due_ms < self.now_ms else None

    async def read_hashes(self, keys: Sequence[bytes]) -> list[dict[bytes, bytes]]:
        replies = await self.ask_many([("HGETALL", key) for key in keys])
        return [pairs_to_dict(reply) for reply in replies]

    async def read_set(self, key: bytes) -> set[bytes]:
        return {member async for page in self.scan_key("SSCAN", key) for member in page}

    async def probe_set(self, key: bytes) -> set[bytes]:
        """Like `read_set`, for a key of unknown type. A key of another type counts as empty."""
        (size,) = await self.probe([("SCARD", key)])
        return await self.read_set(key) if size else set()

    async def read_sorted_set(self, key: bytes) -> dict[bytes, float]:
        """Members and scores, lowest score first. Ties put numeric ids in numeric order."""
        scores: dict[bytes, float] = {}
        async for page in self.scan_key("ZSCAN", key):
            scores.update((member, float(score)) for member, score in pairs_to_dict(page).items())
        members = sorted(scores, key=lambda member: (scores[member], len(member), member))
        return {member: scores[member] for member in members}

    async def read_queue_list(self, key: bytes, push_command: str) -> AsyncIterator[list[bytes]]:
        """Yield pages of a list that is filled with `push_command` and popped at the other end.

        The walk starts at the end that is pushed to. So it may repeat an entry, but never skips an
        entry that stays in the list.
        """
        size = checks.CHUNK_COUNT
        for start in itertools.count(0, size):
            bounds = (start, start + size - 1)
            if push_command == "RPUSH":
                bounds = (-start - size, -start - 1)
            page = await self.ask("LRANGE", key, *bounds)
            yield page
            if len(page) < size:
                return

    async def read_list_window(self, key: bytes, depth: int, count: int) -> list[bytes]:
        """Up to `count` entries of a list, from `depth` on. Depth 0 is the right, oldest end."""
        entries: list[bytes] = await self.ask("LRANGE", key, -depth - count, -depth - 1)
        return entries[::-1]

    async def list_pages(
        self, key: bytes, page_size: int
    ) -> AsyncIterator[list[tuple[int, bytes]]]:
        """Yield a list's (depth, entry) pairs, oldest first, and at most its initial length.

        Workers push at the left and remove anywhere, so an entry's depth can only decrease. Each
        read therefore starts one entry early. If that entry is not the last of the previous read,
        the list has shifted, and the read steps back until it starts at an entry already seen.
        """
        remaining = await self.ask("LLEN", key)
        depth = 0
        last_entry = None
        seen = CompactMultiset()
        while remaining > 0:
            start = max(0, depth - 1)
            overlap = depth - start  # how many entries at the start of `window` were seen before
            window = await self.read_list_window(key, start, page_size + overlap)
            if depth and window[:1] != [last_entry]:
                step_back = 1
                while start and not (window and window[0] in seen):
                    start = max(0, start - step_back)
                    step_back *= 2
                    window = await self.read_list_window(key, start, page_size + 1)
                unseen = (index for index, entry in enumerate(window) if entry not in seen)
                overlap = next(unseen, len(window))
            if len(window) <= min(overlap, 1):
                return
            page = list(enumerate(window, start))[overlap:][:remaining]
            for _, entry in page:
                seen.add(entry)
            depth = start + len(window)
            remaining -= len(page)
            # After a window of only seen entries, the next window may start with seen entries too.
            last_entry = window[-1] if page else None
            yield page

    async def run_script(
        self, name: str, keys: Sequence[bytes], *arguments: Argument, durable: bool = False
    ) -> Any:
        """Run lua/foreign/NAME.lua. With `durable`, wait for the requested replicas or fsync."""
        source, sha = scripts.load(f"foreign.{name}")
        command = ("EVALSHA", sha, len(keys), *keys, *arguments)
        barrier = companion_key(keys[0], "barrier") if durable else None
        call = Call(
            command, key_slot(keys[0]), writes=True, script_source=source, durability_key=barrier
        )
        try:
            return await self.transport.run(call)
        except OutcomeUnknown as error:
            error.hint = SAFE_TO_REPEAT
            raise
