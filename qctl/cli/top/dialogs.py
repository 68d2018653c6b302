"""top's two dialogs: the help, and the confirmation before a change."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from qctl.cli.top.actions import Action
from qctl.text import escape_unprintable

# To fit a terminal of 80 by 24, this has at most 22 lines of 74 characters.
_HELP_TEXT = """\
Up, Down, j, k   move the cursor; also PgUp, PgDn, Home and End
Enter            open the selected queue, state, reason or message
Esc              clear the filter, or go back
/                filter the rows by name or text
s, S             s sorts by the next column, and S reverses the order
v                show the message's payload, which may contain secrets
q                quit

With --write only. Each asks first, and shows the equivalent command:
r                retry the message, or all with this reason or state
c                cancel the message
x                quarantine the message
p                pause or resume the queue
R                reclaim a queue's expired claims, or a worker's claims

! marks a queue with a problem, and ? a queue whose health is unknown.
TREND charts the number of pending messages over the last refreshes.
A narrow screen hides TREND first, and then IN/S and DONE/S.

Esc closes this help."""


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


class HelpDialog(_Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [("escape,q,question_mark,enter", "dismiss(False)")]

    def __init__(self) -> None:
        super().__init__(Text(_HELP_TEXT))


class ConfirmDialog(_Dialog):
    """Asks yes or no. Enter does nothing here, because people press it often and by habit."""

    BINDINGS: ClassVar[list[BindingType]] = [
        ("y", "dismiss(True)"),
        ("n,escape,q", "dismiss(False)"),
    ]

    def __init__(self, action: Action) -> None:
        question = Text(escape_unprintable(action.question), "bold")
        command = Text(escape_unprintable(action.command), "cyan")
        super().__init__(Text.assemble(question, "\n\n", command, "\n\ny: yes   n: no"))
