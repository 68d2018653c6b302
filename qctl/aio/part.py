"""What the parts of `Queue` share."""

from qctl.connection.store import Store


class Part:
    def __init__(self, store: Store) -> None:
        self._store = store

    @property
    def name(self) -> str:
        return self._store.name

    async def _expect(self) -> None:
        from qctl.monitor import absence

        await absence.expect(self._store.transport, self.name)

    async def _expect_used(self) -> None:
        from qctl.monitor import absence

        await absence.expect_used(self._store)
