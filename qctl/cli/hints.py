"""Advice that a command prints on stderr after it has done its work.

Each function checks whether its advice applies. If that check fails, the error is ignored, because
the command itself has succeeded.
"""

from contextlib import suppress

from qctl.blocking import Queue
from qctl.cli import global_options, output
from qctl.errors import NotFound, QctlError
from qctl.models import UTOPIA_RECLAIM_FLAGS, UTOPIA_STATES
from qctl.text import format_count, shell_quote


def note_missing_queue(queue_name: str | None) -> None:
    """Say so if the queue does not exist. With None, say so if the namespace has no queue."""
    try:
        global_options.client().expect(queue_name)
    except NotFound as error:
        output.note(str(error))
    except QctlError:
        pass


def note_untracked_message(queue_name: str, id: str) -> None:
    with suppress(QctlError):
        if not global_options.queue(queue_name).status(id).tracked:
            output.note(
                f"no result of {id} is kept: the first publish of this id did not track it, "
                "and a repeat cannot turn tracking on"
            )


def note_untracked_queue(queue_name: str) -> None:
    with suppress(QctlError):
        if "track" not in global_options.queue(queue_name).config().features:
            output.note(f"the result was not kept: no message of {queue_name} is tracked")


def note_delayed_retries(queue_name: str) -> None:
    with suppress(QctlError):
        if global_options.queue(queue_name).inspect().delayed:
            command = global_options.suggest_command(
                "inspect", queue_name, "--by-reason --state delayed"
            )
            output.note(f"to count the messages that are waiting for a retry, run: {command}")


def note_unblocked_keys(queue: Queue, key_count: int) -> None:
    with suppress(QctlError):
        if key_count and queue.inspect().pending:
            keys_go = format_count(key_count, "key goes", "keys go")
            output.note(
                f"{queue.name}: {keys_go} on, because the dead letter that blocked the "
                "ordering key was removed"
            )


def note_key_blocked_in_other_state(queue: Queue, key: str, retried_state: str) -> None:
    """Say so if the ordering key is blocked by a dead letter in a state that was not retried."""
    with suppress(QctlError):
        for state in {"failed", "quarantined"} - {retried_state}:
            if any(message.blocking for message in queue.messages(state, key=key)):
                flags = f"--key {shell_quote(key)} --state {state}"
                command = global_options.suggest_command("retry", queue.name, flags)
                output.note(f"a {state} message blocks this ordering key. To retry it: {command}")


def note_quarantined_not_retried(queue: Queue) -> None:
    with suppress(QctlError):
        if count := queue.inspect().quarantined:
            command = global_options.suggest_command(
                "retry", queue.name, "--all --state quarantined"
            )
            messages = format_count(count, "quarantined message")
            output.note(
                f"{queue.name}: left {messages} alone. "
                f"To retry quarantined messages, run: {command}"
            )


def _note_if_shared_with_php(queue_name: str, note: str) -> None:
    with suppress(QctlError):
        if global_options.queue(queue_name).utopia.is_shared():
            output.note(note)


def note_php_ignores_delays(queue_name: str) -> None:
    command = global_options.suggest_command("drain", queue_name, "--every 1s")
    _note_if_shared_with_php(
        queue_name,
        "PHP workers ignore delayed messages. They see a delayed message only after qctl claim, "
        f"work, reclaim or drain has made it pending. Keep this running: {command}",
    )


def note_php_ignores_pause(queue_name: str) -> None:
    _note_if_shared_with_php(
        queue_name,
        "PHP workers ignore a pause, and keep consuming. To stop the queue, stop those workers.",
    )


def note_php_ignores_limits(queue_name: str) -> None:
    _note_if_shared_with_php(
        queue_name, "PHP workers ignore limits, and their jobs do not count toward the limits."
    )


def note_php_jobs_not_reclaimed(queue_name: str) -> None:
    with suppress(QctlError):
        utopia = global_options.queue(queue_name).utopia.inspect()
        if utopia and utopia.in_flight:
            entries = format_count(utopia.in_flight, "entry", "entries")
            command = global_options.suggest_command(
                "utopia reclaim", queue_name, UTOPIA_RECLAIM_FLAGS
            )
            output.note(
                f"{queue_name}: did not reclaim {entries} in Utopia's processing list and "
                f"reservations. To reclaim from PHP workers, see: {command}"
            )


def note_php_lists_not_included(queue_name: str, state: str = "all") -> None:
    if state in UTOPIA_STATES:
        return
    with suppress(QctlError):
        utopia = global_options.queue(queue_name).utopia.inspect()
        if utopia and utopia.total:
            entries = format_count(utopia.total, "entry", "entries")
            output.note(
                f"not included: {entries} in Utopia's own lists. "
                "To make them pending, use qctl utopia reclaim or qctl utopia retry."
            )
