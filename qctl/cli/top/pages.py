"""What each view of top shows. They read through the public face, and know nothing of Textual."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from rich.text import Text

from qctl.cli import settings
from qctl.cli.render import listing, rates, table, workers
from qctl.cli.render import story as stories
from qctl.cli.top import actions
from qctl.cli.top.actions import Actions
from qctl.client import Client
from qctl.errors import QctlError, Unavailable
from qctl.finding import Finding
from qctl.models import WHOLE_STATES, State
from qctl.monitor.overview import Overview
from qctl.queue import Queue
from qctl.text import brief, counted, printable

MOST_ROWS = 1000  # of messages or events


@dataclass
class Row:
    """`key` keeps the cursor on it from look to look. `details` are shown while it is there."""

    key: object
    cells: dict[str, Text]
    details: Callable[[], Sequence[Text]] = tuple
    open: Callable[[], "Page"] | None = None
    actions: Callable[[], Actions] = dict


class Page(ABC):
    """`look` runs in a thread. Its `remark` and its `problem` go with the rows that it returns."""

    title: str
    elastic: tuple[str, ...]  # the columns of text, which share the room that is left
    remark = ""
    problem: QctlError | None = None

    @abstractmethod
    def look(self) -> list[Row]: ...


def _text(text: str | None, style: str = "") -> Text:
    return Text(printable(text or ""), style)


def _details(*lines: str | None) -> Callable[[], list[Text]]:
    return lambda: [_text(line) for line in lines if line]


def _findings(view: Overview) -> list[Text]:
    return findings(view.name, view.error, view.findings)


def findings(name: str, error: QctlError | None, found: Sequence[Finding]) -> list[Text]:
    lines = [_text(name, "bold")]
    if error:
        lines.append(_text(str(error), "red"))
    for finding in sorted(found, key=lambda each: each.level != "problem"):
        lines.append(_text(finding.text, "red" if finding.level == "problem" else "yellow"))
        lines += [_text(f"  {settings.aimed(finding.fix)}", "cyan")] if finding.fix else []
    return lines


class Queues(Page):
    title, elastic = "queues", ("QUEUE",)

    def __init__(self, client: Client, match: str | None) -> None:
        self._client, self._match = client, match
        self._histories: dict[str, rates.History] = {}

    def look(self) -> list[Row]:
        try:
            views, self.problem = self._client.inspect(match=self._match), None
        except Unavailable as error:
            if error.partial is None:
                raise
            views, self.problem = error.partial, error
        self._histories = rates.continued(self._histories, views)
        troubled = sum(view.urgency < (2, 0) for view in views)
        self.remark = f"{counted(len(views), 'queue')}, {troubled:,} with a problem"
        # The healthy stay in the order of their names, or their rows would jump.
        ranked = sorted(views, key=lambda view: min(view.urgency, (3, 0)))
        return [self._row(view) for view in ranked]

    def _row(self, view: Overview) -> Row:
        cells = {"QUEUE": table.name_cell(view), **rates.cells(view, self._histories[view.name])}
        row = Row(view.name, cells, partial(_findings, view))
        if view.summary:
            queue = self._client.queue(view.name)
            row.open = partial(States, self._client, queue)
            row.actions = partial(actions.of_queue, queue, view.summary.paused)
        return row


class States(Page):
    elastic = ("IN THIS QUEUE", "")

    def __init__(self, client: Client, queue: Queue) -> None:
        self.title, self._client, self._queue = queue.name, client, queue

    def look(self) -> list[Row]:
        queue, (view,) = self._queue, self._client.inspect(self._queue.name)
        if not (s := view.summary):
            raise view.error or QctlError("it cannot be read")
        limit = f"held back by its {s.limited_by}" * bool(s.limited_by)
        self.remark = "no such queue" if not view.exists else "paused" if s.paused else limit
        said = {
            "pending": ", ".join(
                [f"the oldest {table.age_cell(s.oldest_pending_seconds)}"] * (s.pending > s.behind)
                + [f"{s.behind:,} behind their keys"] * bool(s.behind)
            ),
            "delayed": s.due and f"{s.due:,} due",
            "claimed": s.claimed
            and f"the oldest {table.age_cell(s.oldest_claim_seconds)}, {s.expired:,} expired",
        }
        parts: list[tuple[str, int | None, Callable[[], Page]]] = [
            (state, getattr(s, state), partial(_page_of, queue, state)) for state in WHOLE_STATES
        ]
        held = view.utopia.states.items() if view.utopia else ()
        parts += [(f"utopia-{k}", n, partial(Messages, queue, f"utopia-{k}")) for k, n in held if n]
        parts += [("workers", s.workers, partial(Workers, queue))]
        parts += [("journal", None, partial(Journal, queue))]
        return [
            Row(
                name,
                {
                    "IN THIS QUEUE": Text(name),
                    "COUNT": Text() if count is None else table.amount(count),
                    "": Text(f" {said.get(name) or ''}", "dim"),
                },
                partial(_findings, view),
                page,
                partial(actions.of_queue, queue, s.paused, name),
            )
            for name, count, page in parts
        ]


def _page_of(queue: Queue, state: State) -> Page:
    is_parked = state in (State.FAILED, State.QUARANTINED)
    return Reasons(queue, state) if is_parked else Messages(queue, state)


class Reasons(Page):
    elastic = ("REASON",)

    def __init__(self, queue: Queue, state: State) -> None:
        self.title, self._queue, self._state = state, queue, state

    def look(self) -> list[Row]:
        queue, state, rows = self._queue, self._state, []
        for reason, count in queue.reasons(state):
            cells = {"COUNT": table.amount(count), "REASON": _text(reason or "(no reason known)")}
            rows.append(
                Row(reason, cells, _details(reason), partial(Messages, queue, state, reason))
            )
            if reason:  # no filter takes just those without one
                rows[-1].actions = partial(actions.of_reason, queue, state, reason)
        self.remark = counted(len(rows), "reason")
        return rows


class Messages(Page):
    elastic = ("ID", "KEY", "OWNER", "PROGRESS", "REASON")

    def __init__(
        self, queue: Queue, state: str, reason: str | None = None, owner: str | None = None
    ) -> None:
        self.title = owner or (state if reason is None else "messages")
        self._queue, self._state, self._reason, self._owner = queue, state, reason, owner

    def look(self) -> list[Row]:
        queue, rows = self._queue, []
        found = queue.messages(self._state, owner=self._owner)
        chosen = (m for m in found if self._reason in (None, brief(m.reason or "")))
        messages, columns = list(islice(chosen, MOST_ROWS + 1)), listing.columns(queue.now())
        for m in messages[:MOST_ROWS]:
            said = {k: cell(m) for k, cell in columns.items() if k not in ("STATE", "HANDLE")}
            cells = {name: _text(cell) for name, cell in said.items() if cell}
            details = _details(m.id, m.owner, said["PROGRESS"], *(m.reason or "").splitlines()[-3:])
            story = partial(Story, queue, m.id) if m.id else None
            rows.append(
                Row((m.id, m.entry), cells, details, story, partial(actions.of_message, queue, m))
            )
        self.remark = "the first " * (len(messages) > MOST_ROWS) + counted(len(rows), "message")
        return rows


class Story(Page):
    elastic = ("",)

    def __init__(self, queue: Queue, id: str) -> None:
        self.title, self._queue, self._id = id, queue, id

    def look(self) -> list[Row]:
        story = self._queue.status(self._id)
        message, lines = story.message, stories.lines(story, self._queue.now())
        offered: Callable[[], Actions] = (
            partial(actions.of_message, self._queue, message) if message else dict
        )
        return [
            Row(number, {"": _text(line, "" if number else "bold")}, _details(line), None, offered)
            for number, line in enumerate(lines)
        ]


class Workers(Page):
    title, elastic = "workers", ("OWNER",)

    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def look(self) -> list[Row]:
        queue, reports, now = self._queue, self._queue.workers(), self._queue.now()
        rows = []
        for report in reports:
            style = "" if report.alive else "dim" if report.stopped else "red"
            cells = {k: Text(cell, style) for k, cell in workers.cells(report, now).items()}
            del cells["QUEUE"]
            rows.append(Row(report.worker, cells, _details(report.owner)))
            if report.owner:
                rows[-1].open = partial(Messages, queue, State.CLAIMED, owner=report.owner)
                rows[-1].actions = partial(actions.of_owner, queue, report.owner)
        self.remark = f"{sum(report.alive for report in reports):,} alive"
        return rows


class Journal(Page):
    title, elastic = "journal", ("ID", "REASON")

    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def look(self) -> list[Row]:
        now, rows = self._queue.now(), []
        for event in reversed(deque(self._queue.log(), MOST_ROWS)):
            said = {"WHEN": listing.ago(event.time, now), "EVENT": event.event}
            said |= {"ID": event.id, "REASON": brief(event.reason or "")}
            cells = {name: _text(cell) for name, cell in said.items()}
            story = partial(Story, self._queue, event.id) if event.id else None
            rows.append(Row(event, cells, _details(stories.event_line(event)), story))
        self.remark = f"the latest {counted(len(rows), 'event')}"
        return rows
