"""The way in for Python callers."""

import os
from typing import Self

from qctl.connection import urls
from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.format import keys
from qctl.ops import discover
from qctl.queue import Queue


class Client:
    """The queues of one namespace. Get it from `connect`. Safe to share between threads."""

    def __init__(self, transport: Transport, namespace: str) -> None:
        self._transport = transport
        self._namespace = keys.check_name("namespace", namespace)

    def queue(self, name: str) -> Queue:
        """A queue. It comes to exist with its first write."""
        return Queue(Store(self._transport, self._namespace, name))

    def queues(self) -> list[str]:
        """The names of the queues that have any key, found by SCAN on every primary."""
        return discover.names(self._transport, self._namespace)

    def close(self) -> None:
        """Close the idle connections."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def connect(
    url: str | None = None,
    *,
    namespace: str | None = None,
    password: str | None = None,
    timeout: float = 10,
    replicas: int = 0,
    fsync: bool = False,
) -> Client:
    """Describe a server. Connections open when they are first needed.

    `url`, `namespace` and `password` default to QCTL_URL, QCTL_NAMESPACE and QCTL_PASSWORD, as on
    the command line. With `replicas` or `fsync`, publishes and settlements return only once that
    many replicas, or the disk, hold them.
    """
    endpoint = urls.resolve(url, password)
    namespace = os.environ.get("QCTL_NAMESPACE", "qctl") if namespace is None else namespace
    return Client(Transport(endpoint, timeout, replicas, fsync), namespace)
