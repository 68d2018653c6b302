"""Which ids a queue holds a message of. Its id records cannot say: they outlive their messages."""

from qctl.connection.store import Store
from qctl.format import envelope
from qctl.models import Status
from qctl.ops import search
from qctl.ops.seen import Seen


class Census:
    """Counts copies, so that an import that goes on can add the rest of one id's messages."""

    def __init__(self, store: Store) -> None:
        self.taken_at = 0
        self._store = store
        self._ids, self._contents = Seen(), Seen()
        self._glimpsed = Seen()  # ids and contents, also of messages that were on the move
        self._is_empty = True

    async def take(self) -> None:
        self.taken_at, receipts = await self._store.now(), Seen()
        async for entries, is_of_walk in search.Round(self._store, set(), True).sightings():
            for entry in entries:
                self._is_empty = False
                id, content = _identity(entry.envelope)
                if not is_of_walk:
                    self._glimpsed.add(id, once=True)
                    self._glimpsed.add(content, once=True)
                elif not entry.message.receipt or receipts.add(entry.handle, once=True):
                    self._ids.add(id)
                    self._contents.add(content)

    def match(self, data: bytes) -> Status | None:
        """Pair an envelope with one of the queue's: existing, conflict, or None if it has none."""
        if self._is_empty:
            return None
        id, content = _identity(data)
        if not self._ids.take(id) | self._glimpsed.take(id):
            return None
        is_same = self._contents.take(content) | self._glimpsed.take(content)
        return Status.EXISTING if is_same else Status.CONFLICT


def _identity(data: bytes) -> tuple[bytes, bytes]:
    """An unreadable entry is known by its bytes."""
    try:
        parsed = envelope.parse(data)
    except envelope.Unreadable:
        return data, b"? " + data
    id = parsed.id.encode()
    return id, b"%d %s%s" % (len(id), id, parsed.payload)
