"""Lists the messages of a state, be that one of qctl's own or a list of PHP workers."""

from collections.abc import AsyncIterator

from qctl.connection.store import Store
from qctl.foreign.utopia import listing as php_listing
from qctl.format.entry import Message
from qctl.models import UTOPIA_STATES
from qctl.storage import listing
from qctl.storage.filters import Filter, state_of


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
