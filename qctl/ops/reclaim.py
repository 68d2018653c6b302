"""Takes back claims whose owners are gone: one batch (reclaim) or all of them (drain)."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qctl.connection.store import Store, text
from qctl.errors import InvalidInput, QctlError
from qctl.format import checks
from qctl.models import Reclaimed, State
from qctl.ops import listing
from qctl.ops.config import config
from qctl.ops.summary import summary

DEFAULT_BATCH = 500


class Sweep(NamedTuple):
    """One run of lua/reclaim.lua, which says what each field means."""

    cutoff: int
    now: int
    requeued: list[bytes]
    quarantined: list[bytes]
    remaining: int
    unleased: int
    repaired: int


def sweep(
    store: Store,
    limit: int,
    cutoff: int = 0,
    older_than: float | None = None,
    mode: str = "any",
    receipts: Sequence[bytes] = (),
) -> Sweep:
    age = -1 if older_than is None else checks.milliseconds("age", older_than)
    return Sweep(*store.write("reclaim", limit, cutoff, age, mode, *receipts))


def reclaim(
    store: Store,
    limit: int = DEFAULT_BATCH,
    older_than: float | None = None,
    owner: str | None = None,
    force: bool = False,
    dry_run: bool = False,
) -> Reclaimed:
    if checks.positive("limit", limit) > checks.BATCH_COUNT:
        raise InvalidInput("one reclaim takes at most 1,000 claims", "qctl drain repeats it.")
    if force and owner is None:
        raise InvalidInput("--force needs --owner", "Name the host that is known to be dead.")
    if dry_run:
        return _preview(store, limit, older_than, owner, force, with_ids=True)
    if owner is None:
        done = sweep(store, limit, older_than=older_than)
        remaining = done.remaining
    else:
        receipts, found = [], 0
        for found, entry in enumerate(_qualifying(store, older_than, owner, force), 1):
            if found <= limit:
                receipts.append(entry.handle)
        mode = "forced" if force else "chosen"
        done = sweep(store, limit, 0, older_than, mode, list(dict.fromkeys(receipts)))
        remaining = max(0, found - len(done.requeued) - len(done.quarantined))
    ids = tuple(map(text, done.requeued))
    return Reclaimed(len(ids), len(done.quarantined), remaining, done.unleased, ids, done.repaired)


class Drain:
    """Reclaims, a batch a step, what had expired at its first step."""

    def __init__(
        self,
        store: Store,
        batch: int = DEFAULT_BATCH,
        limit: int | None = None,
        older_than: float | None = None,
        dry_run: bool = False,
    ) -> None:
        self.store = store
        self.result = Reclaimed()
        self.error: QctlError | None = None
        self.done = False
        self._batch = checks.positive("batch", batch, checks.BATCH_COUNT)
        self._left = math.inf if limit is None else checks.positive("limit", limit)
        self._older_than = older_than
        self._dry_run = dry_run
        self._cutoff = 0

    def step(self) -> None:
        if self._dry_run:
            self.result, self.done = _preview(self.store, self._left, self._older_than), True
            return
        done = sweep(self.store, int(min(self._batch, self._left)), self._cutoff, self._older_than)
        self._cutoff = done.cutoff
        self._left -= len(done.requeued) + len(done.quarantined)
        self.result = Reclaimed(
            self.result.reclaimed + len(done.requeued),
            self.result.quarantined + len(done.quarantined),
            done.remaining,
            done.unleased,
            repaired=self.result.repaired + done.repaired,
        )
        self.done = self._left <= 0 or not done.remaining


def in_turns(drains: Sequence[Drain], max_time: float) -> Iterator[Drain]:
    """Step each drain in turn, at least once, and yield it after each step.

    An error ends only its own drain, and is kept there.
    """
    give_up = time.monotonic() + checks.milliseconds("max-time", max_time) / 1000
    while drains:
        for drain in drains:
            try:
                drain.step()
            except QctlError as error:
                error.partial, drain.error, drain.done = drain.result, error, True
            yield drain
        drains = [drain for drain in drains if not drain.done and time.monotonic() < give_up]


def _qualifying(
    store: Store, older_than: float | None, owner: str | None, force: bool
) -> Iterator[listing.Entry]:
    """The claims that a reclaim would take, in its order."""
    searches = [(State.CLAIMED if force else State.EXPIRED, listing.Filter(owner=owner))]
    if older_than is not None and not force:
        searches.append((State.UNLEASED, listing.Filter(owner=owner, until=older_than)))
    for state, wanted in searches:
        for page in listing.pages(store, state, wanted):
            yield from page


def _preview(
    store: Store,
    limit: float,
    older_than: float | None,
    owner: str | None = None,
    force: bool = False,
    with_ids: bool = False,
) -> Reclaimed:
    max_attempts, unleased = config(store).max_attempts, summary(store).unleased
    ids: list[str] = []
    requeued = quarantined = remaining = 0
    for entry in _qualifying(store, older_than, owner, force):
        if requeued + quarantined >= limit:
            remaining += 1
            continue
        unleased -= entry.message.lease_until is None
        if entry.message.attempt >= max_attempts or not entry.size:
            quarantined += 1
        else:
            requeued += 1
            ids += [entry.message.id or ""] if with_ids else []
    return Reclaimed(requeued, quarantined, remaining, max(0, unleased), tuple(ids))
