"""One view of each queue: qctl's own state, and what PHP workers hold of it."""

import difflib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qctl.connection.store import Store
from qctl.connection.transport import Call, Transport
from qctl.errors import InvalidInput, QctlError, Refused
from qctl.foreign.utopia import state as utopia
from qctl.foreign.utopia.state import Stock
from qctl.models import Message, State, Summary
from qctl.ops import discover, listing
from qctl.ops.summary import summary

STATES = (*State, *(f"utopia-{name}" for name in utopia.LISTS))


class View(NamedTuple):
    """A queue that cannot be read has an `error` in place of its `summary`."""

    name: str
    summary: Summary | None = None
    utopia: Stock | None = None
    error: QctlError | None = None

    @property
    def exists(self) -> bool:
        return not self.summary or self.summary.exists or bool(self.utopia and self.utopia.total)


def names(transport: Transport, namespace: str) -> list[str]:
    return sorted({*discover.names(transport, namespace), *utopia.names(transport, namespace)})


def look(transport: Transport, namespace: str, name: str) -> View:
    try:
        store = Store(transport, namespace, name)
        return View(name, summary(store), utopia.stock(store))
    except (Refused, InvalidInput) as error:
        return View(name, error=error)


def survey(transport: Transport, namespace: str, chosen: Sequence[str] = ()) -> list[View]:
    """The chosen queues, or else all of the namespace."""
    listed = dict.fromkeys(chosen) or names(transport, namespace)
    return [look(transport, namespace, name) for name in listed]


def messages(
    store: Store, state: str | None, wanted: listing.Filter, payloads: bool
) -> Iterator[Message]:
    """The messages of one of `STATES`, or of all."""
    if state in ("processing", "dead", "poison"):  # names that only Utopia has
        state = f"utopia-{state}"
    if state is not None and state not in STATES:
        raise InvalidInput(f"'{state}' is not a state", f"Use {', '.join(STATES)}.")
    if state is None or state in list(State):
        yield from listing.messages(store, State(state) if state else None, wanted, payloads)
    for name in utopia.LISTS:
        if state == f"utopia-{name}" or (state is None and utopia.stock(store)):
            yield from utopia.messages(store, name, wanted, payloads)


def knows_id(store: Store, id: str) -> bool:
    command = ("HEXISTS", store.keys.part("ids"), id.encode(errors="replace"))
    return bool(store.transport.run(Call(command, store.keys.slot)))


def alternatives(transport: Transport, namespace: str, name: str) -> tuple[list[str], list[str]]:
    """Near names in this namespace, and other namespaces that have this name (any, if empty)."""
    try:
        found = discover.everywhere(transport)
        found += [(ns, queue) for ns in utopia.NAMESPACES for queue in utopia.names(transport, ns)]
    except Refused:  # no right to SCAN
        return [], []
    here = sorted({queue for ns, queue in found if ns == namespace})
    elsewhere = sorted({ns for ns, queue in found if ns != namespace and name in ("", queue)})
    return difflib.get_close_matches(name, here), elsewhere[:3]
