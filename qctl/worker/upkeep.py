"""A worker's two background loops: renewing its own leases, and reclaiming those of the dead."""

import time
from contextlib import suppress

from qctl.connection import blocking
from qctl.connection.store import text
from qctl.models import Status
from qctl.ops import reclaim, settle
from qctl.worker.shift import LONGEST_RECONNECT, GaveUp, Shift

# After an outage every lease may look expired. This gives living workers time to renew.
_TRUCE = 3 * LONGEST_RECONNECT


def heartbeat(shift: Shift) -> None:
    beat = shift.rules.beat
    store = shift.with_timeouts(shift.store, max(beat, 1.0))  # a dead link must not cost the lease

    def renew() -> None:
        jobs = list(shift.held.values())
        statuses = blocking.run(settle.renew(store, [job._receipt for job in jobs]))
        for job, status in zip(jobs, statuses, strict=True):
            if status is Status.LOST:
                job._cancellation = "lost"
                shift.nudges.put(None)

    started = time.monotonic()
    with suppress(GaveUp):
        while not shift.over.wait(started + beat - time.monotonic()):
            started = time.monotonic()
            shift.persist(renew, shift.over)


def sweep(shift: Shift) -> None:
    """Each sweep takes only what had expired by the one before.

    So one that Redis runs late, after a freeze or a restart, cannot take a lease that expired
    only because nobody could renew it.
    """
    interval = min(1.0, shift.rules.lease / 3)
    cutoff = tries = 0

    def once() -> reclaim.Sweep:
        nonlocal tries
        tries += 1
        # With no sweep before it, only a first try may judge by the present time.
        return blocking.run(reclaim.sweep(shift.store, 500, cutoff or int(tries > 1)))

    with suppress(GaveUp):
        while not shift.stopping.is_set():
            started, tries = time.monotonic(), 0
            done = shift.persist(once, shift.stopping)
            was_held_up = tries > 1 or time.monotonic() - started > max(interval, 0.25)
            if done.requeued:
                shift.log("reclaimed", count=len(done.requeued))
            if done.repaired:
                shift.log("repaired", count=done.repaired)
            for id in done.quarantined:
                shift.log("quarantined", id=text(id), reason="out of attempts, or broken")
            cutoff = done.cutoff if done.remaining else done.now
            if was_held_up or not done.remaining:
                shift.stopping.wait(_TRUCE if was_held_up else interval)
