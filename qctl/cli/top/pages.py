"""What each view of top shows. They read through the public face, and know nothing of Textual."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import islice

from rich.cells import chop_cells
from rich.text import Text

from qctl.blocking import Client, Queue
from qctl.cli import global_options, output
from qctl.cli.render import activity, listing, rates, table, workers
from qctl.cli.render import reasons as groups
from qctl.cli.render import status as stories
from qctl.cli.top import actions
from qctl.cli.top.actions import Actions
from qctl.errors import QctlError, Unavailable
from qctl.format import reasons
from qctl.format.entry import Message
from qctl.health.overview import Judged, Overview
from qctl.models import WHOLE_STATES, State
from qctl.text import counted, printable, size

MOST_ROWS = 1000  # of messages or events
_PAYLOAD_COLUMNS = 78


@dataclass
class Row:
    """`key` keeps the cursor on it from look to look. `details` are shown while it is there.

    `values` are the figures that its cells sort by. `payload` opens the payload of its message.
    """

    key: object
    cells: dict[str, Text]
    details: Callable[[], Sequence[Text]] = tuple
    open: Callable[[], "Page"] | None = None
    actions: Callable[[], Actions] = dict
    values: Mapping[str, float | None] = field(default_factory=dict)
    payload: Callable[[], "Page"] | None = None


class Page(ABC):
    """`look` runs in a thread. Its `remark` and its `problem` go with the rows that it returns."""

    title: str
    elastic: tuple[str, ...]  # the columns of text, which share the room that is left
    dispensable: tuple[tuple[str, ...], ...] = ()  # groups of columns that go, in order, for room
    remark = ""
    problem: QctlError | None = None

    @abstractmethod
    def look(self) -> list[Row]: ...


def _text(text: str | None, style: str = "") -> Text:
    return Text(printable(text or ""), style)


def _seconds_between(time: datetime | None, now: datetime) -> float | None:
    return abs(now - time).total_seconds() if time else None


def _details(*lines: str | None) -> Callable[[], list[Text]]:
    return lambda: [_text(line) for line in lines if line]


def findings(name: str, queue: Judged, *more: str) -> list[Text]:
    """Problems come before `more`, and notes after."""
    lines: dict[bool, list[Text]] = {True: [], False: []}
    for finding in queue.findings:
        subject = "" if finding in queue.queue_findings else f"{finding.subject}: "
        said = _text(f"{finding.level}: {subject}{finding.text}", table.MARKS[finding.level][1])
        fix = [_text(f"  {global_options.aimed(finding.fix)}", "cyan")] if finding.fix else []
        lines[finding.is_problem] += [said, *fix]
    return [_text(name, "bold"), *lines[True], *map(_text, filter(None, more)), *lines[False]]


def _findings(view: Overview) -> list[Text]:
    return findings(view.name, view, activity.pace(view), activity.timing(view))


class Queues(Page):
    title, elastic = "queues", ("QUEUE",)
    dispensable = (("TREND",), ("IN/S", "DONE/S"))

    def __init__(self, client: Client, match: str | None) -> None:
        self._client, self._match = client, match
        self._histories: dict[str, rates.History] = {}

    def views(self) -> list[Overview]:
        try:
            views, self.problem = self._client.inspect(match=self._match), None
        except Unavailable as error:
            if error.partial is None:
                raise
            views, self.problem = error.partial, error
        self._histories = rates.continued(self._histories, views)
        self.remark = remark_on(views)
        # The healthy stay in the order of their names, or their rows would jump.
        return sorted(views, key=lambda view: view.urgency[0] if view.has_problem else math.inf)

    def look(self) -> list[Row]:
        return [self.row(view) for view in self.views()]

    def row(self, view: Overview) -> Row:
        history = self._histories[view.name]
        cells = {"QUEUE": table.name_cell(view), **rates.cells(view, history)}
        row = Row(view.name, cells, partial(_findings, view), values=rates.values(view, history))
        if view.summary:
            queue = self._client.queue(view.name)
            row.open = partial(States, self._client, queue)
            row.actions = partial(actions.of_queue, queue, view.summary)
        return row


def remark_on(queues: Sequence[Judged]) -> str:
    troubled = sum(queue.has_problem for queue in queues)
    said = f"{counted(len(queues), 'queue')}, {troubled:,} with a problem"
    return said + "; the server has a problem" * any(queue.server_findings for queue in queues)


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
                partial(actions.of_queue, queue, s, name),
                {"COUNT": count},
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
        queue, state, now, rows = self._queue, self._state, self._queue.now(), []
        for group in queue.reasons(state):
            pattern, count = group
            last = _seconds_between(group.last_at, now)
            cells = {
                "COUNT": table.amount(count),
                "REASON": _text(pattern),
                "LAST": table.age_cell(last),
            }
            rows.append(
                Row(
                    pattern,
                    cells,
                    _details(pattern, *groups.details(group, now)),
                    partial(Messages, queue, state, pattern),
                    partial(actions.of_reason, queue, state, pattern),
                    {"COUNT": count, "LAST": last},
                )
            )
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
        queue, now, rows = self._queue, self._queue.now(), []
        found = queue.messages(self._state, owner=self._owner)
        chosen = (m for m in found if self._reason in (None, reasons.pattern(m.reason or "")))
        messages, columns = list(islice(chosen, MOST_ROWS + 1)), listing.columns(now)
        for m in messages[:MOST_ROWS]:
            said = {k: cell(m) for k, cell in columns.items() if k not in ("STATE", "HANDLE")}
            cells = {name: _text(cell) for name, cell in said.items() if cell}
            details = _details(m.id, m.owner, said["PROGRESS"], *(m.reason or "").splitlines()[-3:])
            times = {"PUBLISHED": m.published_at, "SINCE": m.failed_at or m.claimed_at}
            times |= {"DUE": m.due_at, "LEASE ENDS": m.lease_until}
            ages = {name: _seconds_between(time, now) for name, time in times.items()}
            row = Row((m.id, m.entry), cells, details, values={"TRY": m.attempt, **ages})
            row.actions = partial(actions.of_message, queue, m)
            if m.id:
                row.open, row.payload = partial(Story, queue, m.id), partial(Payload, queue, m)
            rows.append(row)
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
        payload = partial(Payload, self._queue, message) if message else None
        cells = [{"": _text(line, "" if number else "bold")} for number, line in enumerate(lines)]
        return [
            Row(number, cells[number], _details(line), None, offered, payload=payload)
            for number, line in enumerate(lines)
        ]


class Payload(Page):
    """It is read once, since finding a message can take a walk of the whole queue."""

    title, elastic = "payload", ("",)

    def __init__(self, queue: Queue, message: Message) -> None:
        self._queue, self._message = queue, message
        self._rows: list[Row] = []

    def look(self) -> list[Row]:
        if not self._rows:
            lines = self._lines()
            self._rows = [Row(n, {"": Text(line)}) for n, line in enumerate(lines[:MOST_ROWS])]
            self.remark += ", of which this is the start" * (len(lines) > MOST_ROWS)
        return self._rows

    def _lines(self) -> list[str]:
        wanted = self._message
        found = self._queue.messages(wanted.state, id=wanted.id, payloads=True)
        message = next((each for each in found if each.entry == wanted.entry), None)
        if not message:
            return [f"the message is no longer {wanted.state}"]
        if message.encoding is None or message.payload is None:
            return ["its payload cannot be read"]
        self.remark = f"{message.encoding}, {size(len(message.payload))}"
        shown = output.payload_as_json(message.encoding, message.payload)
        return chop_cells(shown[: _PAYLOAD_COLUMNS * (MOST_ROWS + 1)], _PAYLOAD_COLUMNS)


class Workers(Page):
    title, elastic = "workers", ("OWNER",)

    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def look(self) -> list[Row]:
        queue, reports, now = self._queue, self._queue.workers(), self._queue.now()
        rows, holders = [], {claim.owner or "" for claim in queue.messages(State.CLAIMED)}
        for report in reports:
            style = "" if report.alive else "dim" if report.stopped else "red"
            cells = {k: Text(cell, style) for k, cell in workers.cells(report, now).items()}
            del cells["QUEUE"]
            rows.append(Row(report.worker, cells, _details(report.owner)))
            if report.owner:
                rows[-1].open = partial(Messages, queue, State.CLAIMED, owner=report.owner)
            if report.owner and report.owner in holders:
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
            said |= {"ID": event.id, "REASON": reasons.summary(event.reason or "")}
            cells = {name: _text(cell) for name, cell in said.items()}
            story = partial(Story, self._queue, event.id) if event.id else None
            rows.append(Row(event, cells, _details(stories.event_line(event)), story))
        self.remark = f"the latest {counted(len(rows), 'event')}"
        return rows
