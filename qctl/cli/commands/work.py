"""work"""

import json
import signal
from typing import Annotated, Any

import typer

from qctl.cli import error_handling, global_options, options, output
from qctl.cli.options import duration, flag, number
from qctl.errors import InvalidInput
from qctl.text import counted, printable
from qctl.worker.totals import Totals
from qctl.worker.worker import Worker


def work(
    queue: options.Queue,
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- CMD...", help="Run once a message, with no shell."),
    ] = None,
    concurrency: Annotated[
        int, typer.Option("--concurrency", "-c", metavar="N", min=1, help="Jobs at a time.")
    ] = 1,
    lease: Annotated[float, duration("How soon a dead worker's job returns.", default="30s")] = 30,
    heartbeat: Annotated[float | None, duration("Between renewals. Default: lease/3.")] = None,
    job_timeout: Annotated[float | None, duration("Stop and retry a job after this long.")] = None,
    grace: Annotated[float, duration("For jobs to finish at shutdown.", default="25s")] = 25,
    max_jobs: Annotated[int | None, number("Exit after this many jobs.")] = None,
    until_empty: Annotated[
        bool, flag("--until-empty", "Exit when nothing is left that can run, retries included.")
    ] = False,
    also: Annotated[
        list[str] | None,
        typer.Option(metavar="QUEUE", help="Serve this queue too, in turns. Repeatable."),
    ] = None,
    in_order: Annotated[
        bool, flag("--in-order", "With --also: empty earlier queues first.")
    ] = False,
    snooze: Annotated[
        float | None, duration("Exit 75 brings a job back after this long, spending no attempt.")
    ] = None,
    on_outage: Annotated[
        str | None,
        typer.Option(
            metavar="WHAT",
            help="For a job whose lease cannot be renewed. By default a job with an ordering key "
            "stops, and any other continues. Takes: continue or stop.",
        ),
    ] = None,
    then: Annotated[
        str | None,
        typer.Option(metavar="QUEUE", help="Publish a job's stdout there, together with its ack."),
    ] = None,
) -> None:
    """Run a command for each message, with heartbeats, retries and recovery.

    The payload is on its stdin. Exit 0 acks, 65 fails the message, anything else retries.

    Its variables QCTL_QUEUE, QCTL_ID, QCTL_ATTEMPT and QCTL_KEY name the message.

    With --until-empty or --max-jobs, it exits 9 if a message has failed or a key is blocked.

    Example: qctl work thumbnails --concurrency 4 -- ./resize.sh
    """
    if not command or not (queue.startswith("-") or _is_set_apart(command)):
        raise InvalidInput(
            "give the queue and qctl's options, then --, then the command",
            "For example: qctl work mail --concurrency 4 -- ./send --verbose",
        )
    worker = Worker(
        global_options.queue(queue),
        command,
        concurrency=concurrency,
        lease=lease,
        heartbeat=heartbeat,
        job_timeout=job_timeout,
        grace=grace,
        max_jobs=max_jobs,
        until_empty=until_empty,
        also=also or (),
        in_order=in_order,
        snooze=snooze,
        on_outage=on_outage,  # type: ignore[arg-type]  # the worker checks it
        then=then,
        on_event=_log,
    )
    try:
        totals = worker.run()
    except BrokenPipeError:
        raise output.PipeClosed from None
    finally:
        output.stderr_patience = 1  # a last error must not keep this process from ending
    if (until_empty or max_jobs) and not totals.ok:
        raise typer.Exit(_report(totals, queue if not also else None))


def _report(totals: Totals, queue: str | None) -> int:
    """Say what a finite run has left undone, and return the exit code."""
    counts = {
        ("message has failed", "messages have failed"): totals.failed,
        ("message was quarantined", "messages were quarantined"): totals.quarantined,
        ("key is blocked", "keys are blocked"): totals.blocked_keys,
        ("claim without a lease is open", "claims without a lease are open"): totals.unleased,
    }
    faults = [counted(count, *nouns) for nouns, count in counts.items() if count]
    if totals.stopped_early:
        left = "work perhaps" if totals.remaining is None else counted(totals.remaining, "message")
        faults.insert(0, f"stopped with {left} left")
    # A conflict is quarantined in the queue that it was handed on to.
    name = None if totals.quarantined else queue
    look = global_options.command("inspect", name) if name else global_options.aimed("qctl inspect")
    output.error(", and ".join(faults), f"See: {look}")
    if totals.stopped_early:
        return 128 + (totals.signal or signal.SIGTERM)
    has_failures = totals.failed or totals.quarantined or totals.blocked_keys
    return error_handling.NOT_DONE if has_failures else error_handling.NEEDS_ATTENTION


def _is_set_apart(command: list[str]) -> bool:
    """False if the parser took a word of the command for an option or for the queue."""
    words = global_options.arguments
    return command == (words[words.index("--") + 1 :] if "--" in words else words[-len(command) :])


def _log(event: dict[str, Any]) -> None:
    if "error" in event:
        event["error"] = output.concealed(event["error"])
    if output.as_json:
        output.to_stderr(output.json_line(event))
        return
    head = f"{event.pop('time')} {event.pop('event')}"
    fields = " ".join(f"{key}={_word(value)}" for key, value in event.items())
    output.to_stderr(f"{head} {printable(fields)}\n".encode())


def _word(value: object) -> str:
    text = str(value)
    return (
        json.dumps(text, ensure_ascii=False) if " " in text or '"' in text or "=" in text else text
    )
