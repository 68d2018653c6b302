"""top's Textual app: its layout, its key bindings and its refresh loop.

Every call to Redis runs in a thread, so that a slow server never freezes the screen or the keys.
"""

import math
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
from qctl.cli.top.actions import SHORTCUT_BY_VERB, Action, Verb
from qctl.cli.top.dialogs import ConfirmDialog, HelpDialog
from qctl.cli.top.pages import TopPage
from qctl.cli.top.row import TableRow
from qctl.cli.top.table_view import PageState, TableView
from qctl.errors import QctlError, Unavailable
from qctl.input.durations import format_rough
from qctl.text import escape_unprintable

_MAX_TICK_SECONDS = 0.25
# After a load, top waits at least this many times as long as the load took, to spare a busy server.
_LOAD_PAUSE_FACTOR = 2
_SLOW_LOAD_SECONDS = 2.0  # after this time, the header says "waiting for Redis"
_NOTICE_SECONDS = 8.0
_PAGE_STEP = 10  # rows
_ALL_ROWS = 1_000_000_000  # a step that reaches either end of any table


class ThreadFinished(Message):
    """Carries the result of a background thread, or its exception, to the UI thread."""

    def __init__(self, result: object, callback: Callable[[Any], object]) -> None:
        super().__init__()
        self.result = result
        self.callback = callback


