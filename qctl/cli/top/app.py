"""top's screen, its keys, and the threads that keep Redis from holding either up."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widgets import Input, Static

from qctl.blocking import Client
from qctl.cli import output
from qctl.cli.top.actions import KEYS, Action, Verb
from qctl.cli.top.dialogs import Help, Question
from qctl.cli.top.pages import Page, Row
from qctl.cli.top.rows import Place, Rows
from qctl.errors import QctlError, Unavailable
from qctl.input.durations import rough
from qctl.text import printable

_REST = 2  # times the length of a look, where that is longer than the interval
_SLOW = 2.0  # seconds, after which a look that is not back is told of
_NEWS_SECONDS = 8.0
_PARTS = ("server", "title", "details", "status", "keys")


class _Returned(Message):
    def __init__(self, handle: Callable[[], object]) -> None:
        super().__init__()
        self.handle = handle


class Top(App[None]):
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = None
    CSS = """
    #server, #title, #keys { height: 1; background: $panel; }
    Rows { height: 1fr; }
    #details { height: 8; border-top: solid $panel; }
    #status { height: auto; max-height: 3; }
    Input, Input:focus { display: none; height: 1; border: none; padding: 0; }
    Input.open, Input.open:focus { display: block; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        ("up,k", "move(-1)"),
        ("down,j", "move(1)"),
        ("pageup", "move(-10)"),
        ("pagedown", "move(10)"),
        ("home", "move(-1000000000)"),
        ("end", "move(1000000000)"),
        ("enter", "open"),
        ("escape", "leave"),
        ("slash", "filter"),
        ("question_mark", "help"),
        ("s", "sort"),
        ("S", "reverse"),
        ("v", "payload"),
        *((key, f"change('{verb}')") for verb, key in KEYS.items()),
        ("q", "quit"),
        Binding("ctrl+c", "quit", priority=True),
    ]

    def __init__(self, pages: list[Page], client: Client, may_write: bool, interval: float) -> None:
        super().__init__()
        self.failure: Exception | None = None  # a bug, for the caller to report
        self.places = [Place(page) for page in pages]
        self._client, self._may_write, self._interval = client, may_write, interval
        self._looking: dict[Page, float] = {}  # since when
        self._look_at = 0.0
        self._is_asking = False  # a question is being prepared
        self._news, self._news_until = Text(), 0.0
        self._rows, self._filter = Rows(), Input(placeholder="filter", select_on_focus=False)
        self._parts = {name: Static(id=name) for name in _PARTS}
        self._rows.place = self.place

    @property
    def place(self) -> Place:
        return self.places[-1]

    def compose(self) -> ComposeResult:
        server, title, details, status, keys = self._parts.values()
        yield from (server, title, self._rows, details, status, self._filter, keys)

    def on_mount(self) -> None:
        self.set_interval(min(self._interval, 0.25), self._tick)
        self._arrive()

    def _in_thread(self, work: Callable[[], Any], then: Callable[[Any], object]) -> None:
        """`then` gets the result or the error. No thread keeps top from ending."""

        def run() -> None:
            try:
                result = work()
            except Exception as error:
                result = error
            self.post_message(_Returned(partial(self._deliver, then, result)))

        threading.Thread(target=run, daemon=True).start()

    def _deliver(self, then: Callable[[Any], object], result: object) -> None:
        if isinstance(result, Exception) and not isinstance(result, QctlError):
            self.failure = result
            self.exit()
        else:
            then(result)
            self._draw()

    def on__returned(self, message: _Returned) -> None:
        message.handle()

    def _tick(self) -> None:
        place, now = self.place, time.monotonic()
        if now >= self._look_at and place.page not in self._looking:
            self._looking[place.page] = now
            self._in_thread(place.page.look, partial(self._looked, place))
        self._draw_state(now)

    def _looked(self, place: Place, result: list[Row] | QctlError) -> None:
        now = time.monotonic()
        began = self._looking.pop(place.page)
        problem = result if isinstance(result, QctlError) else place.page.problem
        place.failure = output.concealed(problem.cause) if problem else ""
        place.is_outage = isinstance(problem, Unavailable)
        if not isinstance(result, QctlError):
            place.seen_at = now
            place.update(result)
        if place is self.place and began >= self._look_at:  # or a change has asked for another
            self._look_at = now + max(self._interval, 0 if problem else _REST * (now - began))

    def _draw_state(self, now: float) -> None:
        """The header says whether the figures are current, and the status line why not."""
        place = self.place
        is_slow = now - self._looking.get(place.page, now) > _SLOW
        age = "" if place.rows is None else f", as of {rough(now - place.seen_at)} ago"
        header = Text(no_wrap=True, overflow="ellipsis")
        if place.failure:
            header.append(f" {'OUTAGE' if place.is_outage else 'ERROR'}{age} ", "bold white on red")
        elif is_slow or place.rows is None:
            header.append(f" waiting for Redis{age} ", "black on yellow")
        where = f"{self._client.address}  namespace {self._client.namespace}"
        header.append(f"{' ' * bool(header)}{printable(where)}")
        said = [self._news] if now < self._news_until else []
        said += [Text(f"stale: {printable(place.failure)}", "bold red")] if place.failure else []
        self._parts["server"].update(header)
        self._parts["status"].update(Text("\n").join(said))

    def _keys(self) -> Text:
        """Only those that would do something on this row."""
        row = self.place.row
        offered = row.actions() if row and self._may_write else {}
        keys = [f"{KEYS[verb]} {verb}" for verb in offered] + ["v payload"] * bool(
            row and row.payload
        )
        keys += ["Enter open"] * bool(row and row.open) + ["Esc back"] * (len(self.places) > 1)
        keys += ["/ filter", "s sort"]
        mode = ("WRITE  ", "bold red") if self._may_write else ("read-only  ", "green")
        while (
            keys[1:] and len("  ".join([mode[0], *keys, "? help", "q quit"])) > self.size.width + 2
        ):
            keys.pop()
        return Text.assemble(mode, "  ".join([*keys, "? help", "q quit"]))

    def _draw(self) -> None:
        place = self._rows.place = self.place
        path = " > ".join(each.page.title for each in self.places)
        order = f"by {place.sorted_by}" * bool(place.sorted_by) + " reversed" * place.is_reversed
        remarks = [place.page.remark, place.filter and f"/{place.filter}", order.strip()]
        title = Text.assemble((printable(path), "bold"), no_wrap=True)
        title.append(printable("".join(f"  {remark}" for remark in remarks if remark)))
        self._parts["title"].update(title)
        self._parts["details"].update(Text("\n").join(place.row.details() if place.row else ()))
        self._parts["keys"].update(self._keys())
        self._draw_state(time.monotonic())
        self._rows.refresh()

    def _arrive(self) -> None:
        self._look_at = time.monotonic()
        self._tick()
        self._draw()

    def _tell(self, text: str, style: str = "yellow", seconds: float = _NEWS_SECONDS) -> None:
        self._news = Text(printable(output.concealed(text)), style)
        self._news_until = time.monotonic() + seconds
        self._draw()

    def action_move(self, steps: int) -> None:
        self.place.move(steps)
        self._draw()

    def action_open(self) -> None:
        if (row := self.place.row) and row.open:
            self.places.append(Place(row.open()))
            self._arrive()

    def action_payload(self) -> None:
        if (row := self.place.row) and row.payload:
            self.places.append(Place(row.payload()))
            self._arrive()
        else:
            self._tell("only a message has a payload")

    def action_sort(self) -> None:
        self.place.sort_by_next_column()
        self._show_from_the_top()

    def action_reverse(self) -> None:
        self.place.is_reversed = not self.place.is_reversed
        self._show_from_the_top()

    def _show_from_the_top(self) -> None:
        self.place.sift()
        self.place.cursor = 0
        self._draw()

    def action_leave(self) -> None:
        if self.place.filter or self._filter.has_class("open"):
            self._close_filter()
            self._set_filter("")
        elif len(self.places) > 1:
            self.places.pop()
            self._arrive()

    def action_filter(self) -> None:
        self._filter.value = self.place.filter
        self._filter.add_class("open")
        self.screen.set_focus(self._filter)

    def on_input_changed(self, event: Input.Changed) -> None:
        if self._filter.has_class("open"):
            self._set_filter(event.value)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self._close_filter()
        self._set_filter(event.value)

    def _set_filter(self, text: str) -> None:
        self.place.filter = text
        self.place.sift()
        if text:
            self.place.cursor = 0
        self._draw()

    def _close_filter(self) -> None:
        self._filter.remove_class("open")
        self.screen.set_focus(None)

    def action_help(self) -> None:
        self.push_screen(Help())

    def action_change(self, verb: Verb) -> None:
        if not self._may_write:
            self._tell("top is read-only. To change anything, start it with --write")
        elif action := self.place.row and self.place.row.actions().get(verb):
            if not self._is_asking:
                self._is_asking = True
                self._in_thread(action.preview, partial(self._ask, action))
        else:
            self._tell(f"there is nothing to {verb} here")

    def _ask(self, action: Action, preview: str | QctlError) -> None:
        self._is_asking = False
        if isinstance(preview, QctlError):
            self._tell(str(preview), "bold red")
        else:
            asked = action._replace(question=f"{action.question} {preview}")
            self.push_screen(Question(asked), partial(self._answered, action))

    def _answered(self, action: Action, is_yes: bool | None) -> None:
        if is_yes:
            self._tell(f"running {action.command}", seconds=float("inf"))
            self._in_thread(action.run, self._changed)

    def _changed(self, result: str | QctlError) -> None:
        self._tell(str(result), "bold red" if isinstance(result, QctlError) else "green")
        self._arrive()
