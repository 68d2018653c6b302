"""Lists messages, from qctl's own states or from the lists of PHP workers (`qctl inspect`).

The public functions are not generators, so that bad arguments raise at the call instead of at the
first message.
"""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress

from qctl import ops
from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import NoSuchBatch, QctlError
from qctl.foreign.utopia import listing as php_listing
from qctl.foreign.utopia import state as utopia
from qctl.format import checks
from qctl.format.entry import Message
from qctl.models import UTOPIA_STATES, ProgressCallback
from qctl.storage import listing
from qctl.storage.filters import Filter, MessageFilters, build_filter, parse_state

# qctl has no states with these names, so the prefix "utopia-" is optional for them.
_UTOPIA_ONLY_STATES = ("processing", "reserved", "dead", "poison")


def messages(
    store: Store,
    state: str | None,
    *,
    id: str | None,
    ids: Iterable[str] | None,
    owner: str | None,
    filters: MessageFilters,
    payloads: bool,
    on_progress: ProgressCallback | None,
) -> AsyncIterator[Message]:
    checks.flags(payloads=payloads)
    checks.callbacks(on_progress=on_progress)
    if id is not None:
        ids = (id, *checks.strings("ids", ids))
    selection = build_filter(filters, ids=ids, owner=owner)
    return _list_state(store.with_progress(on_progress), state, selection, payloads)


async def reasons(
    store: Store,
    state: str,
    *,
    id: str | None,
    ids: Iterable[str] | None,
    owner: str | None,
    filters: MessageFilters,
    on_progress: ProgressCallback | None,
) -> list[listing.ReasonGroup]:
    found = messages(
        store,
        state,
        id=id,
        ids=ids,
        owner=owner,
        filters=filters,
        payloads=False,
        on_progress=on_progress,
    )
    return await listing.group_by_reason(found)


def messages_of_all_queues(
    transport: Transport,
    state: str | None,
    *,
    match: str | None,
    ids: Iterable[str] | None,
    owner: str | None,
    filters: MessageFilters,
    payloads: bool,
    on_problem: Callable[[QctlError], object] | None,
    on_progress: ProgressCallback | None,
) -> AsyncIterator[tuple[str, Message]]:
    checks.flags(payloads=payloads)
    checks.callbacks(on_problem=on_problem, on_progress=on_progress)
    selection = build_filter(filters, ids=ids, owner=owner)
    queues = ops.all_queues.AllQueues(transport, match, on_problem)

    async def generate() -> AsyncIterator[tuple[str, Message]]:
        # No command is sent to this placeholder queue. All queues share its progress counter.
        placeholder = Store(transport, "-").with_progress(on_progress)
        _list_state(placeholder, state, selection, payloads)  # only validates `state`
        has_found_batch = False
        for name in await queues.names():
            with queues.handling_errors(name), suppress(NoSuchBatch):
                store = Store(transport, name)
                resolved = await selection.resolve(store)
                has_found_batch = True
                store.on_read = placeholder.on_read
                states = [state] if state else [state, *await _utopia_states(store)]
                for listed_state in states:
                    async for message in _list_state(store, listed_state, resolved, payloads):
                        yield name, message
        if selection.batch and not has_found_batch:
            raise NoSuchBatch(f"no queue has a batch named {selection.batch}")

    return generate()


async def _utopia_states(store: Store) -> list[str]:
    """Return the state names of the lists that PHP workers keep for this queue."""
    php_counts = await utopia.read_counts_if_used(store)
    return [f"utopia-{name}" for name in php_counts.states] if php_counts else []


def _list_state(
    store: Store, state: str | None, selection: Filter, payloads: bool
) -> AsyncIterator[Message]:
    """List one of `LISTABLE_STATES`. If `state` is None, list all of qctl's own states."""
    if state in _UTOPIA_ONLY_STATES:
        state = f"utopia-{state}"
    if php_list := php_listing.list_name_of(state):
        return php_listing.messages(store, php_list, selection, payloads)
    own_state = None if state is None else parse_state(state, also_suggest=UTOPIA_STATES)
    return listing.messages(store, own_state, selection, payloads)
