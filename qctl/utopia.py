"""The blocking form of `qctl.aio.utopia.Utopia`, where each method is written and described."""

from qctl.aio import utopia as source
from qctl.connection.blocking import Facade, method, stream


class Utopia(Facade[source.Utopia]):
    """What the workers of utopia-php/queue hold of one queue. Get it from `Queue.utopia`."""

    inspect = method(source.Utopia.inspect)
    is_shared = method(source.Utopia.is_shared)
    reclaim = method(source.Utopia.reclaim)
    retry = method(source.Utopia.retry)
    ack = method(source.Utopia.ack)
    orphans = stream(source.Utopia.orphans)
    requeue_orphans = method(source.Utopia.requeue_orphans)
    delete_orphans = method(source.Utopia.delete_orphans)
