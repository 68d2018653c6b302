"""utopia ack: completes an in-flight entry as its worker would have."""

from qctl.connection.store import Store
from qctl.errors import OutcomeUnknown
from qctl.foreign.server import Server
from qctl.foreign.utopia import move, state
from qctl.foreign.utopia.state import key
from qctl.format import checks


async def ack(store: Store, id: str) -> bool:
    """False if the pid is not in processing. Its keys then stay: it may have failed."""
    pid = checks.label("pid", id, checks.ID_BYTES)
    processing = key(store, "processing")
    own = [key(store, part, pid) for part in ("jobs", "claims", "owners")]
    counters = [key(store, "stats", name) for name in (b"processing", b"success")]
    server = Server(store.transport)
    marker = state.marker(store, *await server.probe([("GET", own[0])]))
    try:
        if await move.in_one_slot(store):
            keys = [processing, *own, *counters, *([marker] if marker else [])]
            return bool(await move.run_on(store, "ack", keys, pid))
        if await server.ask("LPOS", processing, pid, "RANK", -1) is None:
            return False
        await move.free(store, marker, pid)
        await move.delete(store, own)  # first, so that no later sweep can requeue it
        if not (await store.transport.each([("LREM", processing, -1, pid)], writes=True))[0]:
            return False
        for counter, change in zip(counters, (-1, 1), strict=True):
            await move.run_on(store, "count", [counter], change)
    except OutcomeUnknown as error:
        error.hint = 'Repeating is safe: it answers "missing" if this one went through.'
        raise
    return True
