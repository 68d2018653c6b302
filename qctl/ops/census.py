"""Which ids a queue holds a message of. Its id records cannot say: they outlive their messages."""

from typing import Literal

from qctl.connection.store import Store
from qctl.format import envelope
from qctl.ops import search
from qctl.ops.seen import Seen


class Census:
    """Take it once, and then `match` each message of a file, in order."""

    def __init__(self, store: Store) -> None:
        self.taken_at = 0
        self._store = store
        self._known = Seen()  # ids, and contents
        self._copies = Seen()  # each content as often as one round met it
        self._restored = Seen()  # ids that an earlier run of this import has brought
        self._is_empty = True

    async def take(self) -> None:
        began = await self._store.now()
        for _ in range(search.ROUNDS):
            each, receipts, self._copies = search.Round(self._store, set(), True), Seen(), Seen()
            async for entries, is_of_walk in each.sightings():
                for entry in entries:
                    id, content = _identity(entry.envelope)
                    self._is_empty = False
                    self._known.add(id, once=True)
                    self._known.add(content, once=True)
                    if is_of_walk and (
                        not entry.message.receipt or receipts.add(entry.handle, True)
                    ):
                        self._copies.add(content)
            if each.is_sure:
                self.taken_at = began
                return
        raise search.TooFast(self._store, ["the file's messages"])

    def holds(self, id: str) -> bool:
        return b"id " + id.encode() in self._known

    def match(self, data: bytes, was_imported: bool) -> Literal["", "live", "conflict"]:
        """Whether the queue holds this envelope's id. An import's own earlier copies are no bar."""
        if self._is_empty:
            return ""
        id, content = _identity(data)
        if id not in self._known:
            return ""
        has_copy = self._copies.take(content)
        if id in self._restored:
            return "live" if has_copy else ""
        if has_copy and was_imported:
            self._restored.add(id)
        return "live" if content in self._known else "conflict"


def _identity(data: bytes) -> tuple[bytes, bytes]:
    """An unreadable entry is known by its bytes."""
    try:
        parsed = envelope.parse(data)
    except envelope.Unreadable:
        return b"id " + data, b"? " + data
    id = parsed.id.encode()
    return b"id " + id, b"%d %s%s" % (len(id), id, parsed.payload)
