"""Reports where one message is, or how it ended.

There are four sources. From the most to the least reliable, they are the message itself while it
is in the queue, the stored outcome of a tracked message, the id's record in the index, and the
journal.
"""

from dataclasses import dataclass, field, replace
from datetime import datetime

from qctl.connection.store import Store
from qctl.errors import NotFound
from qctl.foreign.utopia import listing as php_listing
from qctl.foreign.utopia import state as utopia
from qctl.format import checks
from qctl.format.entry import Message
from qctl.models import ProgressCallback, State, datetime_from_ms
from qctl.storage import journal, listing, lookup, outcomes, worker_reports
from qctl.storage.filters import Filter
from qctl.storage.journal import JournalEvent
from qctl.storage.outcomes import IdState

# The state to report for the word that an index record, an outcome or a journal event uses for a
# message that has left the queue.
_FINAL_STATES = {
    "acked": "done",
    "done": "done",
    "cancelled": "cancelled",
    "purged": "purged",
    "skipped": "skipped",
}
_FAILURE_EVENTS = ("retrying", "failed", "reclaimed", "quarantined")
_RESULT_EXPIRED = "its result is no longer kept"
_RESULT_TOO_LARGE = "the result was larger than the limit, and only its last 64 KiB were kept"


@dataclass(frozen=True, slots=True)
class MessageStatus:
    """Where a message is or how it ended, and what happened to it.

    Attributes:
        state: "pending", "delayed", "claimed", "failed" or "quarantined" while the message is in
            the queue. Afterwards "done", "cancelled", "purged", or "gone" if the message was moved
            or its end is unknown. It is "skipped" for a schedule's tick that was not published.
        moved_to: The queue that the message was moved to.
        result: What the job returned, if the message is tracked and done.
        truncated: Whether `result` is only the end of a result that was too large.
        result_error: Why a message that is done has no complete result.
        message: The message, while it is in the queue.
        events: The message's events in the journal, oldest first.
        trimmed: Whether earlier events may be missing, because the journal was trimmed.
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
    events: tuple[JournalEvent, ...] = ()
    trimmed: bool = False
    result_error: str | None = None


async def status(
    store: Store, id: str, *, on_progress: ProgressCallback | None = None
) -> MessageStatus:
    checks.callbacks(on_progress=on_progress)
    checks.identifier("id", id, checks.MAX_ID_BYTES)
    store = store.with_progress(on_progress)
    stored, message = await _locate(store, id)
    report = await _with_journal_events(store, status_from_records(store, id, stored))
    if message:
        return _with_live_message(report, message)
    if not (
        stored.record.publish_info or stored.record.locations or stored.outcome or report.events
    ):
        raise NotFound(
            f"{store.name} has no record of a message with id {id}",
            "Check the id. A message that was published without --id and without --track leaves "
            "no record once it is done.",
        )
    if stored.outcome or not report.events:
        return report
    from_journal = _with_final_event(report, report.events[-1])
    contradicts_index = stored.record.final_state and from_journal.state != report.state
    return report if contradicts_index else from_journal


def has_ended(stored: IdState) -> bool:
    """Whether qctl itself ended the id's latest message, as opposed to another client taking it."""
    if stored.record.locations:
        return False
    # An outcome gets its "bytes" field only when its message leaves the queue.
    return stored.record.final_state not in ("", "gone") or "bytes" in stored.outcome


async def _locate(store: Store, id: str) -> tuple[IdState, Message | None]:
    """Return the id's index record and outcome, and its message if that is still in the queue."""
    stored = await outcomes.read_id_state(store, id)
    for _ in range(lookup.MAX_ROUNDS):
        found = await lookup.find(
            store, {id}, with_envelopes=False, scan_pending=not has_ended(stored)
        )
        if found:
            message = found[0].message
            job_progress = await worker_reports.read_progress(store) if message.receipt else {}
            return stored, listing.with_progress(message, job_progress)
        # The message may have ended or moved during the lookup. If it moved, look again.
        earlier_record = stored.record
        stored = await outcomes.read_id_state(store, id)
        if has_ended(stored):
            return stored, None
        if not stored.record.locations or stored.record == earlier_record:
            return stored, await _find_in_php_lists(store, id)
    raise lookup.MessageKeepsMoving(store, {id})


