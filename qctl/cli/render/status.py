"""One message's story and the journal's events, as records and as lines for people."""

from binascii import b2a_base64
from dataclasses import asdict
from datetime import datetime
from typing import Any

from qctl.cli import global_options
from qctl.cli.render import listing
from qctl.format import reasons
from qctl.ops.status import Story
from qctl.storage.journal import Event
from qctl.text import shell_word, size

_OF_AN_END = ("attempt", "owner", "reason", "published_at", "ended_at", "purged", "moved_to")


def end_record(story: Story) -> dict[str, Any]:
    record = {name: getattr(story, name) for name in ("queue", "id", "state", *_OF_AN_END)}
    result, encoding = None, None
    if story.result is not None:
        try:
            result, encoding = story.result.decode(), "text"
        except UnicodeDecodeError:
            result, encoding = b2a_base64(story.result, newline=False).decode(), "base64"
    record |= {"result": result, "result_encoding": encoding, "truncated": story.truncated}
    return record | ({"result_error": story.result_error} if story.result_error else {})


def record_of(story: Story, now: datetime) -> dict[str, Any]:
    record = end_record(story)
    if story.message:
        record |= {
            k: v for k, v in listing.record_of(story.message, now).items() if k not in record
        }
    events = [asdict(event) for event in story.events]
    return record | {"tracked": story.tracked, "events": events, "trimmed": story.trimmed}


def event_line(event: Event, with_subject: bool = True) -> str:
    subject = [event.queue, event.id] if with_subject else []
    words = [*subject, event.attempt and f"attempt {event.attempt}"]
    words.append(event.owner and f"by {event.owner}")
    said = " ".join(word for word in words if word)
    reason = f": {reasons.summary(event.reason)}" if event.reason else ""
    rest = (said + reason).removeprefix(": ")
    return f"{event.time:%Y-%m-%dT%H:%M:%SZ} {event.event:<11} {rest}"


def lines(story: Story, now: datetime) -> list[str]:
    state = story.state
    if state == "gone":
        moved = story.moved_to and f"moved to {story.moved_to}"
        state += f": {moved or 'it has left the queue, and how it ended is not known'}"
    facts = {
        "published": listing.relative(story.published_at, now),
        "attempt": story.attempt and str(story.attempt),
        "owner": story.owner,
        "ended": listing.relative(story.ended_at, now),
    }
    if message := story.message:
        cells = {name: cell(message) for name, cell in listing.columns(now).items()}
        facts |= {"claimed": message.receipt and cells["SINCE"], "due": cells["DUE"]}
        facts |= {"lease ends": cells["LEASE ENDS"], "progress": cells["PROGRESS"]}
        facts["replaced"] = (
            "yes: the new payload runs after this claim" if message.replaced else None
        )
        facts["key"] = cells["KEY"]
        if message.behind and message.key:
            facts["waits for"] = global_options.command(
                "inspect", story.queue, f"--key {shell_word(message.key)}"
            )
        facts["held by"] = "PHP workers" * message.state.startswith("utopia-")
    if story.result is not None or story.result_error:
        facts["result"] = story.result_error or size(len(story.result or b""))
    said = [f"{story.queue} {story.id}: {state}"]
    said += [f"  {name:<10} {fact}" for name, fact in facts.items() if fact]
    for number, line in enumerate((story.reason or "").splitlines() * (not story.moved_to)):
        said.append(f"  {'' if number else 'reason':<10} {line}")
    if story.events or story.trimmed:
        said += ["", *["(the journal was trimmed, so events may be missing)"] * story.trimmed]
    return said + [event_line(event, with_subject=False) for event in story.events]
