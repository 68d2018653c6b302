"""What to say of a queue that is not there: it is most often a typo or the wrong namespace."""

from contextlib import suppress

from qctl.cli import output, settings
from qctl.connection.store import Store
from qctl.errors import NotFound, QctlError
from qctl.monitor import overview


def exists(store: Store) -> bool:
    return overview.look(store.transport, store.namespace, store.name).exists


def error(queue: str = "") -> NotFound:
    """With no name, for a namespace that has no queues at all."""
    namespace = settings.namespace()
    near, elsewhere = overview.alternatives(settings.transport(), namespace, queue)
    hints = [f"Did you mean {' or '.join(near)}?"] if near else []
    if elsewhere:
        hints.append(f"Try {' or '.join(f'--namespace {name}' for name in elsewhere)}.")
    what = f"queue named {queue}" if queue else "queues"
    return NotFound(f"namespace {namespace} has no {what}", " ".join(hints))


def require(store: Store) -> Store:
    if not exists(store):
        raise error(store.name)
    return store


def warn(store: Store) -> bool:
    """For a command that is right to succeed all the same. Returns whether it warned."""
    with suppress(QctlError):
        if not exists(store):
            output.note(str(error(store.name)))
            return True
    return False
