"""utopia retry: requeues the jobs in the failed list or the dead list of PHP workers."""

from collections.abc import Sequence

from qctl.connection.store import Store
from qctl.errors import InvalidInput, attach_partial
from qctl.foreign.records import RescueOptions
from qctl.foreign.rescue_counts import RescueCounts
from qctl.foreign.utopia.system import StreamingUtopiaQueue
from qctl.format import checks
from qctl.models import ProgressCallback
from qctl.ops import not_found
from qctl.ops.rescue import move_jobs, select_jobs


async def retry(
    store: Store,
    list_name: str,
    pids: Sequence[str],
    *,
    front: bool,
    limit: int | None,
    dry_run: bool,
    on_progress: ProgressCallback | None,
) -> RescueCounts:
    """If `pids` is empty, the whole list is retried."""
    await not_found.expect_ever_used(store)
    if list_name not in ("failed", "dead"):
        raise InvalidInput(
            f"'{list_name}' cannot be retried", "Use --state failed or --state dead."
        )
    if limit is not None:
        checks.whole_number("limit", limit)
    options = RescueOptions(
        failed=True,
        failed_lists=(list_name,),
        ids=frozenset(pids),
        purpose="dry run" if dry_run else "rescue",
        front=front,
    )
    queue = StreamingUtopiaQueue.from_store(store)
    counts = RescueCounts()
    with attach_partial(counts):
        jobs = await select_jobs(queue, options, limit, counts)
        await move_jobs(queue, jobs, options, counts, on_progress)
    return counts
