"""Reads an overview of each queue of a namespace: the queue's figures and its findings."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from qctl.connection.scan import ShardsDown
from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, QctlError, Refused, Unavailable
from qctl.foreign.records import KeySample
from qctl.foreign.utopia.state import UtopiaCounts
from qctl.health import read_queue, server_rules
from qctl.health.finding import LEVELS, Finding
from qctl.health.levels import EffectiveThresholds
from qctl.health.read_server import ServerReader
from qctl.health.snapshot import QueueSnapshot
from qctl.health.typos import TypoFinder
from qctl.health.verdict import judge
from qctl.input import thresholds
from qctl.input.thresholds import Threshold, Thresholds
from qctl.ops import discover, not_found
from qctl.ops.discover import DiscoveredQueues
from qctl.storage.activity import Activity
from qctl.storage.summary import CONSUMER_ACTIVE_SECONDS, Summary, read_summary

_RECHECK_DELAY_SECONDS = 0.3  # from the start of the first read. See `needs_recheck`


@dataclass(frozen=True)
class QueueHealth:
    """A queue's snapshot, with the findings that the rules derive from it.

    `threshold_overrides` come from the flags of `check`, and win over the stored thresholds.
    """

    snapshot: QueueSnapshot = field(repr=False)
    threshold_overrides: Thresholds = field(default_factory=dict, repr=False)

    @cached_property
    def explicit_thresholds(self) -> Thresholds:
        """The stored thresholds and the overrides, by figure. Defaults are not included."""
        stored = {}
        if native := self.snapshot.native:
            for parameter, text in native.activity.thresholds.items():
                with suppress(InvalidInput):  # the "threshold" finding reports an unreadable one
                    stored[thresholds.METRIC_BY_PARAMETER[parameter]] = thresholds.parse(
                        parameter, text
                    )
        return {**stored, **self.threshold_overrides}

    def threshold(self, figure: str) -> Threshold:
        """Return the threshold that applies to the figure: an explicit one, or the default."""
        return EffectiveThresholds(self.explicit_thresholds).get(figure)

    @cached_property
    def findings(self) -> list[Finding]:
        """The findings of the queue and of its server, the worst first."""
        return judge(self.snapshot, self.explicit_thresholds)

    @cached_property
    def queue_findings(self) -> list[Finding]:
        """The findings of the queue alone, the worst first."""
        return [finding for finding in self.findings if finding not in self.server_findings]

    @cached_property
    def server_findings(self) -> list[Finding]:
        servers = self.snapshot.servers
        return [finding for server in servers for finding in server_rules.judge(server)]

    @property
    def has_problem(self) -> bool:
        """Whether the queue has a problem of its own. Its server's problems do not count."""
        return any(finding.is_problem for finding in self.queue_findings)

    @property
    def error(self) -> QctlError | None:
        return self.snapshot.error

    @property
    def totals(self) -> dict[str, float | None]:
        """The figures that thresholds apply to. Empty if the queue cannot be read."""
        return self.snapshot.totals


class Overview(QueueHealth):
    """The figures and findings of one qctl queue.

    If the queue cannot be read, `error` is set, and `summary` and `activity` are None.
    """

    def __repr__(self) -> str:
        return f"Overview(name={self.name!r}, summary={self.summary}, findings={self.findings})"

    @property
    def name(self) -> str:
        return self.snapshot.queue

    @property
    def exists(self) -> bool:
        return self.snapshot.exists

    @property
    def summary(self) -> Summary | None:
        return self.snapshot.native.summary if self.snapshot.native else None

    @property
    def activity(self) -> Activity | None:
        return self.snapshot.native.activity if self.snapshot.native else None

    @property
    def utopia(self) -> UtopiaCounts | None:
        return self.snapshot.utopia

    @property
    def unserved(self) -> bool:
        """Whether messages could run, but there is no sign of any consumer."""
        return self.snapshot.unserved_seconds is not None

    @property
    def clears_in_seconds(self) -> float | None:
        """The time until the backlog is cleared. None if it is not shrinking, or there is none."""
        if not self.activity or self.unserved or self.snapshot.is_paused:
            return None
        summary = self.summary
        if summary and summary.blocked_keys:
            able_to_run = summary.pending - summary.behind + summary.claimed + summary.delayed
            if not able_to_run:
                return None  # every pending message waits behind a dead letter
        return self.activity.clears_in_seconds

    @property
    def urgency(self) -> tuple[int, bool]:
        """A sort key that puts the queue with the worst finding first.

        Within a level, "unserved" sorts last, since every fresh backlog has that note. Queues
        with no finding follow, the busy ones before the idle ones.
        """
        if self.queue_findings:
            return min((each.rank, each.topic == "unserved") for each in self.queue_findings)
        is_busy = self.summary and (self.summary.pending or self.summary.claimed)
        return LEVELS.index("ok"), not is_busy


