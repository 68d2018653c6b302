"""The way in for Python callers: the blocking form of `qctl.aio.Client`."""

from typing import Self

from qctl.aio import client as source
from qctl.connection import settings
from qctl.connection.blocking import Facade, method, stream
from qctl.connection.transport import Transport
from qctl.connection.urls import Password
from qctl.models import Duration
from qctl.queue import Queue


class Client(Facade[source.Client]):
    """The queues of one namespace. Get it from `connect`. Safe to share between threads."""

    @property
    def namespace(self) -> str:
        return self._source.namespace

    @property
    def address(self) -> str:
        return self._source.address

    def queue(self, name: str) -> Queue:
        """A queue. It comes to exist with its first write."""
        return Queue(self._source.queue(name))

    queues = method(source.Client.queues)
    expect = method(source.Client.expect)
    inspect = method(source.Client.inspect)
    messages = stream(source.Client.messages)
    workers = method(source.Client.workers)
    log = stream(source.Client.log)
    drain = method(source.Client.drain)
    check = method(source.Client.check)
    doctor = method(source.Client.doctor)
    metrics = method(source.Client.metrics)
    serve_metrics = method(source.Client.serve_metrics)
    survey = method(source.Client.survey)
    stuck = stream(source.Client.stuck)
    rescue = method(source.Client.rescue)
    close = method(source.Client.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def connect(
    url: str | None = None,
    *,
    namespace: str | None = None,
    password: Password | None = None,
    timeout: Duration | None = None,
    replicas: int | None = None,
    fsync: bool | None = None,
) -> Client:
    """Describe a server. Connections open when they are first needed.

    What is not given comes from QCTL_URL, QCTL_NAMESPACE, QCTL_PASSWORD, QCTL_TIMEOUT,
    QCTL_REPLICAS and QCTL_FSYNC, as on the command line. With `replicas` or `fsync`, publishes and
    settlements return only once that many replicas, or the disk, hold them.
    """
    resolved = settings.resolve(url, namespace, password, timeout, replicas, fsync)
    return Client(source.Client(Transport(resolved)))
