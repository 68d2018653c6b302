"""qctl for ordinary threads: the classes of `qctl.api`, with methods that block.

Each method here wraps the async method of the same name, and has its signature and docstring.
"""

from __future__ import annotations

from typing import Self

from qctl.api.client import Client as AsyncClient
from qctl.api.queue import Queue as AsyncQueue
from qctl.api.schedules import Schedules as AsyncSchedules
from qctl.api.utopia import Utopia as AsyncUtopia
from qctl.connection import settings
from qctl.connection.blocking import Facade, blocking_iterator, blocking_method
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

    queues = blocking_method(AsyncClient.queues)
    expect = blocking_method(AsyncClient.expect)
    inspect = blocking_method(AsyncClient.inspect)
    messages = blocking_iterator(AsyncClient.messages)
    workers = blocking_method(AsyncClient.workers)
    schedules = blocking_method(AsyncClient.schedules)
    log = blocking_iterator(AsyncClient.log)
    drain = blocking_method(AsyncClient.drain)
    check = blocking_method(AsyncClient.check)
    doctor = blocking_method(AsyncClient.doctor)
    metrics = blocking_method(AsyncClient.metrics)
    serve_metrics = blocking_method(AsyncClient.serve_metrics)
    survey = blocking_method(AsyncClient.survey)
    stuck = blocking_iterator(AsyncClient.stuck)
    rescue = blocking_method(AsyncClient.rescue)
    rescue_every = blocking_iterator(AsyncClient.rescue_every)
    close = blocking_method(AsyncClient.close)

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

    @property
    def schedule(self) -> Schedules:
        """The operations on this queue's schedules."""
        return Schedules(self._source.schedule)

    def __repr__(self) -> str:
        return repr(self._source).replace("qctl.aio.", "qctl.", 1)

    publish = blocking_method(AsyncQueue.publish)
    publish_many = blocking_method(AsyncQueue.publish_many)
    publish_lines = blocking_method(AsyncQueue.publish_lines)
    claim = blocking_method(AsyncQueue.claim)
    claim_batches = blocking_iterator(AsyncQueue.claim_batches)
    renew = blocking_method(AsyncQueue.renew)
    ack = blocking_method(AsyncQueue.ack)
    reject = blocking_method(AsyncQueue.reject)
    release = blocking_method(AsyncQueue.release)
    quarantine = blocking_method(AsyncQueue.quarantine)
    quarantine_many = blocking_method(AsyncQueue.quarantine_many)
    reclaim = blocking_method(AsyncQueue.reclaim)
    drain = blocking_method(AsyncQueue.drain)
    retry = blocking_method(AsyncQueue.retry)
    cancel = blocking_method(AsyncQueue.cancel)
    edit = blocking_method(AsyncQueue.edit)
    move = blocking_method(AsyncQueue.move)
    inspect = blocking_method(AsyncQueue.inspect)
    messages = blocking_iterator(AsyncQueue.messages)
    reasons = blocking_method(AsyncQueue.reasons)
    workers = blocking_method(AsyncQueue.workers)
    log = blocking_iterator(AsyncQueue.log)
    status = blocking_method(AsyncQueue.status)
    wait = blocking_method(AsyncQueue.wait)
    batch = blocking_method(AsyncQueue.batch)
    batches = blocking_method(AsyncQueue.batches)
    wait_batch = blocking_method(AsyncQueue.wait_batch)
    knows = blocking_method(AsyncQueue.knows)
    now = blocking_method(AsyncQueue.now)
    config = blocking_method(AsyncQueue.config)
    pause = blocking_method(AsyncQueue.pause)
    resume = blocking_method(AsyncQueue.resume)
    export = blocking_method(AsyncQueue.export)
    import_ = blocking_method(AsyncQueue.import_)
    purge = blocking_method(AsyncQueue.purge)
    delete = blocking_method(AsyncQueue.delete)


class Schedules(Facade[AsyncSchedules]):
    """The schedules of one queue. Returned by `Queue.schedule`."""

    set = blocking_method(AsyncSchedules.set)
    list = blocking_method(AsyncSchedules.list)
    run = blocking_method(AsyncSchedules.run)
    pause = blocking_method(AsyncSchedules.pause)
    resume = blocking_method(AsyncSchedules.resume)
    remove = blocking_method(AsyncSchedules.remove)


class Utopia(Facade[AsyncUtopia]):
    """The lists that utopia-php/queue workers keep for one queue. Returned by `Queue.utopia`."""

    inspect = blocking_method(AsyncUtopia.inspect)
    is_shared = blocking_method(AsyncUtopia.is_shared)
    reclaim = blocking_method(AsyncUtopia.reclaim)
    retry = blocking_method(AsyncUtopia.retry)
    ack = blocking_method(AsyncUtopia.ack)
    orphans = blocking_iterator(AsyncUtopia.orphans)
    requeue_orphans = blocking_method(AsyncUtopia.requeue_orphans)
    delete_orphans = blocking_method(AsyncUtopia.delete_orphans)
