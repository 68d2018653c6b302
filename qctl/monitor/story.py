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
from qctl.ops import journal, listing, outcome
from qctl.ops.filters import Filter
from qctl.ops.journal import Event
from qctl.ops.outcome import Kept

# The state that follows from the last event, or from a record, once a message has left its queue.
_ENDS = {"acked": "done", "done": "done", "cancelled": "cancelled"}
_REMOVALS = ("purged", "moved", "moving")
_TOO_LARGE = "the result was larger than the limit, and only its last 64 KiB were kept"
_SETBACKS = ("retrying", "failed", "reclaimed", "quarantined")


@dataclass(frozen=True, slots=True)
class Story:
    """`state` is one of the five, "done", "cancelled" or "gone".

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
    kept, message = await outcome.read(store, id), None
    if "bytes" not in kept.record:  # only the record of a message that has left is counted so
        message = await _find(store, id)
        kept = await outcome.read(store, id)
    story = of_kept(store, id, kept)
    found = [event async for event in journal.Reader(store, Filter({id})).events()]
    events = [event for event in found if event.id]
    arrivals = [event for event in events if event.event in ("arrived", "imported")]
    if story.published_at and not arrivals:  # what came before was another message's
        found = [event for event in found if event.time >= story.published_at]
        events = [event for event in found if event.id]
    story = replace(story, events=tuple(events), trimmed=len(found) > len(events))
    if message and "bytes" not in kept.record:
        return _of_message(story, message)
    if not (kept.id_record or kept.record or events):
        raise NotFound(
            f"{store.name} knows no message with id {id}",
            "A message that was published without an id, and not tracked, leaves no trace.",
        )
    return _of_event(story, events[-1]) if events and not kept.record else story


async def _find(store: Store, id: str) -> Message | None:
    wanted = Filter({id})
    found = [message async for message in listing.messages(store, None, wanted)]
    if not found and (stock := await utopia.stock(store)):
        for name in stock.states:
            found += [each async for each in php_listing.messages(store, name, wanted, False)]
    return found[0] if found else None


def of_kept(store: Store, id: str, kept: Kept) -> Story:
    record, state = kept.record, kept.record.get("state", "gone")
    return Story(
        queue=store.name,
        id=id,
        state=state if state in (State.FAILED, State.QUARANTINED) else _ENDS.get(state, "gone"),
        tracked=bool(record) or kept.tracks_all,
        attempt=record.get("attempt") or None,
        owner=record.get("owner") or None,
        reason=record.get("reason") or None,
        published_at=moment(outcome.published_ms(kept.id_record)),
        ended_at=None if state in ("open", "gone") else moment(int(record.get("at", 0))),
        purged=state == "purged",
        moved_to=record.get("to"),
        result=kept.result,
        truncated=bool(record.get("truncated")),
        result_error=_TOO_LARGE if record.get("truncated") else record.get("result_error"),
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
        moved_to=None,
        message=message,
    )


def _of_event(story: Story, last: Event) -> Story:
    if last.event not in (*_ENDS, *_REMOVALS):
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
