"""One view of each queue of a namespace: its figures, and the verdict on them."""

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
from qctl.foreign.system import Sample
from qctl.foreign.utopia.state import Stock
from qctl.health import read_queue, server_rules
from qctl.health.finding import LEVELS, Finding
from qctl.health.levels import Levels
from qctl.health.read_server import Servers
from qctl.health.snapshot import Snapshot
from qctl.health.typos import Typos
from qctl.health.verdict import judge
from qctl.input import thresholds
from qctl.input.thresholds import Threshold, Thresholds
from qctl.ops import discover, not_found
from qctl.ops.discover import Found
from qctl.storage.activity import Activity
from qctl.storage.summary import RECENT_SECONDS, Summary, summary

SECOND_LOOK = 0.3  # seconds after the first


@dataclass(frozen=True)
class Judged:
    """A snapshot, and the verdict on it. `flags` are thresholds that win over the stored ones."""

    snapshot: Snapshot = field(repr=False)
    flags: Thresholds = field(default_factory=dict, repr=False)

    @cached_property
    def thresholds(self) -> Thresholds:
        """The thresholds that replace their defaults, by figure."""
        own, stored = self.snapshot.own, {}
        for parameter, text in own.activity.thresholds.items() if own else ():
            with suppress(InvalidInput):  # that is a finding
                stored[thresholds.FIGURES[parameter]] = thresholds.parse(parameter, text)
        return {**stored, **self.flags}

    def threshold(self, figure: str) -> Threshold:
        return Levels(self.thresholds).threshold(figure)

    @cached_property
    def findings(self) -> list[Finding]:
        """The findings of the queue and of its server, the worst first."""
        return judge(self.snapshot, self.thresholds)

    @cached_property
    def queue_findings(self) -> list[Finding]:
        """The findings, without the findings of its server."""
        return [finding for finding in self.findings if finding not in self.server_findings]

    @cached_property
    def server_findings(self) -> list[Finding]:
        return [found for server in self.snapshot.servers for found in server_rules.judge(server)]

    @property
    def has_problem(self) -> bool:
        """Whether the queue has a problem of its own. Its server's problems do not count."""
        return any(finding.is_problem for finding in self.queue_findings)

    @property
    def error(self) -> QctlError | None:
        return self.snapshot.error

    @property
    def totals(self) -> dict[str, float | None]:
        return self.snapshot.totals


class Overview(Judged):
    """A queue that cannot be read has an `error` in place of its `summary` and its `activity`."""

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
        return self.snapshot.own.summary if self.snapshot.own else None

    @property
    def activity(self) -> Activity | None:
        return self.snapshot.own.activity if self.snapshot.own else None

    @property
    def utopia(self) -> Stock | None:
        return self.snapshot.utopia

    @property
    def unserved(self) -> bool:
        """Whether messages could run, and nothing shows that anybody takes them."""
        return self.snapshot.unserved_seconds is not None

    @property
    def clears_in_seconds(self) -> float | None:
        """The time until the backlog is cleared. None if it is not shrinking, or there is none."""
        has_stopped = self.unserved or self.snapshot.is_paused
        return self.activity.clears_in_seconds if self.activity and not has_stopped else None

    @property
    def urgency(self) -> tuple[int, bool]:
        """To sort by: the worst finding's rank. Fresh backlogs and then idle queues come last."""
        is_idle = not (self.summary and self.summary.pending + self.summary.claimed)
        ranks = [(each.rank, each.topic == "unserved") for each in self.queue_findings]
        return min(ranks, default=(LEVELS.index("ok"), is_idle))


class Views(NamedTuple):
    """With `down`, the queues of some shards are not among the views."""

    views: list[Overview]
    down: ShardsDown | None


async def of(
    transport: Transport, servers: Servers, chosen: Sequence[str] = (), match: str | None = None
) -> Views:
    """The chosen queues, or else all of the namespace that match."""
    if chosen:
        return await of_names(transport, servers, Found(list(dict.fromkeys(chosen))))
    found = await discover.names(transport, with_workers=True)
    return await of_found(transport, servers, discover.matching(found, match))


async def of_found(transport: Transport, servers: Servers, found: Found) -> Views:
    """Without the queues that have gone since the scan."""
    views, down = await of_names(transport, servers, found)
    return Views([view for view in views if view.exists], down)


async def of_names(transport: Transport, servers: Servers, found: Found) -> Views:
    """A backlog that seems long unserved gets a second look, for consumers that leave no trace."""
    began, snapshots = time.monotonic(), await _snapshots(transport, servers, found)
    if doubtful := [name for name, each in snapshots.items() if needs_second_look(each)]:
        await transport.sleep(max(0, began + SECOND_LOOK - time.monotonic()))
        later = await _snapshots(transport, servers, found._replace(names=doubtful))
        snapshots |= {name: compared(snapshots[name], later[name]) for name in doubtful}
    typos = Typos(transport, found.with_workers)
    for name, each in snapshots.items():
        if each.own and each.unserved_seconds is not None:
            snapshots[name] = replace(each, typo=await typos.of(each.own.summary))
    return Views([Overview(each) for each in snapshots.values()], found.down)


def needs_second_look(s: Snapshot) -> bool:
    is_old = s.pending_seconds is None or s.pending_seconds > RECENT_SECONDS
    return s.unserved_seconds is not None and s.has_backlog and is_old


def compared(first: Snapshot, second: Snapshot) -> Snapshot:
    """The second snapshot. It counts as served if a message was taken since the first."""
    pairs = (first.pending, second.pending), (first.pending_seconds, second.pending_seconds)
    has_shrunk = any(before and after is not None and after < before for before, after in pairs)
    done = [each.utopia.succeeded if each.utopia else 0 for each in (first, second)]
    return replace(second, unserved_seconds=None) if has_shrunk or done[1] > done[0] else second


async def _snapshots(transport: Transport, servers: Servers, found: Found) -> dict[str, Snapshot]:
    """On a cluster, a queue that cannot be reached has an error, and holds up no other."""
    snapshots, is_degraded = {}, found.down is not None
    for name in found.names:
        jobs = None if found.jobs is None else found.jobs.get(name, Sample())
        try:
            store = Store(transport.impatient() if is_degraded else transport, name)
            counts = await summary(store, thorough=True)
            stock = await not_found.stock_of(store, counts, jobs)
            snapshot = await read_queue.snapshot(store, counts, stock)
            snapshots[name] = replace(snapshot, servers=(await servers.of_queue(store),))
        except (Refused, InvalidInput, Unavailable) as error:
            if isinstance(error, Unavailable):
                if not (transport.is_known_cluster and (found.down or found.names[1:])):
                    raise
                is_degraded = True
            snapshots[name] = Snapshot(queue=name, title=name, error=error)
    return snapshots
