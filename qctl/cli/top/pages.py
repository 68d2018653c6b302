"""The pages of top. Each loads its rows through qctl's public API, and none depends on Textual."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from itertools import islice

from rich.cells import chop_cells
from rich.text import Text

from qctl.blocking import Client, Queue
from qctl.cli.render import activity, listing, rates, table, workers
from qctl.cli.render import reasons as render_reasons
from qctl.cli.render import status as render_status
from qctl.cli.top import actions
from qctl.cli.top.row import TableRow, finding_details, fixed_details, safe_text, seconds_between
from qctl.errors import QctlError, Unavailable
from qctl.format import json_lines, reasons
from qctl.format.entry import Message
from qctl.health.overview import Overview, QueueHealth
from qctl.models import MAIN_STATES, State
from qctl.storage.summary import Summary
from qctl.text import format_bytes, format_count

MAX_ROWS = 1000  # on a page of messages, jobs, events or payload lines
_PAYLOAD_LINE_WIDTH = 78
_REASON_LINES_SHOWN = 3  # from the end of a reason, where a traceback has its exception


class TopPage(ABC):
    """One screen of top: a table that the user can open and leave."""

    title: str
    # The headings of the columns that the filter searches, and that shrink on a narrow screen.
    text_columns: tuple[str, ...]
    # Groups of columns to hide on a narrow screen, in the order of hiding.
    optional_columns: tuple[tuple[str, ...], ...] = ()
    subtitle = ""
    partial_error: QctlError | None = None  # why some rows are missing, such as a dead shard

    @abstractmethod
    def load_rows(self) -> list[TableRow]:
        """Read the rows, and update `subtitle` and `partial_error`. This runs in a thread."""


def _queue_details(overview: Overview) -> list[Text]:
    extra_lines = activity.describe_rates(overview), activity.describe_durations(overview)
    return finding_details(overview.name, overview, *extra_lines)


def queues_subtitle(queues: Sequence[QueueHealth]) -> str:
    problem_count = sum(1 for queue in queues if queue.has_problem)
    text = f"{format_count(len(queues), 'queue')}, {problem_count:,} with a problem"
    if any(queue.server_findings for queue in queues):
        text += "; the server has a problem"
    return text


class QueuesPage(TopPage):
    """The first page: all queues of the namespace."""

    title = "queues"
    text_columns = ("QUEUE",)
    optional_columns = (("TREND",), ("IN/S", "DONE/S"))

    def __init__(self, client: Client, match: str | None) -> None:
        self._client = client
        self._match = match
        self._histories: dict[str, rates.PollHistory] = {}

    def load_rows(self) -> list[TableRow]:
        return [self._queue_row(overview) for overview in self._read_overviews()]

    def _read_overviews(self) -> list[Overview]:
        try:
            overviews = self._client.inspect(match=self._match)
            self.partial_error = None
        except Unavailable as error:
            if error.partial is None:
                raise
            overviews = error.partial
            self.partial_error = error
        self._histories = rates.record_poll(self._histories, overviews)
        self.subtitle = queues_subtitle(overviews)
        return sorted(overviews, key=_worst_problem_rank)

    def _queue_row(self, overview: Overview) -> TableRow:
        history = self._histories[overview.name]
        row = TableRow(
            identity=overview.name,
            cells={"QUEUE": table.name_cell(overview), **rates.row_cells(overview, history)},
            sort_values=rates.row_values(overview, history),
            details=partial(_queue_details, overview),
        )
        if overview.summary:
            queue = self._client.queue(overview.name)
            row.child_page = partial(StatesPage, self._client, queue)
            row.actions = partial(actions.for_queue, queue, overview.summary)
        return row


def _worst_problem_rank(overview: Overview) -> float:
    """All healthy queues rank equal, so that they stay in name order and their rows do not jump."""
    return overview.queue_findings[0].rank if overview.has_problem else math.inf


class StatesPage(TopPage):
    """One queue: a row for each state and unfinished batch, the workers and the journal."""

    text_columns = ("IN THIS QUEUE", "")

    def __init__(self, client: Client, queue: Queue) -> None:
        self.title = queue.name
        self._client = client
        self._queue = queue

    def load_rows(self) -> list[TableRow]:
        queue = self._queue
        (overview,) = self._client.inspect(queue.name)
        if not (counts := overview.summary):
            raise overview.error or QctlError("the queue cannot be read")
        if not overview.exists:
            self.subtitle = "no such queue"
        elif counts.paused:
            self.subtitle = "paused"
        elif counts.limited_by:
            self.subtitle = f"held back by its {counts.limited_by} limit"
        else:
            self.subtitle = ""

        def make_row(name: str, count: int | None, child_page: Callable[[], TopPage]) -> TableRow:
            return TableRow(
                identity=name,
                cells={
                    "IN THIS QUEUE": safe_text(name),
                    "COUNT": Text() if count is None else table.count_cell(count),
                    "": Text(f" {_describe_state(name, counts)}", "dim"),
                },
                sort_values={"COUNT": count},
                details=partial(_queue_details, overview),
                actions=partial(actions.for_queue, queue, counts, retry_state=name),
                child_page=child_page,
            )

        rows = []
        for state in MAIN_STATES:
            is_dead_letter = state in (State.FAILED, State.QUARANTINED)
            page_class = ReasonsPage if is_dead_letter else MessagesPage
            rows.append(make_row(state, getattr(counts, state), partial(page_class, queue, state)))
        if overview.utopia:
            for php_list, count in overview.utopia.states.items():
                if count:
                    name = f"utopia-{php_list}"
                    rows.append(make_row(name, count, partial(MessagesPage, queue, name)))
        for batch in counts.batches:
            batch_page = partial(MessagesPage, queue, None, batch=batch.name)
            rows.append(make_row(f"batch {batch.name}", batch.total, batch_page))
        rows.append(make_row("workers", counts.workers, partial(WorkersPage, queue)))
        rows.append(make_row("journal", None, partial(JournalPage, queue)))
        return rows


def _describe_state(state: str, counts: Summary) -> str:
    """Return the remark that follows the count in a row of `StatesPage`. It may be empty."""
    parts = []
    if state == "pending":
        if counts.pending > counts.behind:
            parts.append(f"the oldest {table.age_cell(counts.oldest_pending_seconds)}")
        if counts.behind:
            parts.append(f"{counts.behind:,} behind their keys")
    elif state == "delayed" and counts.due:
        parts.append(f"{counts.due:,} due")
    elif state == "claimed" and counts.claimed:
        parts.append(f"the oldest {table.age_cell(counts.oldest_claim_seconds)}")
        parts.append(f"{counts.expired:,} expired")
    parts += (
        f"{batch.state}: {batch.describe_counts()}"
        for batch in counts.batches
        if state == f"batch {batch.name}"
    )
    return ", ".join(parts)


class ReasonsPage(TopPage):
    """The failed or quarantined messages of a queue, grouped by the pattern of their reason."""

    text_columns = ("REASON",)

    def __init__(self, queue: Queue, state: State) -> None:
        self.title = state
        self._queue = queue
        self._state = state

    def load_rows(self) -> list[TableRow]:
        now = self._queue.now()
        rows = []
        for group in self._queue.reasons(self._state):
            pattern, count = group
            seconds_since_last = seconds_between(group.last_at, now)
            row = TableRow(
                identity=pattern,
                cells={
                    "COUNT": table.count_cell(count),
                    "REASON": safe_text(pattern),
                    "LAST": table.age_cell(seconds_since_last),
                },
                sort_values={"COUNT": count, "LAST": seconds_since_last},
                details=fixed_details(pattern, *render_reasons.detail_lines(group, now)),
                actions=partial(actions.for_reason, self._queue, self._state, pattern),
                child_page=partial(MessagesPage, self._queue, self._state, reason_pattern=pattern),
            )
            rows.append(row)
        self.subtitle = format_count(len(rows), "reason")
        return rows


class MessagesPage(TopPage):
    """The messages in one state, or only those with one pattern of reason, owner or batch."""

    text_columns = ("ID", "KEY", "OWNER", "PROGRESS", "REASON")

    def __init__(
        self,
        queue: Queue,
        state: str | None,
        reason_pattern: str | None = None,
        owner: str | None = None,
        batch: str | None = None,
    ) -> None:
        self.title = owner or batch or (state if state and reason_pattern is None else "messages")
        self._queue = queue
        self._state = state
        self._reason_pattern = reason_pattern
        self._owner = owner
        self._batch = batch

    def load_rows(self) -> list[TableRow]:
        now = self._queue.now()
        listed = self._queue.messages(self._state, owner=self._owner, batch=self._batch)
        matching = filter(self._has_pattern, listed)
        messages = list(islice(matching, MAX_ROWS + 1))  # one extra, to detect that there are more
        rows = [self._message_row(message, now) for message in messages[:MAX_ROWS]]
        total = format_count(len(rows), "message")
        self.subtitle = f"the first {total}" if len(messages) > MAX_ROWS else total
        return rows

    def _has_pattern(self, message: Message) -> bool:
        if self._reason_pattern is None:
            return True
        return reasons.pattern(message.reason or "") == self._reason_pattern

    def _message_row(self, message: Message, now: datetime) -> TableRow:
        cells = listing.message_cells(message, now)
        del cells["HANDLE"]
        if self._state:
            del cells["STATE"]
        reason_tail = (message.reason or "").splitlines()[-_REASON_LINES_SHOWN:]
        row = TableRow(
            identity=(message.id, message.entry),
            cells={heading: safe_text(cell) for heading, cell in cells.items() if cell},
            sort_values={
                "ATTEMPT": message.attempt,
                "PUBLISHED": seconds_between(message.published_at, now),
                "SINCE": seconds_between(message.failed_at or message.claimed_at, now),
                "DUE": seconds_between(message.due_at, now),
                "LEASE ENDS": seconds_between(message.lease_until, now),
            },
            details=fixed_details(message.id, message.owner, cells["PROGRESS"], *reason_tail),
            actions=partial(actions.for_message, self._queue, message),
        )
        if message.id:
            row.child_page = partial(StatusPage, self._queue, message.id)
            row.payload_page = partial(PayloadPage, self._queue, message)
        return row


class StatusPage(TopPage):
    """The output of `qctl status` for one message, with a row for each line."""

    text_columns = ("",)

    def __init__(self, queue: Queue, message_id: str) -> None:
        self.title = message_id
        self._queue = queue
        self._message_id = message_id

    def load_rows(self) -> list[TableRow]:
        status = self._queue.status(self._message_id)
        rows = []
        for number, line in enumerate(render_status.format_status(status, self._queue.now())):
            style = "bold" if number == 0 else ""
            row = TableRow(number, {"": safe_text(line, style)}, details=fixed_details(line))
            if status.message:
                row.actions = partial(actions.for_message, self._queue, status.message)
                row.payload_page = partial(PayloadPage, self._queue, status.message)
            rows.append(row)
        return rows


class PayloadPage(TopPage):
    """One message's payload. It is read only once, as finding it can take a walk of the queue."""

    title = "payload"
    text_columns = ("",)

    def __init__(self, queue: Queue, message: Message) -> None:
        self._queue = queue
        self._message = message
        self._rows: list[TableRow] = []

    def load_rows(self) -> list[TableRow]:
        if not self._rows:
            lines = self._read_lines()
            self._rows = [TableRow(n, {"": Text(line)}) for n, line in enumerate(lines[:MAX_ROWS])]
            if len(lines) > MAX_ROWS:
                self.subtitle += ", of which this is the start"
        return self._rows

    def _read_lines(self) -> list[str]:
        listed = self._message
        same_id = self._queue.messages(listed.state, id=listed.id, payloads=True)
        message = next((each for each in same_id if each.entry == listed.entry), None)
        if not message:
            return [f"the message is no longer {listed.state}"]
        if message.encoding is None or message.payload is None:
            return ["the message's payload cannot be read"]
        self.subtitle = f"{message.encoding}, {format_bytes(len(message.payload))}"
        text = json_lines.payload_as_json(message.encoding, message.payload)
        max_length = _PAYLOAD_LINE_WIDTH * (MAX_ROWS + 1)  # one extra line, to detect the cut
        return chop_cells(text[:max_length], _PAYLOAD_LINE_WIDTH)


