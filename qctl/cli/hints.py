"""What a command adds on stderr once it has done its work. A failure here changes nothing."""

from contextlib import suppress

from qctl.blocking import Queue
from qctl.cli import global_options, output
from qctl.errors import NotFound, QctlError
from qctl.models import UTOPIA_RECLAIM, UTOPIA_STATES
from qctl.text import counted, shell_word


def if_absent(queue: str | None) -> None:
    """Say if there is no such queue or, with no name, none at all."""
    try:
        global_options.client().expect(queue)
    except NotFound as error:
        output.note(str(error))
    except QctlError:
        pass


def if_first_publish_was_untracked(queue: str, id: str) -> None:
    with suppress(QctlError):
        if not global_options.queue(queue).status(id).tracked:
            output.note(
                f"no result of {id} is kept: the first publish of an id decides its tracking"
            )


def if_retries_wait(queue: str) -> None:
    with suppress(QctlError):
        if global_options.queue(queue).inspect().delayed:
            retries = global_options.command("inspect", queue, "--by-reason --state delayed")
            output.note(f"for those that wait for another attempt: {retries}")


def if_unblocked(queue: Queue, count: int) -> None:
    with suppress(QctlError):
        if count and queue.inspect().pending:
            keys = counted(count, "key goes", "keys go")
            output.note(f"{queue.name}: {keys} on without the message that was blocking")


def if_key_is_blocked_otherwise(queue: Queue, key: str, state: str) -> None:
    with suppress(QctlError):
        for other in {"failed", "quarantined"} - {state}:
            if any(message.blocking for message in queue.messages(other, key=key)):
                flags = f"--key {shell_word(key)} --state {other}"
                output.note(
                    f"for what blocks it: {global_options.command('retry', queue.name, flags)}"
                )


def if_quarantined_stay(queue: Queue) -> None:
    with suppress(QctlError):
        if count := queue.inspect().quarantined:
            retry = global_options.command("retry", queue.name, "--all --state quarantined")
            left = counted(count, "quarantined message")
            output.note(f"{queue.name}: left {left} alone. For the quarantine, run: {retry}")


def if_untracked(queue: str) -> None:
    with suppress(QctlError):
        if "track" not in global_options.queue(queue).config().features:
            output.note(f"the result was not kept: no message of {queue} is tracked")


def _if_shared_with_php(queue: str, note: str) -> None:
    with suppress(QctlError):
        if global_options.queue(queue).utopia.is_shared():
            output.note(note)


def php_ignores_delays(queue: str) -> None:
    sweep = global_options.command("drain", queue, "--every 1s")
    _if_shared_with_php(
        queue,
        "PHP workers ignore delayed messages: they see one only after a qctl claim, work, reclaim "
        f"or drain has moved it. Keep this running: {sweep}",
    )


def php_ignores_a_pause(queue: str) -> None:
    _if_shared_with_php(
        queue, "PHP workers ignore a pause, and go on consuming. Stop them to stop the queue."
    )


def php_ignores_limits(queue: str) -> None:
    _if_shared_with_php(queue, "PHP workers ignore limits, and do not count toward them.")


def php_processing(queue: str) -> None:
    with suppress(QctlError):
        if (stock := global_options.queue(queue).utopia.inspect()) and stock.held:
            output.note(
                f"{queue}: left alone {counted(stock.held, 'entry', 'entries')} in "
                "Utopia's processing list and reservations. For those, see: "
                + global_options.command("utopia reclaim", queue, UTOPIA_RECLAIM)
            )


def php_lists(queue: str, state: str = "all") -> None:
    with suppress(QctlError):
        if (
            state not in UTOPIA_STATES
            and (stock := global_options.queue(queue).utopia.inspect())
            and stock.total
        ):
            output.note(
                f"not included: {counted(stock.total, 'entry', 'entries')} in Utopia's own lists. "
                "qctl utopia reclaim and retry bring them to pending."
            )
