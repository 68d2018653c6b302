"""What top shows over its table: the help, and the question before a change."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from qctl.cli.top.actions import Action
from qctl.text import printable

_HELP = """\
Up, Down, j, k   move; also PgUp, PgDn, Home and End
Enter            look into a queue, a state, a reason or a message
Esc              clear the filter, or go back
/                filter by name or text
s, S             sort by the next column; reverse the order
v                show this message's payload, which may hold secrets
q                quit

With --write, each after a question that shows the equivalent command:
r                retry this message, this reason or this state
c                cancel this message
x                quarantine this message
p                pause or resume this queue
R                reclaim: a queue's expired claims, or all of an owner's

! and ? mark a queue with a problem. TREND is its pending count.
A narrow screen leaves out TREND, and then the rates.

Esc closes this."""


class _Dialog(ModalScreen[bool]):
    DEFAULT_CSS = """
    _Dialog { align: center middle; }
    _Dialog > VerticalScroll {
        width: 78; max-width: 100%; height: auto; max-height: 100%;
        padding: 0 1; border: round $accent; background: $surface;
    }
    """

    def __init__(self, text: Text) -> None:
        super().__init__()
        self._text = text

    def compose(self) -> ComposeResult:
        yield VerticalScroll(Static(self._text))


class Help(_Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [("escape,q,question_mark,enter", "dismiss(False)")]

    def __init__(self) -> None:
        super().__init__(Text(_HELP))


class Question(_Dialog):
    """Enter is no answer, since it is the key that people press most."""

    BINDINGS: ClassVar[list[BindingType]] = [
        ("y", "dismiss(True)"),
        ("n,escape,q", "dismiss(False)"),
    ]

    def __init__(self, action: Action) -> None:
        question, command = printable(action.question), printable(action.command)
        super().__init__(
            Text.assemble((question, "bold"), "\n\n", (command, "cyan"), "\n\ny: yes   n: no")
        )