class NamespaceOverview(NamedTuple):
    """If `down` is set, `overviews` lacks the queues of the shards that are down."""

    overviews: list[Overview]
    down: ShardsDown | None


async def read_overviews(
    transport: Transport, servers: ServerReader, names: Sequence[str] = (), match: str | None = None
) -> NamespaceOverview:
    """Read the named queues. With no names, read all queues of the namespace that fit `match`."""
    if names:
        unique_names = list(dict.fromkeys(names))
        return await read_named(transport, servers, DiscoveredQueues(unique_names))
    discovered = await discover.find_queues(transport, with_workers=True)
    return await read_existing(transport, servers, discover.filter_by_glob(discovered, match))


async def read_existing(
    transport: Transport, servers: ServerReader, queues: DiscoveredQueues
) -> NamespaceOverview:
    """Like `read_named`, but omit queues that do not exist, such as those deleted since a scan."""
    overviews, down = await read_named(transport, servers, queues)
    return NamespaceOverview([overview for overview in overviews if overview.exists], down)


async def read_named(
    transport: Transport, servers: ServerReader, queues: DiscoveredQueues
) -> NamespaceOverview:
    """Read one overview for each name in `queues`, in order, whether or not the queue exists."""
    started = time.monotonic()
    snapshots = await _read_snapshots(transport, servers, queues)

    to_recheck = [name for name, snapshot in snapshots.items() if needs_recheck(snapshot)]
    if to_recheck:
        await sleep_until_recheck(transport, started)
        later = await _read_snapshots(transport, servers, queues._replace(names=to_recheck))
        for name in to_recheck:
            snapshots[name] = merge_recheck(snapshots[name], later[name])

    typo_finder = TypoFinder(transport, queues.names_with_workers)
    for name, snapshot in snapshots.items():
        if snapshot.native and snapshot.unserved_seconds is not None:
            similar = await typo_finder.find_similar_queue(snapshot.native.summary)
            snapshots[name] = replace(snapshot, similar_queue=similar)
    return NamespaceOverview(
        [Overview(snapshot) for snapshot in snapshots.values()], queues.shard_error
    )


def needs_recheck(snapshot: QueueSnapshot) -> bool:
    """Whether an old backlog seems unserved, and has to be read again to confirm that.

    A consumer that pops the pending list directly leaves no trace, except that the backlog shrinks.
    """
    may_be_old = (
        snapshot.pending_seconds is None or snapshot.pending_seconds > CONSUMER_ACTIVE_SECONDS
    )
    return snapshot.unserved_seconds is not None and snapshot.has_backlog and may_be_old


async def sleep_until_recheck(transport: Transport, first_read_started: float) -> None:
    """Wait until the second read is due. `first_read_started` is from `time.monotonic`."""
    await transport.sleep(max(0, first_read_started + _RECHECK_DELAY_SECONDS - time.monotonic()))


def merge_recheck(first: QueueSnapshot, second: QueueSnapshot) -> QueueSnapshot:
    """Return the second snapshot, marked as served if a message was taken since the first."""
    was_message_taken = (
        _has_decreased(first.pending, second.pending)
        or _has_decreased(first.pending_seconds, second.pending_seconds)
        or _php_successes(second) > _php_successes(first)
    )
    return replace(second, unserved_seconds=None) if was_message_taken else second


def _has_decreased(before: float | None, after: float | None) -> bool:
    if not before or after is None:
        return False
    return after < before


def _php_successes(snapshot: QueueSnapshot) -> int:
    return snapshot.utopia.succeeded if snapshot.utopia else 0


async def _read_snapshots(
    transport: Transport, servers: ServerReader, queues: DiscoveredQueues
) -> dict[str, QueueSnapshot]:
    """Read each queue once. A queue that cannot be read gets a snapshot with an `error`.

    An outage is raised, unless this is a cluster whose other shards may still have results. From
    then on reads give up quickly, so that a dead shard does not delay the other queues.
    """
    snapshots = {}
    is_any_shard_down = queues.shard_error is not None
    for name in queues.names:
        php_job_keys = (
            None
            if queues.utopia_job_keys is None
            else queues.utopia_job_keys.get(name, KeySample())
        )
        try:
            store = Store(transport.fail_fast() if is_any_shard_down else transport, name)
            counts = await read_summary(store, thorough=True)
            php = await not_found.read_utopia_counts(store, counts, php_job_keys)
            snapshot = await read_queue.read_snapshot(store, counts, php)
            snapshots[name] = replace(snapshot, servers=(await servers.read_for_queue(store),))
        except (Refused, InvalidInput, Unavailable) as error:
            if isinstance(error, Unavailable):
                is_one_of_many = queues.shard_error or len(queues.names) > 1
                if not (transport.is_known_cluster and is_one_of_many):
                    raise
                is_any_shard_down = True
            snapshots[name] = QueueSnapshot(queue=name, title=name, error=error)
    return snapshots
