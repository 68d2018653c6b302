"""qctl for ordinary threads: the classes of `qctl.api`, with methods that block.

Each method here wraps the async method of the same name, and has its signature and docstring.
"""

from __future__ import annotations

from typing import Self

from qctl.api.client import Client as AsyncClient
from qctl.api.queue import Queue as AsyncQueue
from qctl.api.utopia import Utopia as AsyncUtopia
from qctl.connection import settings
from qctl.connection.blocking import Facade, method, stream
from qctl.connection.transport import Transport
from qctl.connection.urls import Password
from qctl.models import Duration


def connect(
    url: str | None = None,
    *,
    namespace: str | None = None,
    password: Password | None = None,
    timeout: Duration | None = None,
    replicas: int | None = None,
    fsync: bool | None = None,
) -> Client:
    """Return a client for a Redis server. Connections open when they are first needed.

    An argument that you leave out is read from the environment, as on the command line: QCTL_URL,
    QCTL_NAMESPACE, QCTL_PASSWORD, QCTL_TIMEOUT, QCTL_REPLICAS and QCTL_FSYNC.

    With `replicas`, a publish or a settlement returns only after that many replicas have confirmed
    the write. With `fsync`, it returns only after the write is on disk.
    """
    resolved = settings.resolve(url, namespace, password, timeout, replicas, fsync)
    return Client(AsyncClient(Transport(resolved)))


class Client(Facade[AsyncClient]):
    """The queues of one namespace. Returned by `connect`. Safe to share between threads."""

    @property
    def namespace(self) -> str:
        return self._source.namespace

    @property
    def address(self) -> str:
        return self._source.address

    def queue(self, name: str) -> Queue:
        """Return the queue with this name. Redis stores nothing for it until the first write."""
        return Queue(self._source.queue(name))

    queues = method(AsyncClient.queues)
    expect = method(AsyncClient.expect)
    inspect = method(AsyncClient.inspect)
    messages = stream(AsyncClient.messages)
    workers = method(AsyncClient.workers)
    log = stream(AsyncClient.log)
    drain = method(AsyncClient.drain)
    check = method(AsyncClient.check)
    doctor = method(AsyncClient.doctor)
    metrics = method(AsyncClient.metrics)
    serve_metrics = method(AsyncClient.serve_metrics)
    survey = method(AsyncClient.survey)
    stuck = stream(AsyncClient.stuck)
    rescue = method(AsyncClient.rescue)
    close = method(AsyncClient.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class Queue(Facade[AsyncQueue]):
    """One queue. Returned by `Client.queue`. Safe to share between threads."""

    @property
    def name(self) -> str:
        return self._source.name

    @property
    def utopia(self) -> Utopia:
        """The operations on the lists that utopia-php/queue workers keep for this queue."""
        return Utopia(self._source.utopia)

    def __repr__(self) -> str:
        return repr(self._source).replace("qctl.aio.", "qctl.", 1)

    publish = method(AsyncQueue.publish)
    publish_many = method(AsyncQueue.publish_many)
    publish_lines = method(AsyncQueue.publish_lines)
    claim = method(AsyncQueue.claim)
    claim_batches = stream(AsyncQueue.claim_batches)
    renew = method(AsyncQueue.renew)
    ack = method(AsyncQueue.ack)
    reject = method(AsyncQueue.reject)
    release = method(AsyncQueue.release)
    quarantine = method(AsyncQueue.quarantine)
    quarantine_many = method(AsyncQueue.quarantine_many)
    reclaim = method(AsyncQueue.reclaim)
    drain = method(AsyncQueue.drain)
    retry = method(AsyncQueue.retry)
    cancel = method(AsyncQueue.cancel)
    edit = method(AsyncQueue.edit)
    move = method(AsyncQueue.move)
    inspect = method(AsyncQueue.inspect)
    messages = stream(AsyncQueue.messages)
    reasons = method(AsyncQueue.reasons)
    workers = method(AsyncQueue.workers)
    log = stream(AsyncQueue.log)
    status = method(AsyncQueue.status)
    wait = method(AsyncQueue.wait)
    knows = method(AsyncQueue.knows)
    now = method(AsyncQueue.now)
    config = method(AsyncQueue.config)
    pause = method(AsyncQueue.pause)
    resume = method(AsyncQueue.resume)
    export = method(AsyncQueue.export)
    import_ = method(AsyncQueue.import_)
    purge = method(AsyncQueue.purge)
    delete = method(AsyncQueue.delete)


class Utopia(Facade[AsyncUtopia]):
    """The lists that utopia-php/queue workers keep for one queue. Returned by `Queue.utopia`."""

    inspect = method(AsyncUtopia.inspect)
    is_shared = method(AsyncUtopia.is_shared)
    reclaim = method(AsyncUtopia.reclaim)
    retry = method(AsyncUtopia.retry)
    ack = method(AsyncUtopia.ack)
    orphans = stream(AsyncUtopia.orphans)
    requeue_orphans = method(AsyncUtopia.requeue_orphans)
    delete_orphans = method(AsyncUtopia.delete_orphans)
