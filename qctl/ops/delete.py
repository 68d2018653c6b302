"""Deletes a queue, with all its keys."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from qctl.connection.store import Store
from qctl.errors import InvalidInput, keeping
from qctl.models import Progress
from qctl.ops import outbox
from qctl.ops.filters import EVERYTHING
from qctl.ops.purge import Purge


@dataclass(frozen=True, slots=True)
class Deleted:
    """A queue stays while messages are `remaining`: those came in after its backup had begun."""

    deleted: bool
    purged: int
    remaining: int


async def delete(
    store: Store,
    more_keys: Sequence[bytes],
    backup: str | None,
    dry_run: bool,
    confirm: Callable[[int], bool] | None,
    on_progress: Progress | None,
) -> Deleted:
    purge = Purge(store, None, EVERYTHING, False, on_progress)
    await purge.begin(is_dry=dry_run or backup is None)
    count = (await purge.preview()).purged
    if dry_run:
        return Deleted(True, count, 0)
    if confirm and not confirm(count):
        raise InvalidInput("not confirmed, so nothing was deleted")
    purged = 0
    try:
        await outbox.relay(store)
        purged = 0 if backup is None else (await purge.run(backup)).purged
        held, is_gone = await store.run(
            store.call("delete", [int(not backup)], "writes", more_keys)
        )
    except BaseException as error:
        purged = getattr(getattr(error, "partial", None), "purged", purged)
        with keeping(Deleted(False, purged, max(0, count - purged))):
            raise
    return Deleted(True, purged + held, 0) if is_gone else Deleted(False, purged, held)
