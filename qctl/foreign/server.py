"""Reads and changes the keys of other systems.

Reading takes plain commands only, since a read-only user may not run scripts.
"""

import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from redis.crc import key_slot

from qctl.connection import scripts
from qctl.connection.links import Argument
from qctl.connection.store import SAFE_TO_REPEAT
from qctl.connection.transport import Call, Keyed, Transport, key_of, slot_of
from qctl.errors import OutcomeUnknown, Refused
from qctl.format import checks
from qctl.format.keys import beside
from qctl.storage.compact_set import Seen
from qctl.text import counted

BATCH = 250  # jobs a script


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


T = TypeVar("T")
S = TypeVar("S", bound=_Sized)


def name_of(data: bytes) -> str:
    """A stored name. `bytes_of` gives its bytes back, whatever they are."""
    return data.decode(errors="surrogateescape")


def bytes_of(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def pages_of(items: Sequence[T], size: int = checks.BATCH_COUNT) -> Iterator[Sequence[T]]:
    return (items[first : first + size] for first in range(0, len(items), size))


def batches_of(
    items: Iterable[S], are_apart: Callable[[S, S], bool] = lambda first, item: False
) -> Iterator[list[S]]:
    """Groups that one script may move, bounded by count and by bytes."""
    batch: list[S] = []
    size = 0
    for item in items:
        if (
            len(batch) >= BATCH
            or size >= checks.BATCH_BYTES
            or (batch and are_apart(batch[0], item))
        ):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += item.size
    if batch:
        yield batch


def fields_of(flat: Sequence[Any]) -> dict[bytes, Any]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


class Server:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.now = 0  # ms
        self._denied = 0
        self._first_denial = ""

    async def set_clock(self) -> bool:
        """False if this user may not ask for the time. Then it is this machine's."""
        self.now = time.time_ns() // 10**6
        with suppress(Refused):
            seconds, microseconds = await self.transport.run(Call(("TIME",)))
            self.now = int(seconds) * 1000 + int(microseconds) // 1000
            return True
        return False

    async def ask(self, *command: *Keyed) -> Any:
        return await self.transport.run(Call(command, slot_of(command)))

    async def each(self, commands: Sequence[Keyed]) -> list[Any]:
        """Any refusal is raised."""
        replies = await self.transport.each(commands)
        for command, reply in zip(commands, replies, strict=True):
            if isinstance(reply, Refused):
                raise Refused(f"key {name_of(key_of(command))} has the wrong type")
        return replies

    async def probe(self, commands: Sequence[Keyed]) -> list[Any]:
        """For keys that may be anything. None stands for each that cannot be read so."""
        replies = await self.transport.each(commands, returns_refusals=True)
        for number, reply in enumerate(replies):
            if isinstance(reply, Refused):
                replies[number] = None
                if not any(word in reply.cause for word in ("WRONGTYPE", "no such key")):
                    self._denied += 1
                    said = f"{name_of(key_of(commands[number]))} ({reply.cause})"
                    self._first_denial = self._first_denial or said
        return replies

    def denial(self) -> Refused | None:
        """Of what `probe` was refused for another reason than a key's type."""
        if not self._denied:
            return None
        return Refused(
            f"{counted(self._denied, 'key')} that may belong to a queue could not be read, "
            f"such as {self._first_denial}",
            "qctl's docs/how-to/foreign.md has the ACL that a survey needs.",
        )

    async def scan(self, command: str, key: bytes, count: int = 1000) -> AsyncIterator[list[Any]]:
        """The pages of an SSCAN, an HSCAN or a ZSCAN. A member may come more than once."""
        cursor = b"0"
        while True:
            cursor, page = await self.ask(command, key, cursor, "COUNT", count)
            yield page
            if cursor == b"0":
                return

    async def members(self, key: bytes) -> set[bytes]:
        return {member async for page in self.scan("SSCAN", key) for member in page}

    async def scores(self, key: bytes) -> dict[bytes, float]:
        """A sorted set, in its order."""
        found: dict[bytes, float] = {}
        async for page in self.scan("ZSCAN", key):
            found.update(zip(page[::2], map(float, page[1::2]), strict=True))
        return dict(sorted(found.items(), key=lambda pair: (pair[1], len(pair[0]), pair[0])))

    async def window(self, key: bytes, depth: int, count: int) -> list[bytes]:
        """Up to `count` entries of a list, from `depth` on. Depth 0 is its right end."""
        found: list[bytes] = await self.ask("LRANGE", key, -depth - count, -depth - 1)
        return found[::-1]

    async def pages(self, key: bytes, size: int) -> AsyncIterator[list[tuple[int, bytes]]]:
        """A list's depths and entries, from the right, and no more than it held at the start.

        Workers push at the left and remove anywhere, so entries only ever move to the right. A
        page that does not begin with the last one's end is read again from further ahead.
        """
        left = await self.ask("LLEN", key)
        depth, last, seen = 0, None, Seen()
        while left > 0:
            start, back = max(0, depth - 1), 1
            found = await self.window(key, start, size + depth - start)
            skip = depth - start
            if depth and found[:1] != [last]:
                while start and not (found and found[0] in seen):
                    start, back = max(0, start - back), 2 * back
                    found = await self.window(key, start, size + 1)
                skip = next((n for n, entry in enumerate(found) if entry not in seen), len(found))
            if len(found) <= min(skip, 1):
                return
            page = list(enumerate(found, start))[skip:][:left]
            for _, entry in page:
                seen.add(entry)
            depth, last, left = start + len(found), found[-1], left - len(page)
            if skip == len(found):  # all were read before, and so may be the next
                last = None
            yield page

    async def run(
        self, script: str, keys: Sequence[bytes], *arguments: Argument, durable: bool = False
    ) -> Any:
        """Run one of lua/foreign/. Each of those may be repeated."""
        source, sha = scripts.load(f"foreign.{script}")
        command = ("EVALSHA", sha, len(keys), *keys, *arguments)
        barrier = beside(keys[0], "barrier") if durable else None
        try:
            return await self.transport.run(Call(command, key_slot(keys[0]), True, source, barrier))
        except OutcomeUnknown as error:
            error.hint = SAFE_TO_REPEAT
            raise