async def _find_in_php_lists(store: Store, id: str) -> Message | None:
    php_counts = await utopia.read_counts_if_used(store)
    if not php_counts:
        return None
    with_payloads = False
    for php_list in php_counts.states:
        matches = php_listing.messages(store, php_list, Filter(ids={id}), with_payloads)
        if found := [message async for message in matches]:
            return found[0]
    return None


def status_from_records(store: Store, id: str, stored: IdState) -> MessageStatus:
    """Build a status from the id's index record and outcome alone.

    The outcome of a tracked message has more detail than the record, so it wins if it is final.
    """
    record = stored.record
    outcome = stored.outcome
    result_error = outcome.get("result_error")
    if outcome.get("state", "open") in ("open", "gone"):  # no outcome says how the message ended
        stored_state = record.final_state
        ended_at = None
        moved_to = record.detail if stored_state == "moved" else outcome.get("to")
        if stored_state == "done" and record.detail == "tracked":
            result_error = _RESULT_EXPIRED
    else:
        stored_state = outcome["state"]
        ended_at = datetime_from_ms(int(outcome.get("at", 0)))
        moved_to = outcome.get("to")
    is_dead_letter = stored_state in (State.FAILED, State.QUARANTINED)
    is_truncated = bool(outcome.get("truncated"))
    return MessageStatus(
        queue=store.name,
        id=id,
        state=stored_state if is_dead_letter else _FINAL_STATES.get(stored_state, "gone"),
        tracked=bool(outcome or result_error) or stored.tracks_all,
        attempt=outcome.get("attempt") or None,
        owner=outcome.get("owner") or None,
        reason=outcome.get("reason") or None,
        published_at=datetime_from_ms(record.published_ms),
        ended_at=ended_at,
        purged=stored_state == "purged",
        moved_to=moved_to,
        result=stored.result,
        truncated=is_truncated,
        result_error=_RESULT_TOO_LARGE if is_truncated else result_error,
    )


async def _with_journal_events(store: Store, report: MessageStatus) -> MessageStatus:
    found = [
        event async for event in journal.JournalReader(store, Filter(ids={report.id})).events()
    ]
    # Events from before the publish belong to an earlier message with the same id. The exception
    # is a message that was moved or imported here, and so was published somewhere else.
    came_from_elsewhere = any(event.event in ("arrived", "imported") for event in found)
    if report.published_at and not came_from_elsewhere:
        found = [event for event in found if event.time >= report.published_at]
    events = tuple(event for event in found if event.id)  # the "trimmed" marker has no id
    return replace(report, events=events, trimmed=len(events) < len(found))


def _with_live_message(report: MessageStatus, message: Message) -> MessageStatus:
    """Override the stored status, which may describe an earlier message with the same id."""
    failure_reasons = [
        event.reason for event in report.events if event.event in _FAILURE_EVENTS and event.reason
    ]
    latest_reason = failure_reasons[-1] if failure_reasons else None
    return replace(
        report,
        state=php_listing.NEAREST_STATE.get(message.state, message.state),
        attempt=message.attempt,
        owner=message.owner,
        reason=message.reason or latest_reason,
        published_at=report.published_at or message.published_at,
        ended_at=message.failed_at,
        purged=False,
        moved_to=None,
        result=None,
        truncated=False,
        result_error=None,
        message=message,
    )


def _with_final_event(report: MessageStatus, last: JournalEvent) -> MessageStatus:
    """Take the message's end from its last journal event, if that event ended the message."""
    was_moved = last.event == "moved"
    if last.event not in _FINAL_STATES and not was_moved:
        return report
    return replace(
        report,
        state=_FINAL_STATES.get(last.event, "gone"),
        attempt=last.attempt,
        reason=last.reason,
        ended_at=last.time,
        purged=last.event == "purged",
        moved_to=(last.reason or "").removeprefix("to ") if was_moved else None,
    )