class WorkersPage(TopPage):
    title = "workers"
    text_columns = ("OWNER",)

    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def load_rows(self) -> list[TableRow]:
        queue = self._queue
        reports = queue.workers()
        now = queue.now()
        owners_with_claims = {claim.owner for claim in queue.messages(State.CLAIMED)}
        rows = []
        for report in reports:
            style = ""
            if not report.alive:
                style = "dim" if report.stopped else "red"
            texts = workers.worker_cells(report, now)
            del texts["QUEUE"]
            row = TableRow(
                identity=report.worker,
                cells={heading: Text(text, style) for heading, text in texts.items()},
                details=fixed_details(report.owner),
            )
            if report.owner:
                row.child_page = partial(MessagesPage, queue, State.CLAIMED, owner=report.owner)
                if report.owner in owners_with_claims:
                    row.actions = partial(actions.for_owner, queue, report.owner)
            rows.append(row)
        alive_count = sum(1 for report in reports if report.alive)
        self.subtitle = f"{alive_count:,} alive"
        return rows


class JournalPage(TopPage):
    """The latest events of a queue's journal, the newest first."""

    title = "journal"
    text_columns = ("ID", "REASON")

    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def load_rows(self) -> list[TableRow]:
        now = self._queue.now()
        rows = []
        for event in reversed(deque(self._queue.log(), maxlen=MAX_ROWS)):
            row = TableRow(
                identity=event,
                cells={
                    "WHEN": safe_text(listing.time_ago(event.time, now)),
                    "EVENT": safe_text(event.event),
                    "ID": safe_text(event.id),
                    "REASON": safe_text(reasons.summary(event.reason or "")),
                },
                details=fixed_details(render_status.format_event(event)),
                child_page=partial(StatusPage, self._queue, event.id) if event.id else None,
            )
            rows.append(row)
        self.subtitle = f"the latest {format_count(len(rows), 'event')}"
        return rows
