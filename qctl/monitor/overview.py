"""One view of each queue: qctl's own state, and what PHP workers hold of it."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from qctl.connection.scan import ShardsDown
from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, QctlError, Refused, Unavailable
from qctl.foreign.utopia import state as utopia
from qctl.foreign.utopia.state import Stock
from qctl.models import STATES, Message, State, Summary
from qctl.monitor import discover, health
from qctl.monitor.discover import Found
from qctl.ops import listing
from qctl.ops.filters import Filter
from qctl.ops.summary import summary


@dataclass(frozen=True, slots=True)
class Overview:
    """A queue that cannot be read has an `error` in place of its `summary`."""

    name: str
    summary: Summary | None = None
    utopia: Stock | None = None
    error: QctlError | None = None

    @property
    def exists(self) -> bool:
        return not self.summary or self.summary.exists or bool(self.utopia and self.utopia.total)

    @property
    def findings(self) -> list[health.Finding]:
        return health.findings(self.summary, self.utopia) if self.summary else []

    @property
    def totals(self) -> dict[str, float]:
        return health.totals(self.summary, self.utopia) if self.summary else {}


class Survey(NamedTuple):
    """With `down`, the queues of some shards are not among the views."""

    views: list[Overview]
    down: ShardsDown | None


async def look(transport: Transport, name: str) -> Overview:
    try:
        store = Store(transport, name)
        return Overview(name, await summary(store), await utopia.stock(store))
    except (Refused, InvalidInput) as error:
        return Overview(name, error=error)


async def of(transport: Transport, chosen: Sequence[str] = ()) -> Survey:
    """The chosen queues, or else all of the namespace."""
    found = Found(list(dict.fromkeys(chosen))) if chosen else await discover.names(transport)
    return await of_found(transport, found)


async def of_found(transport: Transport, found: Found) -> Survey:
    """On a cluster, a queue that cannot be reached has an error, and holds up no other."""
    views, is_degraded = [], found.down is not None
    for name in found.names:
        try:
            views.append(await look(transport.impatient() if is_degraded else transport, name))
        except Unavailable as error:
            if not (transport.is_known_cluster and (found.down or found.names[1:])):
                raise
            views.append(Overview(name, error=error))
            is_degraded = True
    return Survey(views, found.down)


def messages(
    store: Store, state: str | None, wanted: Filter, payloads: bool
) -> AsyncIterator[Message]:
    """The messages of one of `STATES`, or all of qctl's own."""
    if state in ("processing", "dead", "poison"):  # names that only Utopia has
        state = f"utopia-{state}"
    if state is None or state in list(State):
        return listing.messages(store, State(state) if state else None, wanted, payloads)
    if state not in STATES:
        raise InvalidInput(f"'{state}' is not a state", f"Use {', '.join(STATES)}.")
    return utopia.messages(store, state.removeprefix("utopia-"), wanted, payloads)
