"""Cancels messages by id, in any state."""

from collections.abc import Sequence
from itertools import compress

from qctl.connection.store import Store
from qctl.errors import NotFound, attach_partial
from qctl.format import checks
from qctl.format.entry import Entry
from qctl.models import ProgressCallback, Status
from qctl.storage import last_events, walks
from qctl.storage.filters import Filter
from qctl.storage.removal import Removal


async def cancel(
    store: Store, ids: Sequence[str], *, reason: str, on_progress: ProgressCallback | None
) -> dict[str, Status]:
    checks.callbacks(on_progress=on_progress)
    checks.strings("ids", ids)
    if not ids:  # a filter without ids would select every message
        return {}
    for id in ids:
        checks.identifier("id", id, checks.MAX_ID_BYTES)
    return await _CancelRemoval(store, ids, reason, on_progress).run()


class _CancelRemoval(Removal):
    _event = "cancelled"

    def __init__(
        self, store: Store, ids: Sequence[str], reason: str, on_progress: ProgressCallback | None
    ) -> None:
        super().__init__(store, walks.STATES_IN_FLOW_ORDER, Filter(ids=frozenset(ids)), on_progress)
        self._reason = checks.encode_reason(reason)
        self._status_by_id: dict[str, Status] = {}

    async def run(self) -> dict[str, Status]:
        with attach_partial(self._status_by_id):
            await self.begin()
            await self._remove_all()
            # An id that has no message is not an error if an earlier call cancelled that message.
            final_events = await last_events.read_last_events(self._store, self._unremoved_ids)
            for id, (event, _) in final_events.items():
                if event == "cancelled":
                    self._status_by_id[id] = Status.ALREADY
            if missing := sorted(self._unremoved_ids - self._status_by_id.keys()):
                raise NotFound(
                    f"{self._store.name} has no message with id {', '.join(missing)}",
                    "The message may be done already. Check with qctl status.",
                )
        return self._status_by_id

    async def _remove_chunk(self, entries: list[Entry]) -> list[int]:
        was_removed = await super()._remove_chunk(entries)
        for entry in compress(entries, was_removed):
            self._status_by_id[entry.message.id or ""] = Status.CANCELLED
        return was_removed
