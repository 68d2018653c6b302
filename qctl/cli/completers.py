"""Functions for the `autocompletion=` of options and arguments. Each returns a list of values."""

import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import typer

from qctl.errors import QctlError

if TYPE_CHECKING:
    from qctl.blocking import Client

# When this is the only candidate, the shell scripts offer file names.
FILES_MARKER = ":files"

_LOOKUP_SECONDS = 0.7  # the longest that a press of Tab waits for Redis
_SCAN_SECONDS = 0.4  # on a large database, only the queues found within this time are offered
_REQUEST_TIMEOUT = "250ms"


def files() -> list[str]:
    return [FILES_MARKER]


def fixed(values: Iterable[str]) -> Callable[[], list[str]]:
    """Return a completer that always offers `values`."""
    return lambda: list(values)


def queue_names() -> list[str]:
    """The qctl queues of the namespace."""
    return _look_up(lambda client: client.queues(max_time=_SCAN_SECONDS))


def schedule_names(context: typer.Context) -> list[str]:
    """The schedules of the queue that the QUEUE argument names."""
    queue_name = context.params.get("queue_name") or ""
    return _look_up(lambda client: [each.name for each in client.queue(queue_name).schedule.list()])


def batch_names(context: typer.Context) -> list[str]:
    """The batches of the queue that the QUEUE argument names."""
    queue_name = context.params.get("queue_name") or ""
    return _look_up(lambda client: [each.name for each in client.queue(queue_name).batches()])


def time_zones() -> list[str]:
    import zoneinfo

    return ["UTC", *sorted(key for key in zoneinfo.available_timezones() if "/" in key)]


def surveyed_queue_names(context: typer.Context) -> list[str]:
    """The queues of the system that the SYSTEM argument names, or else of every system."""

    def find_names(client: "Client") -> list[str]:
        survey = client.survey(system=context.params.get("system"))
        return sorted({row.queue for row in survey.queues})

    return _look_up(find_names)


def _look_up(find_names: Callable[["Client"], list[str]]) -> list[str]:
    """Return the names that Redis supplies in time. Errors are not printed."""
    from qctl.cli import global_options  # which imports this module

    names: list[str] = []
    global_options.values["timeout"] = _REQUEST_TIMEOUT

    def collect_names() -> None:
        try:
            names.extend(find_names(global_options.client()))
        except QctlError as error:
            names.extend(error.partial or [])

    # The timeout applies to each request. The thread puts a limit on all requests together.
    lookup = threading.Thread(target=collect_names, daemon=True)
    lookup.start()
    lookup.join(_LOOKUP_SECONDS)
    return [name for name in names if name.isprintable()]
