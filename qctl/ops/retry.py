"""Moves failed or quarantined messages back to pending."""

import math
from collections.abc import Callable

from qctl.connection.store import Store
from qctl.errors import InvalidInput, QctlError
from qctl.format import checks
from qctl.models import Retried, State
from qctl.ops import listing
from qctl.ops.summary import summary


def retry(
    store: Store,
    state: State,
    wanted: listing.Filter,
    limit: int | None = None,
    force: bool = False,
    dry_run: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Retried:
    if state not in listing.STREAMS:
        raise InvalidInput("only failed and quarantined messages can be retried")
    most = math.inf if limit is None else checks.positive("limit", limit)
    total = getattr(summary(store), state)
    unseen = {*wanted.ids, *wanted.entries}
    retried = skipped = 0
    try:
        for page in listing.pages(store, state, wanted):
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
                moved = (
                    [1] * len(chosen)
                    if dry_run
                    else store.write("retry", listing.STREAMS[state], *chosen)
                )
                retried += sum(moved)
                del chosen[: len(moved)]
            on_progress(retried, total)
            if retried >= most and not unseen:
                break
        remaining = total - retried if dry_run else getattr(summary(store), state)
    except QctlError as error:
        error.partial = Retried(retried, max(0, total - retried), skipped)
        raise
    return Retried(retried, max(0, remaining), skipped, tuple(sorted(unseen)))
