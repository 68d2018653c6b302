"""The changes that top can make, each with the qctl command that has the same effect."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

from qctl.blocking import Queue
from qctl.cli import global_options
from qctl.format.entry import Message
from qctl.models import State
from qctl.storage.summary import Summary
from qctl.text import format_count, shell_quote

Verb = Literal["retry", "cancel", "quarantine", "pause", "reclaim"]

SHORTCUT_BY_VERB: dict[Verb, str] = {
    "retry": "r",
    "cancel": "c",
    "quarantine": "x",
    "pause": "p",
    "reclaim": "R",
}

_RETRIABLE_STATES = (State.FAILED, State.QUARANTINED, State.DELAYED)


def _no_preview() -> str:
    return ""


class Action(NamedTuple):
    """One change, which the user confirms after seeing `question` and the equivalent `command`.

    `run` makes the change, and returns a line that describes the result. `preview` changes
    nothing, and returns a sentence to append to the question. Both may block on Redis.
    """

    question: str
    command: str
    run: Callable[[], str]
    preview: Callable[[], str] = _no_preview


Actions = dict[Verb, Action]


def for_queue(queue: Queue, counts: Summary, retry_state: str = State.FAILED) -> Actions:
    """Offer to pause or resume, to retry the messages in `retry_state`, and to reclaim."""
    name = queue.name
    actions: Actions = {}
    if retry_state in _RETRIABLE_STATES and getattr(counts, retry_state):
        description = f"all {retry_state} messages of {name}"
        actions["retry"] = _retry_action(queue, retry_state, description, flags="--all", all=True)
    actions["pause"] = _toggle_pause_action(queue, counts.paused)
    if counts.expired:
        actions["reclaim"] = Action(
            question=f"Reclaim the expired claims of {name}?",
            command=global_options.suggest_command("drain", name),
            run=partial(_drain, queue),
        )
    return actions


def for_reason(queue: Queue, state: str, reason: str) -> Actions:
    description = f"all {state} messages of {queue.name} whose reason matches or contains this text"
    flags = f"--all --reason {shell_quote(reason)}"
    return {"retry": _retry_action(queue, state, description, flags, all=True, reason=reason)}


def for_owner(queue: Queue, owner: str) -> Actions:
    flags = f"--owner {shell_quote(owner)} --force"
    reclaim = Action(
        question=f"Reclaim all claims of {owner}? If that worker is alive, its jobs run twice.",
        command=global_options.suggest_command("drain", queue.name, flags),
        run=partial(_drain, queue, owner=owner, force=True),
    )
    return {"reclaim": reclaim}


def for_message(queue: Queue, message: Message) -> Actions:
    """Offer what applies to one message. A message in a list of PHP workers gets no actions."""
    message_id = message.id
    if not message_id or message.state not in list(State):
        return {}
    flags = f"--id {shell_quote(message_id)}"
    subject = f"{message_id}, and stop its job" if message.receipt else message_id
    actions: Actions = {}
    actions["cancel"] = Action(
        question=f"Cancel {subject}? It will never run again.",
        command=global_options.suggest_command("cancel", queue.name, flags),
        run=lambda: f"{queue.cancel(message_id)[message_id]} {message_id}",
    )
    if message.state in _RETRIABLE_STATES:
        actions["retry"] = _retry_action(queue, message.state, message_id, flags, ids=[message_id])
    if message.state not in (State.FAILED, State.QUARANTINED):
        actions["quarantine"] = Action(
            question=f"Quarantine {subject}?",
            command=global_options.suggest_command("quarantine", queue.name, flags),
            run=lambda: f"{queue.quarantine(id=message_id)} {message_id}",
        )
    if message.receipt and message.owner:
        actions |= for_owner(queue, message.owner)
    return actions


def _retry_action(
    queue: Queue, state: str, description: str, flags: str, **selection: Any
) -> Action:
    """`description`, `flags` and `selection` must all mean the same messages.

    They are for the question, the equivalent command and `Queue.retry`, in that order.
    """

    def run() -> str:
        result = queue.retry(state=state, **selection)
        text = f"{queue.name}: {result.retried:,} retried, {result.remaining:,} remaining"
        if result.skipped:
            text += f", {result.skipped:,} skipped as unreadable"
        return text

    def preview() -> str:
        count = queue.retry(state=state, dry_run=True, **selection).retried
        return f"That is {format_count(count, 'message')}."

    question = f"Run {description} now?" if state == State.DELAYED else f"Retry {description}?"
    command = global_options.suggest_command("retry", queue.name, f"--state {state} {flags}")
    return Action(question, command, run, preview)


def _toggle_pause_action(queue: Queue, is_paused: bool) -> Action:
    def run() -> str:
        policy = queue.resume() if is_paused else queue.pause()
        return f"paused {queue.name}" if policy.paused else f"resumed {queue.name}"

    verb = "resume" if is_paused else "pause"
    return Action(
        f"{verb.title()} {queue.name}?", global_options.suggest_command(verb, queue.name), run
    )


def _drain(queue: Queue, **options: Any) -> str:
    result = queue.drain(**options)
    return f"{queue.name}: {result.reclaimed:,} reclaimed, {result.quarantined:,} quarantined"
