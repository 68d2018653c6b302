"""The blocking form of `qctl.aio.Queue`, where each method is written and described."""

from __future__ import annotations

from typing import TYPE_CHECKING

from qctl.aio import queue as source
from qctl.connection.blocking import Facade, method, stream

if TYPE_CHECKING:
    from qctl.utopia import Utopia


class Queue(Facade[source.Queue]):
    """One queue. Get it from `Client.queue`. Safe to share between threads."""

    @property
    def name(self) -> str:
        return self._source.name

    @property
    def utopia(self) -> Utopia:
        """What the workers of utopia-php/queue hold of this queue."""
        from qctl.utopia import Utopia

        return Utopia(self._source.utopia)

    def __repr__(self) -> str:
        return repr(self._source).replace("qctl.aio.", "qctl.", 1)

    publish = method(source.Queue.publish)
    publish_many = method(source.Queue.publish_many)
    publish_lines = method(source.Queue.publish_lines)
    claim = method(source.Queue.claim)
    claim_batches = stream(source.Queue.claim_batches)
    renew = method(source.Queue.renew)
    ack = method(source.Queue.ack)
    reject = method(source.Queue.reject)
    release = method(source.Queue.release)
    quarantine = method(source.Queue.quarantine)
    quarantine_many = method(source.Queue.quarantine_many)
    reclaim = method(source.Queue.reclaim)
    drain = method(source.Queue.drain)
    retry = method(source.Queue.retry)
    cancel = method(source.Queue.cancel)
    edit = method(source.Queue.edit)
    move = method(source.Queue.move)
    inspect = method(source.Queue.inspect)
    messages = stream(source.Queue.messages)
    reasons = method(source.Queue.reasons)
    workers = method(source.Queue.workers)
    log = stream(source.Queue.log)
    status = method(source.Queue.status)
    wait = method(source.Queue.wait)
    knows = method(source.Queue.knows)
    now = method(source.Queue.now)
    config = method(source.Queue.config)
    pause = method(source.Queue.pause)
    resume = method(source.Queue.resume)
    export = method(source.Queue.export)
    import_ = method(source.Queue.import_)
    purge = method(source.Queue.purge)
    delete = method(source.Queue.delete)
