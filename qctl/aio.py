"""qctl for asyncio: the classes of `qctl.api`, on a transport that runs in the event loop."""

from qctl.api.client import Client
from qctl.api.queue import Queue
from qctl.connection import settings
from qctl.connection.urls import Password
from qctl.models import Duration

__all__ = ["Client", "Queue", "connect"]


def connect(
    url: str | None = None,
    *,
    namespace: str | None = None,
    password: Password | None = None,
    timeout: Duration | None = None,
    replicas: int | None = None,
    fsync: bool | None = None,
) -> Client:
    """Return a client for asyncio. The arguments are the same as for `qctl.connect`.

    The client and its queues are safe to share between tasks.
    """
    from qctl.connection.asynchronous import AsyncioTransport

    resolved = settings.resolve(url, namespace, password, timeout, replicas, fsync)
    return Client(AsyncioTransport(resolved))
