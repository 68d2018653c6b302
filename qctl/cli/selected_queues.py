"""Selects the queues that a command works on: one by its name, or several with --match."""

from collections.abc import Callable

from qctl.blocking import Queue
from qctl.cli import error_handling, global_options, options
from qctl.errors import InvalidInput, NoSuchBatch, NotFound, QctlError, Refused


def refuse_name_with_match(*, has_name: bool, match: str | None) -> None:
    if has_name and match is not None:
        raise InvalidInput(
            "give either QUEUE or --match",
            "Quote the pattern, so that the shell does not expand it.",
        )


def no_match_error(match: str | None) -> NotFound:
    namespace = global_options.client().namespace
    return NotFound(f"namespace {namespace} has no queue that matches {match}")


class SelectedQueues:
    """One queue by its name, or every queue that matches a pattern.

    `codes` collects the exit codes of the problems that did not end the command.
    """

    def __init__(self, queue_name: str | None, match: str | None) -> None:
        refuse_name_with_match(has_name=queue_name is not None, match=match)
        options.require_exactly_one(QUEUE=queue_name is not None, match=match is not None)
        self.is_pattern = queue_name is None
        self.codes: list[int] = []
        self._queue_name = queue_name
        self._match = match

    def for_each(self, action: Callable[[Queue], object]) -> None:
        """Call `action` with each queue. With a pattern, a broken queue does not stop the rest."""
        if self._queue_name is not None:
            action(global_options.queue(self._queue_name))
            return
        client = global_options.client()
        names = error_handling.tolerate_dead_shards(
            lambda: client.queues(match=self._match), self.codes
        )
        if not names and not self.codes:
            raise no_match_error(self._match)
        without_batch: list[NoSuchBatch] = []
        for name in names:
            try:
                queue = client.queue(name)
            except InvalidInput as error:  # another client may have created a name that is invalid
                self.report(error, name)
                continue
            try:
                action(queue)
            except NoSuchBatch as error:
                without_batch.append(error)
            except (Refused, NotFound) as error:
                self.report(error, name)
        if names and len(without_batch) == len(names):
            self.report(without_batch[0])

    def report(self, error: QctlError, subject: str = "") -> None:
        """Print an error that does not end the command, and record its exit code."""
        self.codes.append(error_handling.report(error, subject))

    def __str__(self) -> str:
        return self._queue_name or self._match or ""
