"""Blocks until a script says that an awaited message has ended. lua/lib/history/waiters.lua says that."""

import time

from qctl.connection.store import Store, text
from qctl.errors import Refused

_TICK = 0.1  # Redis ends a blocked command at the next of its ten ticks a second


class Wakeup:
    """`ending` is the latest that was heard for the id: an ending of the index, or a part."""

    def __init__(self, store: Store, id: str) -> None:
        self.ending = ""
        self._store = store
        self._id = id.encode()
        self._cursor = b""
        self._is_refused = False

    def listen_from(self, milliseconds: int) -> None:
        self._cursor = self._cursor or b"%d-%d" % (milliseconds - 1, 2**64 - 1)

    @property
    def is_listening(self) -> bool:
        return bool(self._cursor) and not self._is_refused

    async def wait(self, seconds: float) -> None:
        """Returns early if an ending is heard. With 0 seconds, it only reads what has come."""
        give_up = time.monotonic() + seconds
        while self.is_listening:
            left = give_up - time.monotonic()
            if 0 < left < 2 * _TICK:
                await self._store.transport.sleep(min(left, _TICK / 5))
            if await self._read(left - _TICK if left >= 2 * _TICK else 0) or left <= 0:
                return

    async def _read(self, seconds: float) -> bool:
        blocking = ("BLOCK", round(seconds * 1000)) if seconds else ()
        streams = "STREAMS", self._store.keys.part("endings"), self._cursor
        try:
            reply = await self._store.ask("XREAD", *blocking, *streams, blocks=seconds + _TICK)
        except Refused:  # by an ACL
            self._is_refused = True
            return False
        has_heard = False
        for entry, fields in reply[0][1] if reply else ():
            self._cursor = entry
            if fields[1] == self._id:
                self.ending, has_heard = text(fields[-1]), True
        return has_heard
