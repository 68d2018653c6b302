"""utopia ack: completes an in-flight job as its PHP worker would have."""

from qctl.connection.store import Store
from qctl.errors import OutcomeUnknown
from qctl.foreign.server import ForeignServer
from qctl.foreign.utopia import move, state
from qctl.foreign.utopia.state import php_key
from qctl.format import checks


async def ack(store: Store, message_id: str) -> bool:
    """Returns False if the pid is not in processing. Its keys then stay, as it may have failed."""
    pid = checks.identifier("pid", message_id, checks.MAX_ID_BYTES)
    processing_key = php_key(store, "processing")
    body_key = php_key(store, "jobs", pid)
    job_keys = [body_key, php_key(store, "claims", pid), php_key(store, "owners", pid)]
    processing_counter = php_key(store, "stats", b"processing")
    success_counter = php_key(store, "stats", b"success")
    server = ForeignServer(store.transport)
    (body,) = await server.probe([("GET", body_key)])
    marker = state.coalescing_marker(store, body)
    try:
        if await move.in_one_slot(store):
            keys = [processing_key, *job_keys, processing_counter, success_counter]
            if marker:
                keys.append(marker)
            return bool(await move.run_on_php_keys(store, "ack", keys, pid))

        if await server.ask("LPOS", processing_key, pid, "RANK", -1) is None:
            return False
        await move.delete_marker(store, marker, pid)
        # The body is deleted before the list entry, so that no later rescue can requeue the job.
        await move.delete_keys(store, job_keys)
        (removed,) = await store.transport.run_pipelined(
            [("LREM", processing_key, -1, pid)], writes=True
        )
        if not removed:
            return False
        await move.run_on_php_keys(store, "count", [processing_counter], -1)
        await move.run_on_php_keys(store, "count", [success_counter], 1)
    except OutcomeUnknown as error:
        error.hint = 'Repeating is safe: the repeat answers "missing" if this ack went through.'
        raise
    return True
