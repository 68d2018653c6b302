"""What core commands have to say on a queue that PHP workers share."""

from contextlib import suppress

from qctl.cli import output, settings
from qctl.connection.store import Store
from qctl.errors import QctlError
from qctl.text import counted


def _is_shared(store: Store) -> bool:
    from qctl.foreign.utopia import state

    with suppress(QctlError):  # the command itself has succeeded
        return state.is_shared(store)
    return False


def warn_of_delay(store: Store) -> None:
    if _is_shared(store):
        output.note(
            "PHP workers ignore delayed messages: they see one only after a qctl claim, work, "
            f"reclaim or drain has moved it. Keep this running: "
            f"{settings.command('drain', store.name, '--every 1s')}"
        )


def warn_of_pause(store: Store) -> None:
    if _is_shared(store):
        output.note("PHP workers ignore a pause, and go on consuming. Stop them to stop the queue.")


def mention_processing(store: Store) -> None:
    from qctl.foreign.utopia import state

    with suppress(QctlError):
        if (stock := state.stock(store)) and stock.processing:
            output.note(
                f"{store.name}: left alone {counted(stock.processing, 'entry', 'entries')} in "
                "Utopia's processing list. For those, see: "
                + settings.command("utopia reclaim", store.name, "--older-than 15m")
            )


def mention_lists(store: Store) -> None:
    from qctl.foreign.utopia import state

    with suppress(QctlError):
        if (stock := state.stock(store)) and stock.total:
            output.note(
                f"not included: {counted(stock.total, 'entry', 'entries')} in Utopia's own lists. "
                "qctl utopia reclaim and retry bring them to pending."
            )
