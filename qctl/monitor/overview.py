"""One view of each queue: qctl's own state, and what PHP workers hold of it."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, QctlError, Refused
from qctl.foreign.utopia import state as utopia
from qctl.foreign.utopia.state import Stock
from qctl.models import STATES, Message, State, Summary
from qctl.monitor import health
from qctl.ops import discover, listing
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


async def names(transport: Transport) -> list[str]:
    own = await discover.names(transport)
    return sorted(own | await utopia.names(transport, transport.settings.namespace))


async def look(transport: Transport, name: str) -> Overview:
    try:
        store = Store(transport, name)
        return Overview(name, await summary(store), await utopia.stock(store))
    except (Refused, InvalidInput) as error:
        return Overview(name, error=error)


async def of(transport: Transport, chosen: Sequence[str] = ()) -> list[Overview]:
    """The chosen queues, or else all of the namespace."""
    listed = dict.fromkeys(chosen) or await names(transport)
    return [await look(transport, name) for name in listed]


def messages(
    store: Store, state: str | None, wanted: listing.Filter, payloads: bool
) -> AsyncIterator[Message]:
    """The messages of one of `STATES`, or all of qctl's own."""
    if state in ("processing", "dead", "poison"):  # names that only Utopia has
        state = f"utopia-{state}"
    if state is None or state in list(State):
        return listing.messages(store, State(state) if state else None, wanted, payloads)
    if state not in STATES:
        raise InvalidInput(f"'{state}' is not a state", f"Use {', '.join(STATES)}.")
    return utopia.messages(store, state.removeprefix("utopia-"), wanted, payloads)
