"""The ages of the jobs in processing.

PHP workers do not store when they took a job. So each rescue records when qctl first and last saw
each pid, in the hash `utopia-seen`, and a job's age counts from its first sighting.
"""

from collections.abc import Sequence

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.foreign.server import pages_of


async def read_ages(store: Store, pids: Sequence[bytes], record: bool) -> list[int]:
    """The ms since each pid was first seen, or 0. With `record`, this call is a sighting."""
    keys = [store.keys.part("utopia-seen")]
    ages: list[int] = []
    for page in pages_of(pids):
        arguments: list[Argument] = [int(record), *page]
        ages += await store.run(
            store.build_call(
                "foreign.utopia.observe", arguments, "writes" if record else "reads", keys
            )
        )
    return ages


async def forget_unseen(store: Store, pass_started_ms: int) -> None:
    """After a complete pass over processing, delete the sightings of the pids that it missed."""
    seen_key = store.keys.part("utopia-seen")
    cursor = b"0"
    while await store.run_command("EXISTS", seen_key):
        call = store.build_call(
            "foreign.utopia.forget", [cursor, pass_started_ms], "writes", [seen_key]
        )
        cursor = await store.run(call)
        if cursor == b"0":
            return
