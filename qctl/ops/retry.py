"""Moves failed, quarantined or delayed messages to pending."""

import math
from dataclasses import dataclass

from qctl.connection.store import Store
from qctl.errors import InvalidInput, keeping
from qctl.format import checks
from qctl.format.entry import STREAMS
from qctl.models import Progress, State
from qctl.storage import lookup
from qctl.storage.filters import Filter
from qctl.storage.process_names import operator
from qctl.storage.summary import summary


@dataclass(frozen=True, slots=True)
class Retried:
    """The outcome of a retry.

    `remaining` are all that are left in that state, `skipped` the unreadable ones that were
    passed over, and `missing` the ids or entries that were asked for and not found.
    """

    retried: int = 0
    remaining: int = 0
    skipped: int = 0
    missing: tuple[str, ...] = ()


async def retry(
    store: Store,
    state: State,
    wanted: Filter,
    limit: int | None = None,
    force: bool = False,
    dry_run: bool = False,
    on_progress: Progress | None = None,
) -> Retried:
    if state not in (*STREAMS, State.DELAYED):
        raise InvalidInput("only failed, quarantined and delayed messages can be retried")
    command = operator(), STREAMS.get(state, state.value)
    most = math.inf if limit is None else checks.whole("limit", limit)
    total = getattr(await summary(store), state)
    unseen = {*wanted.ids, *wanted.entries}
    retried = skipped = 0
    try:
        async for page in lookup.in_state(store, state, wanted, alone=bool(wanted.reason)):
            chosen: list[bytes] = []
            for entry in page:
                unseen -= {entry.message.id, entry.message.entry}
                if retried + len(chosen) >= most:
                    continue
                if entry.readable or (force and entry.size):
                    chosen.append(entry.handle)
                else:
                    skipped += 1
            while chosen:
                batch = chosen[: lookup.SHORT_BATCH]
                moved = (
                    [1] * len(batch) if dry_run else await store.write("retry", *command, *batch)
                )
                retried += sum(moved)
                del chosen[: len(moved)]
            if on_progress:
                on_progress(retried, total)
            if retried >= most and not unseen:
                break
        remaining = total - retried if dry_run else getattr(await summary(store), state)
    except BaseException:
        with keeping(Retried(retried, max(0, total - retried), skipped)):
            raise
    return Retried(retried, max(0, remaining), skipped, tuple(sorted(unseen)))
