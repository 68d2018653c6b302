"""The rescue engine: gives the stuck or failed jobs of one queue back to that queue's workers.

`rescue` finds the queue with `rescue_target.py`, and then takes two steps:

1. `select_jobs` picks jobs from the queue's `list_jobs`, by verdict, age and limit.
2. `move_jobs` passes them in chunks to the queue's `move_chunk`, which runs a Lua script.

The queue is a `SystemQueue`, whose class is in qctl/foreign/. For Celery, the path is
`move_jobs` -> `CeleryQueue.move_chunk` in foreign/celery.py -> lua/foreign/celery.lua.

`rescue_every.py` repeats a rescue. `qctl utopia reclaim` and `qctl utopia retry` call the two steps
directly, from ops/utopia/.
"""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, NotFound, OutcomeUnknown, Refused, attach_partial
from qctl.foreign.records import ForeignJob, RescueOptions
from qctl.foreign.rescue_counts import RescueCounts
from qctl.foreign.system import UNKNOWN_AGE, SystemQueue
from qctl.foreign.uptime import Uptime
from qctl.format import checks
from qctl.models import Duration, FilePath, ProgressCallback
from qctl.ops import rescue_backup, rescue_target
from qctl.ops.rescue_target import RescueTarget
from qctl.storage.backup import DurableFile
from qctl.text import format_list

MAX_AUTOMATIC_RESCUES = 3  # of one job, by `rescue --every`

_SUCCESSFUL_OUTCOMES = ("requeued", "handed", "acked", "deleted")
_GIVEN_UP = (
    f"it was rescued {MAX_AUTOMATIC_RESCUES} times, and may be what kills its worker. "
    "A rescue without --every takes it"
)


@dataclass(kw_only=True)
class RescueResult(RescueCounts):
    """The result of `qctl rescue`: the counts, and the queue that they belong to."""

    system: str
    prefix: str
    queue: str
    group: str | None
    title: str
    risk: str
    older_than_seconds: float
    handed: int = 0
    acked: int = 0
    deleted: int = 0
    scheduled: int = 0
    ids: list[str] = field(default_factory=list)  # of the rescued jobs, oldest first
    obstacles: dict[str, int] = field(default_factory=dict)  # `skipped`, split by reason

    def count(self, job_id: str, outcome: str) -> None:
        super().count(job_id, outcome)
        if outcome in _SUCCESSFUL_OUTCOMES:
            self.ids.append(job_id)

    def count_skipped(self, obstacle: str) -> None:
        super().count_skipped(obstacle)
        self.obstacles[obstacle] = self.obstacles.get(obstacle, 0) + 1


class RescueRequest:
    """The checked arguments of a rescue. `Client.rescue` describes them."""

    def __init__(
        self,
        target: RescueTarget,
        *,
        older_than: Duration | None,
        limit: int | None,
        to: str | None,
        ack_gone: bool,
        drop_consumers: bool,
        backup: FilePath | None = None,
        ids: Iterable[str] | None = None,
        failed: bool = False,
        dry_run: bool = False,
    ) -> None:
        checks.flags(
            failed=failed, ack_gone=ack_gone, drop_consumers=drop_consumers, dry_run=dry_run
        )
        optional_names = [name for name in (target.prefix, target.group, to) if name is not None]
        checks.strings("name", [target.system, target.queue, *optional_names])
        id_set = frozenset(checks.strings("ids", ids))
        self._age = checks.age_in_seconds(older_than)
        if to == "" or "" in id_set or (ids is not None and not id_set):
            raise InvalidInput("the consumer, an id or the ids are empty", "Is a variable unset?")
        self.target = target
        self.limit = math.inf if limit is None else checks.whole_number("limit", limit)
        self.backup_path = None if backup is None else checks.path("backup", backup)
        self._options = RescueOptions(
            failed=bool(failed),
            ids=id_set,
            purpose="dry run" if dry_run else "rescue",
            to=to,
            ack_gone=bool(ack_gone),
            drop_consumers=bool(drop_consumers),
        )

    def options_for(self, queue: SystemQueue) -> RescueOptions:
        default_age = 0 if self._options.failed else queue.default_older_than
        return self._options._replace(older_than=default_age if self._age is None else self._age)