class TopApp(App[None]):
    """Shows the last of a stack of pages. Enter pushes a page, and Esc pops one."""

    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = None
    CSS = """
    #server, #title, #keys { height: 1; background: $panel; }
    TableView { height: 1fr; }
    #details { height: 8; border-top: solid $panel; }
    #status { height: auto; max-height: 3; }
    Input, Input:focus { display: none; height: 1; border: none; padding: 0; }
    Input.open, Input.open:focus { display: block; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        ("up,k", "move(-1)"),
        ("down,j", "move(1)"),
        ("pageup", f"move(-{_PAGE_STEP})"),
        ("pagedown", f"move({_PAGE_STEP})"),
        ("home", f"move(-{_ALL_ROWS})"),
        ("end", f"move({_ALL_ROWS})"),
        ("enter", "open"),
        ("escape", "leave"),
        ("slash", "filter"),
        ("question_mark", "help"),
        ("s", "sort"),
        ("S", "reverse"),
        ("v", "payload"),
        *((shortcut, f"change('{verb}')") for verb, shortcut in SHORTCUT_BY_VERB.items()),
        ("q", "quit"),
        Binding("ctrl+c", "quit", priority=True),
    ]

    def __init__(
        self, pages: list[TopPage], client: Client, may_write: bool, interval: float
    ) -> None:
        super().__init__()
        # An exception other than a QctlError is a bug. It ends the app, and the caller raises it.
        self.unexpected_error: Exception | None = None
        self._client = client
        self._may_write = may_write
        self._refresh_interval = interval
        self._page_stack = [PageState(page) for page in pages]
        self._load_started_at: dict[TopPage, float] = {}  # has only the pages that are loading
        self._next_load_at = 0.0
        self._is_previewing = False  # whether a confirmation dialog waits for its preview
        self._notice = Text()
        self._notice_until = 0.0

        self._server_bar = Static(id="server")
        self._title_bar = Static(id="title")
        self._table_view = TableView()
        self._table_view.page_state = self._current_page
        self._details_panel = Static(id="details")
        self._status_line = Static(id="status")
        self._filter_input = Input(placeholder="filter", select_on_focus=False)
        self._shortcut_bar = Static(id="keys")

    @property
    def _current_page(self) -> PageState:
        return self._page_stack[-1]

    def compose(self) -> ComposeResult:
        yield self._server_bar
        yield self._title_bar
        yield self._table_view
        yield self._details_panel
        yield self._status_line
        yield self._filter_input
        yield self._shortcut_bar

    def on_mount(self) -> None:
        self.set_interval(min(self._refresh_interval, _MAX_TICK_SECONDS), self._tick)
        self._reload_now()

    # Background threads

    def _run_in_thread(self, work: Callable[[], Any], callback: Callable[[Any], object]) -> None:
        """Run `work` in a thread, and pass its result or QctlError to `callback` on the UI thread.

        The thread is a daemon, so that a call that hangs cannot keep top from exiting.
        """

        def run() -> None:
            try:
                result = work()
            except Exception as error:
                result = error
            self.post_message(ThreadFinished(result, callback))

        threading.Thread(target=run, daemon=True).start()

    def on_thread_finished(self, message: ThreadFinished) -> None:
        result = message.result
        if isinstance(result, Exception) and not isinstance(result, QctlError):
            self.unexpected_error = result
            self.exit()
        else:
            message.callback(result)
            self._redraw()

    # Loading rows

    def _reload_now(self) -> None:
        self._next_load_at = time.monotonic()
        self._tick()
        self._redraw()

    def _tick(self) -> None:
        """Start a load of the current page if one is due, and update the header and status line."""
        state = self._current_page
        now = time.monotonic()
        if now >= self._next_load_at and state.page not in self._load_started_at:
            self._load_started_at[state.page] = now
            self._run_in_thread(state.page.load_rows, partial(self._finish_load, state))
        self._draw_server_bar(now)
        self._draw_status_line(now)

    def _finish_load(self, state: PageState, result: list[TableRow] | QctlError) -> None:
        now = time.monotonic()
        started = self._load_started_at.pop(state.page)
        error = result if isinstance(result, QctlError) else state.page.partial_error
        state.error_text = output.redact_secrets(error.cause) if error else ""
        state.is_outage = isinstance(error, Unavailable)
        if not isinstance(result, QctlError):
            state.loaded_at = now
            state.set_rows(result)
        # If `_reload_now` ran during this load, these rows may be outdated, and a load stays due.
        was_reload_requested = started < self._next_load_at
        if state is self._current_page and not was_reload_requested:
            min_pause = 0 if error else _LOAD_PAUSE_FACTOR * (now - started)
            self._next_load_at = now + max(self._refresh_interval, min_pause)

    # Drawing

    def _redraw(self) -> None:
        state = self._current_page
        row = state.selected_row
        now = time.monotonic()
        self._table_view.page_state = state
        self._draw_title_bar()
        self._details_panel.update(Text("\n").join(row.details() if row else ()))
        self._draw_shortcut_bar()
        self._draw_server_bar(now)
        self._draw_status_line(now)
        self._table_view.refresh()

    def _draw_server_bar(self, now: float) -> None:
        """Show the server and the namespace, after a warning if the figures are not current."""
        state = self._current_page
        is_slow = now - self._load_started_at.get(state.page, now) > _SLOW_LOAD_SECONDS
        age = "" if state.rows is None else f", as of {format_rough(now - state.loaded_at)} ago"
        text = Text(no_wrap=True, overflow="ellipsis")
        if state.error_text:
            label = "OUTAGE" if state.is_outage else "ERROR"
            text.append(f" {label}{age} ", "bold white on red")
        elif is_slow or state.rows is None:
            text.append(f" waiting for Redis{age} ", "black on yellow")
        if text:
            text.append(" ")
        text.append(
            escape_unprintable(f"{self._client.address}  namespace {self._client.namespace}")
        )
        self._server_bar.update(text)

    def _draw_status_line(self, now: float) -> None:
        """Show the latest notice, and why the figures are stale."""
        lines = []
        if now < self._notice_until:
            lines.append(self._notice)
        if error_text := self._current_page.error_text:
            lines.append(Text(f"stale: {escape_unprintable(error_text)}", "bold red"))
        self._status_line.update(Text("\n").join(lines))

    def _draw_title_bar(self) -> None:
        state = self._current_page
        breadcrumbs = " > ".join(each.page.title for each in self._page_stack)
        order = []
        if state.sort_column:
            order.append(f"by {state.sort_column}")
        if state.is_reversed:
            order.append("reversed")
        active_filter = f"/{state.filter_text}" if state.filter_text else ""
        text = Text.assemble((escape_unprintable(breadcrumbs), "bold"), no_wrap=True)
        for remark in (state.page.subtitle, active_filter, " ".join(order)):
            if remark:
                text.append(f"  {escape_unprintable(remark)}")
        self._title_bar.update(text)

    def _draw_shortcut_bar(self) -> None:
        """List the keys that would do something on the selected row, as far as they fit."""
        row = self._current_page.selected_row
        hints = []
        if row and self._may_write:
            hints += [f"{SHORTCUT_BY_VERB[verb]} {verb}" for verb in row.actions()]
        if row and row.payload_page:
            hints.append("v payload")
        if row and row.child_page:
            hints.append("Enter open")
        if len(self._page_stack) > 1:
            hints.append("Esc back")
        hints += ["/ filter", "s sort"]
        mode = ("WRITE  ", "bold red") if self._may_write else ("read-only  ", "green")

        def build_bar() -> Text:
            return Text.assemble(mode, "  ".join([*hints, "? help", "q quit"]))

        while len(hints) > 1 and len(build_bar()) > self.size.width:
            hints.pop()
        self._shortcut_bar.update(build_bar())

    def _show_notice(
        self, text: str, style: str = "yellow", seconds: float = _NOTICE_SECONDS
    ) -> None:
        self._notice = Text(escape_unprintable(output.redact_secrets(text)), style)
        self._notice_until = time.monotonic() + seconds
        self._redraw()

    # Navigating and sorting

    def action_move(self, steps: int) -> None:
        state = self._current_page
        state.move_cursor_to(state.cursor + steps)
        self._redraw()

    def action_open(self) -> None:
        row = self._current_page.selected_row
        if row and row.child_page:
            self._push_page(row.child_page())

    def action_payload(self) -> None:
        row = self._current_page.selected_row
        if row and row.payload_page:
            self._push_page(row.payload_page())
        else:
            self._show_notice("only a message has a payload")

    def _push_page(self, page: TopPage) -> None:
        self._page_stack.append(PageState(page))
        self._reload_now()

    def action_leave(self) -> None:
        """Clear the filter. If there is none, go back to the previous page."""
        if self._current_page.filter_text or self._filter_input.has_class("open"):
            self._close_filter_input()
            self._apply_filter("")
        elif len(self._page_stack) > 1:
            self._page_stack.pop()
            self._reload_now()

    def action_help(self) -> None:
        self.push_screen(HelpDialog())

    def action_sort(self) -> None:
        self._current_page.select_next_sort_column()
        self._apply_sort()

    def action_reverse(self) -> None:
        self._current_page.is_reversed = not self._current_page.is_reversed
        self._apply_sort()

    def _apply_sort(self) -> None:
        self._current_page.filter_and_sort()
        self._current_page.cursor = 0
        self._redraw()

    # Filtering

    def action_filter(self) -> None:
        self._filter_input.value = self._current_page.filter_text
        self._filter_input.add_class("open")
        self.screen.set_focus(self._filter_input)

    def on_input_changed(self, event: Input.Changed) -> None:
        if self._filter_input.has_class("open"):
            self._apply_filter(event.value)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self._close_filter_input()
        self._apply_filter(event.value)

    def _apply_filter(self, text: str) -> None:
        state = self._current_page
        state.filter_text = text
        state.filter_and_sort()
        if text:
            state.cursor = 0
        self._redraw()

    def _close_filter_input(self) -> None:
        self._filter_input.remove_class("open")
        self.screen.set_focus(None)

    # Changing a queue: preview, confirm, run, show the result

    def action_change(self, verb: Verb) -> None:
        if not self._may_write:
            self._show_notice("top is read-only. To change anything, start it with --write")
            return
        row = self._current_page.selected_row
        action = row.actions().get(verb) if row else None
        if not action:
            self._show_notice(f"there is nothing to {verb} here")
        elif not self._is_previewing:
            self._is_previewing = True
            self._run_in_thread(action.preview, partial(self._confirm_change, action))

    def _confirm_change(self, action: Action, preview: str | QctlError) -> None:
        self._is_previewing = False
        if isinstance(preview, QctlError):
            self._show_notice(str(preview), "bold red")
        else:
            with_preview = action._replace(question=f"{action.question} {preview}")
            self.push_screen(ConfirmDialog(with_preview), partial(self._start_change, action))

    def _start_change(self, action: Action, is_confirmed: bool | None) -> None:
        if is_confirmed:
            self._show_notice(f"running {action.command}", seconds=math.inf)
            self._run_in_thread(action.run, self._finish_change)

    def _finish_change(self, result: str | QctlError) -> None:
        self._show_notice(str(result), "bold red" if isinstance(result, QctlError) else "green")
        self._reload_now()
