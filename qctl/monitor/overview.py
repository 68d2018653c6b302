"""One view of each queue: qctl's own state, and what PHP workers hold of it."""

import time
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from qctl.connection.scan import ShardsDown
from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, QctlError, Refused, Unavailable
from qctl.finding import Finding
from qctl.foreign.system import Sample
from qctl.foreign.utopia import listing as php_listing
from qctl.foreign.utopia import signs
from qctl.foreign.utopia import state as utopia
from qctl.foreign.utopia.state import Stock
from qctl.format.entry import Message
from qctl.models import UTOPIA_STATES
from qctl.monitor import discover, health
from qctl.monitor.discover import Found
from qctl.ops import listing, workers
from qctl.ops.filters import Filter, state_of
from qctl.ops.summary import RECENT_SECONDS, Summary, summary

_SECOND_LOOK = 0.3  # seconds after the first


@dataclass(frozen=True, slots=True)
class Overview:
    """A queue that cannot be read has an `error` in place of its `summary`.

    `was_consumed` is whether a consumer that leaves no trace was seen to take a message.
    `held_by_the_dead` counts, by owner, the leases that still run for workers that do not.
    """

    name: str
    summary: Summary | None = None
    utopia: Stock | None = None
    error: QctlError | None = None
    was_consumed: bool = False
    held_by_the_dead: Mapping[str, int] = field(default_factory=dict)

    @property
    def exists(self) -> bool:
        return not self.summary or self.summary.exists or bool(self.utopia and self.utopia.exists)

    @property
    def unserved(self) -> bool:
        """Whether messages could run, and nothing shows that anybody takes them."""
        counts, stock = self.summary, self.utopia
        if not counts or counts.paused or counts.served or self.was_consumed:
            return False
        is_young = health.backlog_age(counts) <= RECENT_SECONDS
        php_works = stock and (stock.processing or (stock.succeeded and is_young))
        return bool(counts.runnable) and not php_works

    @property
    def findings(self) -> list[Finding]:
        return (
            health.findings(self.summary, self.utopia, self.unserved, self.held_by_the_dead)
            if self.summary
            else []
        )

    @property
    def urgency(self) -> tuple[int, int]:
        """To sort by: 0 cannot be read, 1 has a problem, 2 a note, and 3 nothing to say."""
        if not self.summary:
            return 0, 0
        ranks = [(1 if f.level == "problem" else 2, f.topic == "unserved") for f in self.findings]
        return min(ranks, default=(3, not self.summary.pending + self.summary.claimed))

    @property
    def totals(self) -> dict[str, float | None]:
        return health.totals(self.summary, self.utopia) if self.summary else {}


class Views(NamedTuple):
    """With `down`, the queues of some shards are not among the views."""

    views: list[Overview]
    down: ShardsDown | None


async def look(transport: Transport, name: str, jobs: Sample | None = None) -> Overview:
    """`jobs` are those of Utopia's jobs keys that a scan has met, if there was one."""
    try:
        store = Store(transport, name)
        counts = await summary(store, every_claim=True)
        held = await workers.held_by_the_dead(store) if counts.claimed > counts.expired else {}
        stock = await utopia.stock(store, jobs)
        if jobs is None and not (counts.exists or (stock and stock.exists)):
            stock = await utopia.stock(store, await signs.job_keys(store))
        return Overview(name, counts, stock, held_by_the_dead=held)
    except (Refused, InvalidInput) as error:
        return Overview(name, error=error)


async def of(transport: Transport, chosen: Sequence[str] = (), match: str | None = None) -> Views:
    """The chosen queues, or else all of the namespace that match."""
    if chosen:
        return await _looked_twice(transport, Found(list(dict.fromkeys(chosen))))
    found = await discover.names(transport, with_workers=True)
    return await of_found(transport, discover.matching(found, match))


async def of_found(transport: Transport, found: Found) -> Views:
    views, down = await _looked_twice(transport, found)
    return Views([view for view in views if view.exists], down)


async def _looked_twice(transport: Transport, found: Found) -> Views:
    """A backlog that seems long unserved gets a second look."""
    began, views = time.monotonic(), await _looks(transport, found)
    doubtful = [
        view.name for view in views if view.unserved and (view.totals["age"] or 0) > RECENT_SECONDS
    ]
    if doubtful:
        await transport.sleep(max(0, began + _SECOND_LOOK - time.monotonic()))
        again = found._replace(names=doubtful)
        later = {view.name: view for view in await _looks(transport, again)}
        views = [
            _compared(view, later[view.name]) if view.name in later else view for view in views
        ]
    return Views(views, found.down)


def _compared(first: Overview, second: Overview) -> Overview:
    pairs = ((first.totals[name], second.totals.get(name)) for name in ("pending", "age"))
    fewer = any(before and after is not None and after < before for before, after in pairs)
    done = [view.utopia.succeeded if view.utopia else 0 for view in (first, second)]
    return replace(second, was_consumed=fewer or done[1] > done[0])


async def _looks(transport: Transport, found: Found) -> list[Overview]:
    """On a cluster, a queue that cannot be reached has an error, and holds up no other."""
    views, is_degraded = [], found.down is not None
    for name in found.names:
        jobs = None if found.jobs is None else found.jobs.get(name, Sample())
        try:
            asked = transport.impatient() if is_degraded else transport
            views.append(await look(asked, name, jobs))
        except Unavailable as error:
            if not (transport.is_known_cluster and (found.down or found.names[1:])):
                raise
            views.append(Overview(name, error=error))
            is_degraded = True
    return views


def messages(
    store: Store, state: str | None, wanted: Filter, payloads: bool
) -> AsyncIterator[Message]:
    """The messages of one of `STATES`, or all of qctl's own."""
    if state in ("processing", "reserved", "dead", "poison"):  # names that only Utopia has
        state = f"utopia-{state}"
    if held := php_listing.named(state):
        return php_listing.messages(store, held, wanted, payloads)
    chosen = None if state is None else state_of(state, *UTOPIA_STATES)
    return listing.messages(store, chosen, wanted, payloads)
