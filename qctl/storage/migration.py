"""Completes the index of a queue that has had an older format. lua/lib/index/migration.lua does that."""

from qctl.connection.store import Store


async def migrate(store: Store) -> None:
    """It goes as far as the user's rights allow. Any step may be the last."""
    while await store.write("migrate"):
        pass
