"""utopia reclaim: requeues the jobs that dead PHP workers left in processing or in reservations."""

from qctl.connection.store import Store
from qctl.errors import attach_partial
from qctl.foreign.records import RescueOptions
from qctl.foreign.rescue_counts import RescueCounts
from qctl.foreign.utopia.system import StreamingUtopiaQueue, is_reserved
from qctl.format import checks
from qctl.models import Duration, ProgressCallback
from qctl.ops import not_found
from qctl.ops.rescue import move_jobs, select_jobs


async def reclaim(
    store: Store,
    older_than: Duration,
    *,
    front: bool,
    limit: int | None,
    dry_run: bool,
    on_progress: ProgressCallback | None,
) -> RescueCounts:
    """`older_than`, `front` and `on_progress` apply to processing only, not to reservations."""
    options = RescueOptions(
        older_than=checks.relative_milliseconds("age", older_than) / 1000,
        purpose="dry run" if dry_run else "rescue",
        front=front,
    )
    await not_found.expect_ever_used(store)
    if limit is not None:
        checks.whole_number("limit", limit)
    queue = StreamingUtopiaQueue.from_store(store)
    counts = RescueCounts()
    with attach_partial(counts):
        jobs = await select_jobs(queue, options, limit, counts)
        # Reserved jobs always go to the front. They were popped after the jobs in processing, so
        # they move first: with `front`, the jobs in processing then land ahead of them.
        reserved = [job for job in jobs if is_reserved(job)]
        await move_jobs(queue, reserved, options._replace(front=True), counts)
        processing = [job for job in jobs if not is_reserved(job)]
        await move_jobs(queue, processing, options, counts, on_progress)
    return counts
