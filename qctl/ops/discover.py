"""Finds queues by their keys."""

from collections.abc import Iterator

from qctl.connection.transport import Transport
from qctl.format import keys


def _pending_keys(transport: Transport, pattern: str) -> Iterator[str]:
    for key in transport.scan(pattern):
        yield keys.pending_key_of(key.decode(errors="surrogateescape"))


def names(transport: Transport, namespace: str) -> list[str]:
    """The namespace's queues, also those that have no pending message."""
    prefix = f"{keys.check_name('namespace', namespace)}.queue."
    found = _pending_keys(transport, f"*{keys.literal(prefix)}*")
    return sorted({key.removeprefix(prefix) for key in found if key.startswith(prefix)})


def everywhere(transport: Transport) -> list[tuple[str, str]]:
    """The namespace and the name of whatever looks like a queue."""
    found = (key.partition(".queue.") for key in _pending_keys(transport, "*.queue.*"))
    return sorted({(namespace, name) for namespace, _, name in found if name})
