"""One message's story."""

from dataclasses import dataclass, field, replace
from datetime import datetime

from qctl.connection.store import Store
from qctl.errors import NotFound
from qctl.foreign.utopia import listing as php_listing
from qctl.foreign.utopia import state as utopia
from qctl.format import checks
from qctl.format.entry import Message
from qctl.models import State, moment
from qctl.storage import journal, listing, lookup, outcomes, worker_reports
from qctl.storage.filters import Filter
from qctl.storage.journal import Event
from qctl.storage.outcomes import Kept

# The state that follows from a record, an outcome or the last event, once a message has left.
_ENDS = {"acked": "done", "done": "done", "cancelled": "cancelled", "purged": "purged"}
_NOT_KEPT = "its result is no longer kept"
_TOO_LARGE = "the result was larger than the limit, and only its last 64 KiB were kept"
_SETBACKS = ("retrying", "failed", "reclaimed", "quarantined")


@dataclass(frozen=True, slots=True)
class Story:
    """`state` is one of the five, "done", "cancelled", "purged" or "gone".

    `message` is there while the queue holds it. `result_error` says why a message that is done has
    no whole result. A result that is `truncated` has lost its start. With `trimmed`, events may be
    missing at the start.
    """

    queue: str
    id: str
    state: str
    tracked: bool = False
    attempt: int | None = None
    owner: str | None = None
    reason: str | None = None
    published_at: datetime | None = None
    ended_at: datetime | None = None
    purged: bool = False
    moved_to: str | None = None
    result: bytes | None = field(default=None, repr=False)
    truncated: bool = False
    message: Message | None = None
    events: tuple[Event, ...] = ()
    trimmed: bool = False
    result_error: str | None = None


async def status(store: Store, id: str) -> Story:
    checks.label("id", id, checks.ID_BYTES)
    kept, message = await _whereabouts(store, id)
    story = of_kept(store, id, kept)
    found = [event async for event in journal.Reader(store, Filter({id})).events()]
    events = [event for event in found if event.id]
    arrivals = [event for event in events if event.event in ("arrived", "imported")]
    if story.published_at and not arrivals:  # what came before was another message's
        found = [event for event in found if event.time >= story.published_at]
        events = [event for event in found if event.id]
    story = replace(story, events=tuple(events), trimmed=len(found) > len(events))
    if message:
        return _of_message(story, message)
    if not (kept.record.head or kept.record.places or kept.outcome or events):
        raise NotFound(
            f"{store.name} knows no message with id {id}",
            "A message that was published without an id, and not tracked, leaves no trace.",
        )
    told = _of_event(story, events[-1]) if events and not kept.outcome else story
    return told if told.state == story.state or not kept.record.ending else story


def has_ended(kept: Kept) -> bool:
    """Whether qctl itself has ended the id's last message."""
    is_counted = "bytes" in kept.outcome  # only the outcome of a message that has left is
    return not kept.record.places and (kept.record.ending not in ("", "gone") or is_counted)


async def _whereabouts(store: Store, id: str) -> tuple[Kept, Message | None]:
    kept = await outcomes.read(store, id)
    for _ in range(lookup.ROUNDS):
        found = await lookup.find(store, {id}, envelopes=False, scans_pending=not has_ended(kept))
        if found:
            progress = await worker_reports.progress(store) if found[0].message.receipt else {}
            return kept, listing.with_progress(found[0].message, progress)
        before, kept = kept, await outcomes.read(store, id)
        if has_ended(kept):
            return kept, None
        if not kept.record.places or kept.record == before.record:
            return kept, await _find_with_php_workers(store, id)
    raise lookup.TooFast(store, {id})


async def _find_with_php_workers(store: Store, id: str) -> Message | None:
    stock = await utopia.stock(store)
    for name in stock.states if stock else ():
        if found := [each async for each in php_listing.messages(store, name, Filter({id}), False)]:
            return found[0]
    return None


def of_kept(store: Store, id: str, kept: Kept) -> Story:
    """The outcome of a tracked message knows more than the id's record."""
    record, outcome = kept.record, kept.outcome
    state = outcome.get("state", "open")
    is_open = state in ("open", "gone")
    state, error = record.ending if is_open else state, outcome.get("result_error")
    if is_open and (record.ending, record.detail) == ("done", "tracked"):
        error = _NOT_KEPT
    return Story(
        queue=store.name,
        id=id,
        state=state if state in (State.FAILED, State.QUARANTINED) else _ENDS.get(state, "gone"),
        tracked=bool(outcome or error) or kept.tracks_all,
        attempt=outcome.get("attempt") or None,
        owner=outcome.get("owner") or None,
        reason=outcome.get("reason") or None,
        published_at=moment(record.published_ms),
        ended_at=None if is_open else moment(int(outcome.get("at", 0))),
        purged=state == "purged",
        moved_to=record.detail if is_open and state == "moved" else outcome.get("to"),
        result=kept.result,
        truncated=bool(outcome.get("truncated")),
        result_error=_TOO_LARGE if outcome.get("truncated") else error,
    )


def _of_message(story: Story, message: Message) -> Story:
    reasons = (event.reason for event in reversed(story.events) if event.event in _SETBACKS)
    return replace(
        story,
        state=php_listing.LIKE.get(message.state, message.state),
        attempt=message.attempt,
        owner=message.owner,
        reason=message.reason or next(filter(None, reasons), None),
        published_at=story.published_at or message.published_at,
        ended_at=message.failed_at,
        purged=False,
        moved_to=None,
        result=None,
        truncated=False,
        result_error=None,
        message=message,
    )


def _of_event(story: Story, last: Event) -> Story:
    if last.event not in (*_ENDS, "moved"):
        return story
    return replace(
        story,
        state=_ENDS.get(last.event, "gone"),
        attempt=last.attempt,
        reason=last.reason,
        ended_at=last.time,
        purged=last.event == "purged",
        moved_to=(last.reason or "").removeprefix("to ") if last.event == "moved" else None,
    )
