"""top's table widget, and the state that it draws.

Textual's DataTable is not used, because a refresh here should cost only the rows on the screen.
"""

from dataclasses import dataclass, field

from rich.text import Text
from textual import events
from textual.widget import Widget

from qctl.cli.top.pages import TopPage
from qctl.cli.top.row import TableRow

_MIN_TEXT_WIDTH = 8
# Optional columns are hidden before a text column shrinks below this width.
_COMFORTABLE_TEXT_WIDTH = 20
_UNSORTABLE_COLUMNS = ("", "TREND")
_CURSOR_STYLE = "on #2b4a6f bold"


@dataclass
class PageState:
    """An open page: the rows that were last loaded, and the user's filter, sort and position."""

    page: TopPage
    rows: list[TableRow] | None = None  # None until the first load has succeeded
    filtered_rows: list[TableRow] = field(default_factory=list)  # in the order of display
    content_widths: dict[str, int] = field(default_factory=dict)  # by heading, with nothing cut
    filter_text: str = ""
    sort_column: str | None = None  # a heading, or None for the page's own order
    is_reversed: bool = False
    cursor: int = 0  # an index into `filtered_rows`
    first_visible: int = 0  # the index of the row at the top of the screen
    loaded_at: float = 0  # from `time.monotonic`
    error_text: str = ""  # why the last load failed or was incomplete
    is_outage: bool = False  # whether that error is that Redis or a shard cannot be reached

    @property
    def selected_row(self) -> TableRow | None:
        return self.filtered_rows[self.cursor] if self.filtered_rows else None

    def set_rows(self, rows: list[TableRow]) -> None:
        self.rows = rows
        widths: dict[str, int] = {}
        for row in rows:
            for heading, cell in row.cells.items():
                widths[heading] = max(widths.get(heading, len(heading)), cell.cell_len)
        self.content_widths = widths
        self.filter_and_sort()

    def filter_and_sort(self) -> None:
        """Rebuild `filtered_rows`. The cursor follows its row, or stays put if the row is gone."""
        selected = self.selected_row
        rows = [row for row in self.rows or [] if self._matches_filter(row)]
        heading = self.sort_column
        if heading is not None and heading in self.content_widths:
            rows.sort(key=lambda row: _sort_key(row, heading))
        if self.is_reversed:
            rows.reverse()
        self.filtered_rows = rows
        if selected:
            matches = (n for n, row in enumerate(rows) if row.identity == selected.identity)
            self.cursor = next(matches, self.cursor)
        self.move_cursor_to(self.cursor)  # there may be fewer rows than before

    def _matches_filter(self, row: TableRow) -> bool:
        needle = self.filter_text.casefold()
        cells = (row.cells[heading] for heading in self.page.text_columns if heading in row.cells)
        return any(needle in cell.plain.casefold() for cell in cells)

    def select_next_sort_column(self) -> None:
        """Cycle through the columns. After the last column comes the page's own order again."""
        sortable = [name for name in self.content_widths if name not in _UNSORTABLE_COLUMNS]
        cycle = [None, *sortable]
        position = cycle.index(self.sort_column) if self.sort_column in cycle else 0
        self.sort_column = cycle[(position + 1) % len(cycle)]
        self.is_reversed = False

    def move_cursor_to(self, index: int) -> None:
        """Move the cursor to the row nearest to `index`."""
        self.cursor = max(0, min(index, len(self.filtered_rows) - 1))

    def scroll_to_cursor(self, height: int) -> None:
        """Scroll as little as needed to show the cursor and to fill a screen of `height` rows."""
        last_full_screen = max(0, len(self.filtered_rows) - height)
        first = min(self.first_visible, self.cursor, last_full_screen)
        self.first_visible = max(first, self.cursor - height + 1)


def _sort_key(row: TableRow, heading: str) -> tuple[float, str]:
    """Sort numbers from the largest down, and text from A to Z, ignoring a problem mark."""
    if heading in row.sort_values:
        return -(row.sort_values[heading] or 0), ""
    return 0, row.cells.get(heading, Text()).plain.lstrip("!? ").casefold()


def _line_width(widths: dict[str, int], gap: int = 1) -> int:
    return sum(widths.values()) + gap * (len(widths) - 1)


def _cut_in_the_middle(cell: Text, width: int) -> Text:
    head_length = width // 3
    tail_length = width - head_length - 1
    return Text.assemble(cell[:head_length], "…", cell[-tail_length:])


class TableView(Widget):
    """Draws the visible rows of `page_state`, which the app sets."""

    page_state: PageState

    def render(self) -> Text:
        state = self.page_state
        if state.rows is None:
            return Text("", "dim")
        if not state.filtered_rows:
            return Text("nothing matches" if state.rows else "nothing here", "dim")
        height = max(1, self.size.height - 1)  # the header takes one line
        state.scroll_to_cursor(height)
        widths = self._fit_columns()
        header = {
            heading: Text(heading, "bold reverse" if heading == state.sort_column else "bold")
            for heading in widths
        }
        lines = [self._format_row(header, widths)]
        first = state.first_visible
        for index, row in enumerate(state.filtered_rows[first : first + height], start=first):
            line = self._format_row(row.cells, widths)
            if index == state.cursor:
                line.stylize(_CURSOR_STYLE)
            lines.append(line)
        return Text("\n", no_wrap=True, overflow="crop").join(lines)

    def _fit_columns(self) -> dict[str, int]:
        """Return the width of each column to show. The widest text column shrinks first.

        Cutting text is acceptable, because the details panel shows the selected row's text.
        """
        widths = self._hide_optional_columns()
        text_columns = [name for name in self.page_state.page.text_columns if name in widths]
        if not text_columns:
            return widths
        for heading in text_columns:
            widths[heading] = min(widths[heading], self.size.width)
        excess = _line_width(widths) - self.size.width
        for _ in range(excess):
            widest = max(text_columns, key=lambda heading: widths[heading])
            widths[widest] = max(_MIN_TEXT_WIDTH, widths[widest] - 1)
        return widths

    def _hide_optional_columns(self) -> dict[str, int]:
        """Return the content widths, without the optional columns for which there is no room."""
        state = self.page_state
        widths = dict(state.content_widths)
        for group in state.page.optional_columns:
            shrinkable = sum(
                max(0, widths[heading] - _COMFORTABLE_TEXT_WIDTH)
                for heading in state.page.text_columns
            )
            is_too_wide = _line_width(widths) - shrinkable > self.size.width
            if is_too_wide and state.sort_column not in group:
                for heading in group:
                    widths.pop(heading, None)
        return widths

    def _format_row(self, cells: dict[str, Text], widths: dict[str, int]) -> Text:
        parts = []
        for heading, width in widths.items():
            cell = cells.get(heading, Text()).copy()
            if heading in ("QUEUE", "ID") and len(cell) > width:
                cell = _cut_in_the_middle(cell, width)  # names tend to differ at their ends
            cell.truncate(width, overflow="ellipsis")
            cell.align("left" if heading in self.page_state.page.text_columns else "right", width)
            parts.append(cell)
        has_room_for_wide_gaps = _line_width(widths, gap=2) <= self.size.width
        line = Text("  " if has_room_for_wide_gaps else " ").join(parts)
        line.truncate(self.size.width, overflow="crop", pad=True)
        return line

    async def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        await self.app.run_action("move(1)")

    async def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        await self.app.run_action("move(-1)")
