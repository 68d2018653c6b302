"""Remembers which messages are live in a queue, so that an import does not duplicate them.

Only hashes are kept. A message's "content" here is its id together with its payload.
"""

from collections.abc import Iterable
from typing import Literal

from qctl.connection.store import Store, decode_text
from qctl.format import envelope
from qctl.format.entry import Entry
from qctl.storage import index_records, lookup
from qctl.storage.compact_set import CompactMultiset
from qctl.storage.complete_walk import CompleteWalk

_ID_PREFIX = b"id "  # keeps ids apart from contents, which share a set with them


class LiveMessages:
    """The messages that a queue contains when an import begins.

    Call `load` once. Then, for each chunk of the file, call `load_missed` with the chunk's ids, and
    `classify` with each of its messages in order.

    `loaded_at_ms` is the server's time at the start of `load`, or 0 before that.
    """

    def __init__(self, store: Store) -> None:
        self.loaded_at_ms = 0
        self._store = store
        self._known = CompactMultiset()  # the ids and the contents of the live messages
        # Each content, as many times as the queue contains it.
        self._unmatched_copies = CompactMultiset()
        # Ids whose message an earlier run of this import has added.
        self._imported_ids = CompactMultiset()
        self._checked_ids = CompactMultiset()  # ids that `load_missed` has handled
        self._is_empty = True

    async def load(self) -> None:
        """Walk the whole queue."""
        started_ms = await self._store.now_ms()
        async for page in CompleteWalk(self._store).pages(fetch_missed=False):
            self._remember(page)
        self.loaded_at_ms = started_ms

    async def load_missed(self, ids: Iterable[bytes]) -> None:
        """Look these ids up in the index, in case `load` missed their messages while they moved.

        Each id is looked up only once, because a later lookup could find the import's own message.
        """
        unchecked = (id for id in ids if id and self._checked_ids.add(id, if_absent=True))
        unknown = [decode_text(id) for id in unchecked if _ID_PREFIX + id not in self._known]
        records = await index_records.read_records(self._store, unknown)
        live = {id for id, record in zip(unknown, records, strict=True) if record.locations}
        async for page in lookup.pages(self._store, live, with_envelopes=True):
            self._remember(page)

    def _remember(self, page: list[Entry]) -> None:
        for entry in page:
            id, content = _id_and_content(entry.envelope)
            self._is_empty = False
            self._known.add(id, if_absent=True)
            self._known.add(content, if_absent=True)
            self._unmatched_copies.add(content)

    def classify(self, data: bytes, was_imported: bool) -> Literal["", "live", "conflict"]:
        """Compare an envelope from the file with the queue.

        Returns "live" if the queue has the same message, "conflict" if it has that id with another
        payload, and "" if nothing stands in the way of the import.

        `was_imported` means that an earlier run of this import has handled this record. The file
        can have several messages with one id. Those that the earlier run has added must not block
        the rest.
        """
        if self._is_empty:
            return ""
        id, content = _id_and_content(data)
        if id not in self._known:
            return ""
        has_copy = self._unmatched_copies.remove_one(content)
        if id in self._imported_ids:
            return "live" if has_copy else ""
        if has_copy and was_imported:
            self._imported_ids.add(id)
        return "live" if content in self._known else "conflict"


def _id_and_content(data: bytes) -> tuple[bytes, bytes]:
    """The two values that identify an envelope. For an unreadable one, both are its bytes."""
    try:
        parsed = envelope.parse(data)
    except envelope.UnreadableEnvelope:
        return _ID_PREFIX + data, b"? " + data
    id = parsed.id.encode()
    return _ID_PREFIX + id, b"%d %s%s" % (len(id), id, parsed.payload)