@dataclass
class RescuePlan:
    """The jobs that a rescue has selected. `result` has the counts of the jobs that stay."""

    queue: SystemQueue
    options: RescueOptions
    jobs: list[ForeignJob]
    result: RescueResult

    def predict(self) -> RescueResult:
        """A copy of `result`, as it will be if no job changes before it is moved."""
        prediction = copy.deepcopy(self.result)
        for job in self.jobs:
            prediction.count(job.id, job.expected_outcome)
        prediction.remaining -= len(self.jobs)
        return prediction

    def ask(self, confirm: Callable[[RescueResult], bool] | None) -> None:
        if confirm and not confirm(self.predict()):
            raise InvalidInput("not confirmed, so nothing was changed")

    async def carry_out(
        self, backup: DurableFile | None = None, on_progress: ProgressCallback | None = None
    ) -> RescueResult:
        with attach_partial(self.result):
            await move_jobs(self.queue, self.jobs, self.options, self.result, on_progress, backup)
        if self.queue.requeues_at_front(self.options):
            self.result.ids.reverse()  # the jobs were moved newest first
        return self.result


async def rescue(
    transport: Transport,
    request: RescueRequest,
    confirm: Callable[[RescueResult], bool] | None,
    on_progress: ProgressCallback | None,
) -> RescueResult:
    checks.callbacks(confirm=confirm, on_progress=on_progress)
    scanned = await rescue_target.scan_system(transport, request.target, on_progress)
    try:
        queue = await rescue_target.load_queue(transport, request.target, scanned)
    except NotFound as error:
        error.hint = await rescue_target.suggest_elsewhere(transport, request.target) or error.hint
        raise
    plan = await plan_rescue(queue, request.options_for(queue), request.limit)
    if plan.options.purpose == "dry run":
        return plan.predict()
    if plan.jobs:
        plan.ask(confirm)
    await queue.server.require_clock()  # the confirmation may have taken a long time
    async with rescue_backup.create(queue, request.backup_path) as backup:
        if plan.jobs and queue.rescue_window_seconds and not plan.options.failed:
            await Uptime().wait_for_workers(queue)
        return await plan.carry_out(backup, on_progress)


async def plan_rescue(queue: SystemQueue, options: RescueOptions, limit: float) -> RescuePlan:
    queue.validate_options(options)
    if queue.unsupported_reason:
        raise Refused(
            f"{queue.title} is not rescued: {queue.unsupported_reason}", "Nothing was changed."
        )
    result = RescueResult(
        system=queue.system_name,
        prefix=queue.prefix,
        queue=queue.queue_name,
        group=queue.group,
        title=queue.title,
        risk=await queue.describe_risk(options),
        older_than_seconds=options.older_than,
    )
    return RescuePlan(queue, options, await select_jobs(queue, options, limit, result), result)


async def select_jobs(
    queue: SystemQueue, options: RescueOptions, limit: float | None, counts: RescueCounts
) -> list[ForeignJob]:
    """Return the oldest jobs that can be rescued, up to `limit`.

    Every job that can be rescued is added to `counts.remaining`, until `move_jobs` subtracts it.
    Every other job is counted by the reason why it stays.
    """
    selected: list[ForeignJob] = []
    unknown_ids = set(options.ids)

    def has_room() -> bool:
        return limit is None or len(selected) < limit

    async for page in queue.list_jobs(options):
        jobs = await queue.check_candidates(page, options) if has_room() else page
        for job in jobs:
            verdict = queue.judge(job, options)
            if verdict == "done":
                continue
            unknown_ids.discard(job.id)
            if verdict in ("live", "too_young", "scheduled"):
                counts.count(job.id, verdict)
                counts.record_wait(queue.ms_until_rescuable(job, options))
            elif verdict == "doubtful" or job.obstacle:
                counts.count_skipped(job.obstacle or UNKNOWN_AGE)
            elif job.id in options.given_up_ids:
                counts.count_skipped(_GIVEN_UP)
            else:
                counts.remaining += 1
                if has_room():
                    selected.append(job)
    counts.unknown_ids = sorted(unknown_ids)
    return selected


async def move_jobs(
    queue: SystemQueue,
    jobs: Sequence[ForeignJob],
    options: RescueOptions,
    counts: RescueCounts,
    on_progress: ProgressCallback | None = None,
    backup: DurableFile | None = None,
) -> None:
    """Move the `jobs` that `select_jobs` returned, in chunks, and count their outcomes."""
    if queue.requeues_at_front(options):
        jobs = jobs[::-1]  # each job lands ahead of the job that was moved before it
    handled = 0
    for chunk in queue.split_into_chunks(jobs):
        if backup:
            await rescue_backup.save(queue, chunk, backup)
        try:
            await queue.move_chunk(chunk, options, counts)
        except OutcomeUnknown as error:
            error.hint += (
                f" These jobs may have been moved: {format_list([job.id for job in chunk])}."
            )
            raise
        counts.remaining -= len(chunk)
        handled += len(chunk)
        if on_progress:
            on_progress(handled, len(jobs))
