"""Which messages a queue holds, by id and payload, for an import to compare its own with."""

from collections.abc import Iterable
from typing import Literal

from qctl.connection.store import Store, text
from qctl.format import envelope
from qctl.format.entry import Entry
from qctl.storage import index_records, lookup
from qctl.storage.compact_set import Seen
from qctl.storage.complete_walk import WholeWalk


class Census:
    """Take it once. Then `check` each batch of a file, and `match` its messages, in order."""

    def __init__(self, store: Store) -> None:
        self.taken_at = 0
        self._store = store
        self._known = Seen()  # ids, and contents
        self._copies = Seen()  # each content as often as the queue holds it
        self._restored = Seen()  # ids that an earlier run of this import has brought
        self._checked = Seen()  # ids
        self._is_empty = True

    async def take(self) -> None:
        began = await self._store.now()
        async for page in WholeWalk(self._store).pages(fetches_missed=False):
            self._note(page)
        self.taken_at = began

    async def check(self, ids: Iterable[bytes]) -> None:
        """Look in the index for messages that were moving during the walk, and so were missed.

        Each id is checked only once, since a later message with that id may be the import's own.
        """
        first_met = (id for id in ids if id and self._checked.add(id, once=True))
        unknown = [text(id) for id in first_met if b"id " + id not in self._known]
        found = zip(unknown, await index_records.of(self._store, unknown), strict=True)
        live = {id for id, record in found if record.places}
        async for page in lookup.pages(self._store, live, envelopes=True):
            self._note(page)

    def _note(self, page: list[Entry]) -> None:
        for entry in page:
            id, content = _identity(entry.envelope)
            self._is_empty = False
            self._known.add(id, once=True)
            self._known.add(content, once=True)
            self._copies.add(content)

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
