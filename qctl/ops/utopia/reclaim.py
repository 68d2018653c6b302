"""utopia reclaim: requeues the jobs that dead PHP workers left in processing or in reservations."""

from qctl.connection.store import Store
from qctl.errors import keeping
from qctl.foreign.rescue_counts import Rescued
from qctl.foreign.system import Choice
from qctl.foreign.utopia.system import StreamingUtopiaQueue, is_reserved
from qctl.format import checks
from qctl.models import Duration, Progress
from qctl.ops import not_found
from qctl.ops.rescue import move_jobs, select_jobs


async def reclaim(
    store: Store,
    older_than: Duration,
    *,
    front: bool,
    limit: int | None,
    dry_run: bool,
    on_progress: Progress | None,
) -> Rescued:
    """`older_than`, `front` and `on_progress` apply to processing only, not to reservations."""
    options = Choice(
        older_than=checks.offset("age", older_than) / 1000,
        purpose="dry run" if dry_run else "rescue",
        front=front,
    )
    await not_found.expect_used(store)
    if limit is not None:
        checks.whole("limit", limit)
    queue = StreamingUtopiaQueue.from_store(store)
    counts = Rescued()
    with keeping(counts):
        jobs = await select_jobs(queue, options, limit, counts)
        # Reserved jobs always go to the front. They were popped after the jobs in processing, so
        # they move first: with `front`, the jobs in processing then land ahead of them.
        reserved = [job for job in jobs if is_reserved(job)]
        await move_jobs(queue, reserved, options._replace(front=True), counts)
        processing = [job for job in jobs if not is_reserved(job)]
        await move_jobs(queue, processing, options, counts, on_progress)
    return counts
