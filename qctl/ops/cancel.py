"""Ends messages that are not wanted any more, in any state."""

from collections.abc import Sequence

from qctl.connection.store import Store
from qctl.errors import NotFound, keeping
from qctl.format import checks
from qctl.format.entry import Entry
from qctl.models import Progress, Status
from qctl.storage import last_events, walks
from qctl.storage.filters import filter_of
from qctl.storage.removal import Removal


class Cancel(Removal):
    _event = "cancelled"

    def __init__(
        self, store: Store, ids: Sequence[str], reason: str, on_progress: Progress | None
    ) -> None:
        for id in ids:
            checks.label("id", id, checks.ID_BYTES)
        states = walks.FLOW
        super().__init__(store, states, filter_of(ids), on_progress)
        self._reason = checks.reason(reason)
        self._statuses: dict[str, Status] = {}

    async def run(self) -> dict[str, Status]:
        with keeping(self._statuses):
            await self.begin()
            await self._take_all()
            for id, (ending, _) in (await last_events.of(self._store, self._unmet)).items():
                if ending == "cancelled":
                    self._statuses[id] = Status.ALREADY
            if missing := sorted(self._unmet - self._statuses.keys()):
                raise NotFound(
                    f"{self._store.name} holds no message with id {', '.join(missing)}",
                    "It may be done already: qctl status tells.",
                )
        return self._statuses

    async def _remove(self, entries: list[Entry]) -> list[int]:
        gone = await super()._remove(entries)
        ids = (entry.message.id or "" for entry, flag in zip(entries, gone, strict=True) if flag)
        self._statuses |= dict.fromkeys(ids, Status.CANCELLED)
        return gone
