"""Completes the index of a queue from an older format. See lua/lib/index/migration.lua."""

from qctl.connection.store import Store


async def migrate(store: Store) -> None:
    """Run migration steps until none is left that the user's permissions allow.

    It is safe to interrupt this after any step.
    """
    has_more = True
    while has_more:
        has_more = await store.write("migrate")
