"""What top can change, each with the command that does the same."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

from qctl.blocking import Queue
from qctl.cli import global_options
from qctl.format.entry import Message
from qctl.models import State
from qctl.storage.summary import Summary
from qctl.text import counted, shell_word

Verb = Literal["retry", "cancel", "quarantine", "pause", "reclaim"]

KEYS: dict[Verb, str] = {
    "retry": "r",
    "cancel": "c",
    "quarantine": "x",
    "pause": "p",
    "reclaim": "R",
}

RETRIABLE = (State.FAILED, State.QUARANTINED, State.DELAYED)


class Action(NamedTuple):
    """`run` says what it did, and `preview` what it would."""

    question: str
    command: str
    run: Callable[[], str]
    preview: Callable[[], str] = str


Actions = dict[Verb, Action]


def _retry(queue: Queue, what: str, flags: str, state: str, **choice: Any) -> Actions:
    question = f"Run {what} now?" if state == State.DELAYED else f"Retry {what}?"
    command = global_options.command("retry", queue.name, f"--state {state} {flags}")

    def run() -> str:
        result = queue.retry(state=state, **choice)
        skipped = f", {result.skipped:,} unreadable passed over" if result.skipped else ""
        return f"{queue.name}: {result.retried:,} retried, {result.remaining:,} remaining{skipped}"

    def preview() -> str:
        count = queue.retry(state=state, dry_run=True, **choice).retried
        return f"That is {counted(count, 'message')}."

    return {"retry": Action(question, command, run, preview)}


def _drain(queue: Queue, **choice: Any) -> str:
    result = queue.drain(**choice)
    return f"{queue.name}: {result.reclaimed:,} reclaimed, {result.quarantined:,} quarantined"


def of_queue(queue: Queue, counts: Summary, state: str = State.FAILED) -> Actions:
    name, verb = queue.name, "resume" if counts.paused else "pause"

    def toggle() -> str:
        return f"{'paused' if getattr(queue, verb)().paused else 'resumed'} {name}"

    actions: Actions = {}
    if state in RETRIABLE and getattr(counts, state):
        actions |= _retry(queue, f"all {state} messages of {name}", "--all", state, all=True)
    actions["pause"] = Action(f"{verb.title()} {name}?", global_options.command(verb, name), toggle)
    if counts.expired:
        question, command = (
            f"Reclaim the expired claims of {name}?",
            global_options.command("drain", name),
        )
        actions["reclaim"] = Action(question, command, partial(_drain, queue))
    return actions


def of_reason(queue: Queue, state: str, reason: str) -> Actions:
    what = f"all {state} messages of {queue.name} whose reason has this pattern, or contains it"
    flags = f"--all --reason {shell_word(reason)}"
    return _retry(queue, what, flags, state, all=True, reason=reason)


def of_owner(queue: Queue, owner: str) -> Actions:
    question = f"Take back all claims of {owner}? If it is alive, its jobs run twice."
    command = global_options.command("drain", queue.name, f"--owner {shell_word(owner)} --force")
    return {"reclaim": Action(question, command, partial(_drain, queue, owner=owner, force=True))}


def of_message(queue: Queue, message: Message) -> Actions:
    if not (id := message.id) or message.state not in list(State):
        return {}
    flags = f"--id {shell_word(id)}"
    question = (
        f"Cancel {id}{', and stop its job' if message.receipt else ''}? It will never run again."
    )
    command = global_options.command("cancel", queue.name, flags)
    actions: Actions = {"cancel": Action(question, command, lambda: f"{queue.cancel(id)[id]} {id}")}
    if message.state in RETRIABLE:
        actions |= _retry(queue, id, flags, message.state, ids=[id])
    if message.state not in (State.FAILED, State.QUARANTINED):
        question = f"Quarantine {id}{', and stop its job' if message.receipt else ''}?"
        command = global_options.command("quarantine", queue.name, flags)
        actions["quarantine"] = Action(question, command, lambda: f"{queue.quarantine(id=id)} {id}")
    if message.receipt and message.owner:
        actions |= of_owner(queue, message.owner)
    return actions
