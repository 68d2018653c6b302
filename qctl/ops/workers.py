"""Lists workers, from the reports that they store in Redis."""

from collections.abc import Callable

from qctl import ops
from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import QctlError
from qctl.format import checks
from qctl.storage import worker_reports


async def workers(store: Store) -> list[worker_reports.WorkerReport]:
    return await worker_reports.read_reports(store)


async def workers_of_all_queues(
    transport: Transport, *, match: str | None, on_problem: Callable[[QctlError], object] | None
) -> list[worker_reports.WorkerReport]:
    checks.callbacks(on_problem=on_problem)
    queues = ops.all_queues.AllQueues(transport, match, on_problem)
    found: list[worker_reports.WorkerReport] = []
    for name in await queues.names(with_workers=True):
        with queues.handling_errors(name):
            found += await workers(Store(transport, name))
    return found
