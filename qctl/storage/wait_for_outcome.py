"""Blocks until an awaited message ends, fails or is quarantined.

lua/lib/history/waiters.lua announces these events in the Redis stream `endings`.
"""

import time

from qctl.connection.store import Store, decode_text
from qctl.errors import Refused

# Redis checks the timeouts of blocked commands ten times a second, so a block can overrun by this.
_TICK_SECONDS = 0.1
_POLL_SECONDS = _TICK_SECONDS / 5
_MAX_SEQUENCE = 2**64 - 1  # the highest second half of a stream entry id


class OutcomeListener:
    """Listens for announcements about one id.

    `last_announcement` is the latest one: a final state as the index stores it, or the name of the
    dead-letter stream that the message has entered. It is "" if there has been none.
    """

    def __init__(self, store: Store, id: str) -> None:
        self.last_announcement = ""
        self._store = store
        self._id = id.encode()
        self._cursor = b""
        self._is_refused = False

    def listen_from(self, milliseconds: int) -> None:
        """Start at this time of the server. Only the first call has an effect."""
        self._cursor = self._cursor or b"%d-%d" % (milliseconds - 1, _MAX_SEQUENCE)

    @property
    def is_listening(self) -> bool:
        """False before `listen_from`, and once Redis has refused to read the stream."""
        return bool(self._cursor) and not self._is_refused

    async def wait(self, seconds: float) -> None:
        """Wait up to `seconds` for an announcement. With 0, only read those that have arrived."""
        deadline = time.monotonic() + seconds
        while self.is_listening:
            left = deadline - time.monotonic()
            # Close to the deadline a block could overrun it, so poll instead.
            can_block = left >= 2 * _TICK_SECONDS
            if left > 0 and not can_block:
                await self._store.transport.sleep(min(left, _POLL_SECONDS))
            block_seconds = left - _TICK_SECONDS if can_block else 0
            if await self._read_announcements(block_seconds) or left <= 0:
                return

    async def _read_announcements(self, seconds: float) -> bool:
        """Read the stream, blocking up to `seconds`. Returns whether it had news of this id."""
        block = ("BLOCK", round(seconds * 1000)) if seconds else ()
        streams = "STREAMS", self._store.keys.part("endings"), self._cursor
        try:
            reply = await self._store.run_command(
                "XREAD", *block, *streams, block_seconds=seconds + _TICK_SECONDS
            )
        except Refused:  # by an ACL
            self._is_refused = True
            return False
        if not reply:
            return False
        _, entries = reply[0]
        has_news = False
        for entry_id, fields in entries:  # the fields are "id", the id, "ending" and its value
            self._cursor = entry_id
            if fields[1] == self._id:
                self.last_announcement = decode_text(fields[-1])
                has_news = True
        return has_news
