"""Reads the sorted sets that all queues of a Sidekiq namespace share.

Only a job's JSON says which queue the job belongs to, so every count needs the jobs themselves.
"""

from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from qctl.foreign.server import ForeignServer, digest_of, pairs_to_dict
from qctl.foreign.sidekiq import job_format
from qctl.foreign.sidekiq.job_format import Handle, namespaced

DELAYED_SETS = ("schedule", "retry")
# GitLab's fetcher moves a job to `interrupted` once the job has lost its worker three times.
FAILED_SETS = ("dead", "interrupted")

_MAX_DELAYED_READ = 10_000  # from each set, earliest first
_JOBS_PER_READ = 500


@dataclass
class SetCounts:
    """The figures of each queue, by its name."""

    failed: Counter[str] = field(default_factory=Counter)
    delayed: Counter[str] = field(default_factory=Counter)
    has_all_delayed: bool = True  # False if a set was too large to read
    first_due_ms: dict[str, float] = field(default_factory=dict)


async def read_set(
    server: ForeignServer, prefix: str, name: str
) -> AsyncIterator[tuple[Handle, float]]:
    """Yield each job of a set once, with its time in ms."""
    key = namespaced(prefix, name)
    seen = set()
    async for page in server.scan_key("ZSCAN", key, _JOBS_PER_READ):
        for job, score in pairs_to_dict(page).items():
            if (digest := digest_of(job)) not in seen:
                seen.add(digest)
                yield Handle("set", key, job), 1000 * float(score)


async def count_jobs(server: ForeignServer, prefix: str) -> SetCounts:
    counts = SetCounts()
    for name in FAILED_SETS:
        async for handle, _ in read_set(server, prefix, name):
            counts.failed[job_format.queue_name_of(handle.job)] += 1
    for name in DELAYED_SETS:
        key = namespaced(prefix, name)
        size = await server.ask("ZCARD", key)
        counts.has_all_delayed &= size <= _MAX_DELAYED_READ
        for start in range(0, min(size, _MAX_DELAYED_READ), _JOBS_PER_READ):
            page = await server.ask("ZRANGE", key, start, start + _JOBS_PER_READ - 1, "WITHSCORES")
            for job, score in pairs_to_dict(page).items():
                queue, due_ms = job_format.queue_name_of(job), 1000 * float(score)
                counts.delayed[queue] += 1
                if due_ms < counts.first_due_ms.get(queue, server.now_ms):
                    counts.first_due_ms[queue] = due_ms
    return counts
