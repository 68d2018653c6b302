"""A table with a cursor. Unlike Textual's own, it costs only what is on the screen to renew."""

from dataclasses import dataclass, field

from rich.text import Text
from textual import events
from textual.widget import Widget

from qctl.cli.top.pages import Page, Row

_ENOUGH_FOR_A_NAME = 20  # columns


@dataclass
class Place:
    """A page, what was last seen of it, and where the user is on it."""

    page: Page
    rows: list[Row] | None = None  # None until the first look is back
    shown: list[Row] = field(default_factory=list)
    widths: dict[str, int] = field(default_factory=dict)
    filter: str = ""
    sorted_by: str | None = None  # a heading. None is the page's own order
    is_reversed: bool = False
    cursor: int = 0
    top: int = 0
    seen_at: float = 0
    failure: str = ""
    is_outage: bool = False  # the failure is that Redis, or a shard, cannot be reached

    @property
    def row(self) -> Row | None:
        return self.shown[self.cursor] if self.shown else None

    def update(self, rows: list[Row]) -> None:
        self.rows, self.widths = rows, {}
        for row in rows:
            for name, cell in row.cells.items():
                self.widths[name] = max(self.widths.get(name, len(name)), cell.cell_len)
        self.sift()

    def sift(self) -> None:
        """The cursor stays on its row, wherever that has gone."""
        key, text = self.row and self.row.key, self.filter.casefold()
        self.shown = [
            row
            for row in self.rows or []
            if any(
                text in row.cells[n].plain.casefold() for n in self.page.elastic if n in row.cells
            )
        ]
        if (heading := self.sorted_by) in self.widths:
            self.shown.sort(key=lambda row: _sort_key(row, heading or ""))
        if self.is_reversed:
            self.shown.reverse()
        found = (number for number, row in enumerate(self.shown) if row.key == key)
        self.move(next(found, self.cursor) - self.cursor)

    def sort_by_next_column(self) -> None:
        """After the last column comes the page's own order again."""
        headings = [None, *(name for name in self.widths if name not in ("", "TREND"))]
        at = headings.index(self.sorted_by) if self.sorted_by in headings else 0
        self.sorted_by, self.is_reversed = headings[(at + 1) % len(headings)], False

    def move(self, steps: int) -> None:
        self.cursor = max(0, min(self.cursor + steps, len(self.shown) - 1))


def _sort_key(row: Row, heading: str) -> tuple[float, str]:
    """Figures go from the largest down, and text from A to Z."""
    if heading in row.values:
        return -(row.values[heading] or 0), ""
    return 0, row.cells.get(heading, Text()).plain.lstrip("!? ").casefold()


class Rows(Widget):
    place: Place

    def render(self) -> Text:
        place, height = self.place, max(1, self.size.height - 1)
        if not place.shown:
            said = "nothing matches" if place.rows else "nothing here"
            return Text("" if place.rows is None else said, "dim")
        place.top = max(
            place.cursor - height + 1,
            min(place.top, place.cursor, max(0, len(place.shown) - height)),
        )
        widths = self._fitted(place.widths)
        lines = [self._line({name: self._heading(name) for name in widths}, widths)]
        for number, row in enumerate(place.shown[place.top : place.top + height], place.top):
            lines.append(self._line(row.cells, widths))
            if number == place.cursor:
                lines[-1].stylize("on #2b4a6f bold")
        return Text("\n", no_wrap=True, overflow="crop").join(lines)

    def _heading(self, name: str) -> Text:
        return Text(name, "bold reverse" if name == self.place.sorted_by else "bold")

    def _without_dispensable(self, natural: dict[str, int]) -> dict[str, int]:
        page, widths = self.place.page, dict(natural)
        for group in page.dispensable:
            beyond = sum(max(0, widths[name] - _ENOUGH_FOR_A_NAME) for name in page.elastic)
            is_too_wide = sum(widths.values()) - beyond + len(widths) - 1 > self.size.width
            if is_too_wide and self.place.sorted_by not in group:
                widths = {name: width for name, width in widths.items() if name not in group}
        return widths

    def _fitted(self, natural: dict[str, int]) -> dict[str, int]:
        """The widest column of text gives way. The details have what it cuts."""
        widths = self._without_dispensable(natural)
        elastic = [name for name in self.place.page.elastic if name in natural]
        widths |= {name: min(widths[name], self.size.width) for name in elastic}
        for _ in range(sum(widths.values()) + len(widths) - 1 - self.size.width if elastic else 0):
            widest = max(elastic, key=widths.__getitem__)
            widths[widest] = max(8, widths[widest] - 1)
        return widths

    def _line(self, cells: dict[str, Text], widths: dict[str, int]) -> Text:
        parts = []
        for name, width in widths.items():
            parts.append(cell := cells.get(name, Text()).copy())
            if name in ("QUEUE", "ID") and len(cell) > width:  # names tend to differ at their ends
                parts[-1] = Text.assemble(cell[: width // 3], "…", cell[width // 3 + 1 - width :])
            parts[-1].truncate(width, overflow="ellipsis")
            parts[-1].align("left" if name in self.place.page.elastic else "right", width)
        has_room = sum(widths.values()) + 2 * (len(widths) - 1) <= self.size.width
        line = Text("  " if has_room else " ").join(parts)
        line.truncate(self.size.width, overflow="crop", pad=True)
        return line

    async def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        await self.app.run_action("move(1)")

    async def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        await self.app.run_action("move(-1)")
