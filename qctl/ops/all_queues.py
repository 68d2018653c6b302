"""Helps an operation read from every queue of a namespace, even if some queues are unreadable."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from qctl.connection.transport import Transport
from qctl.errors import QctlError, Unavailable
from qctl.ops import discover, not_found


class AllQueues(NamedTuple):
    """The queues of the namespace, or only those whose names match the glob `match`.

    The error of an unreadable queue or of a shard that is down goes to `on_problem`, and the
    operation continues. Without `on_problem`, the error is raised.
    """

    transport: Transport
    match: str | None
    on_problem: Callable[[QctlError], object] | None

    async def names(self, with_workers: bool = False) -> list[str]:
        """Scan for the queues' names. Raises `NotFound` if `match` matches no queue."""
        found = await discover.find_queues(self.transport, with_workers=with_workers)
        found = discover.filter_by_glob(found, self.match)
        if found.shard_error:
            self._report_or_raise(found.shard_error)
        elif self.match and not found.names:
            raise not_found.no_matching_queue(self.transport, self.match)
        return found.names

    @contextmanager
    def handling_errors(self, queue: str) -> Iterator[None]:
        """Wrap the reading of one queue. An error in the block gets the queue's name."""
        try:
            yield
        except QctlError as error:
            if type(error) is Unavailable:  # every later queue would wait for the same timeout
                raise
            error.cause = f"{queue}: {error.cause}"
            self._report_or_raise(error)

    def _report_or_raise(self, error: QctlError) -> None:
        if not self.on_problem:
            raise error
        self.on_problem(error)
