"""`qctl work`: run a command or a Python function for each message of a queue."""

import signal
from functools import partial
from typing import Annotated

import typer

from qctl.cli import completers, exit_codes, global_options, options, output
from qctl.cli.parsing import ONCE
from qctl.cli.render import worker_log
from qctl.errors import InvalidInput
from qctl.text import format_count
from qctl.worker.totals import Totals
from qctl.worker.worker import Worker

_FINAL_STDERR_TIMEOUT_SECONDS = 1

_child_option = partial(typer.Option, rich_help_panel="Long-lived child processes")


def work(
    queue_name: options.QueueName,
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="-- CMD...",
            help="The command to run for each message. It is run directly, without a shell.",
            autocompletion=completers.files,
        ),
    ] = None,
    concurrency: Annotated[
        int | None,
        typer.Option(
            "--concurrency",
            "-c",
            metavar="N",
            min=1,
            help="How many jobs to run at a time. Default: 1, or the number of --processes.",
        ),
    ] = None,
    lease: Annotated[
        float,
        options.duration(
            "The visibility timeout: if this worker dies, its messages can run elsewhere after "
            "this long. The worker renews the lease while a job runs.",
            shown_default="30s",
        ),
    ] = 30,
    heartbeat: Annotated[
        float | None,
        options.duration("The time between lease renewals. Default: a third of --lease."),
    ] = None,
    job_timeout: Annotated[
        float | None, options.duration("Stop a job that runs this long, and retry its message.")
    ] = None,
    grace: Annotated[
        float,
        options.duration(
            "At shutdown, give running jobs this long to finish.", shown_default="25s"
        ),
    ] = 25,
    max_jobs: Annotated[
        int | None, options.number("Exit after this many jobs. Each attempt counts as a job.")
    ] = None,
    until_empty: Annotated[
        bool,
        options.flag(
            "--until-empty",
            "Exit when no message is left to run. Waits for delayed messages and retries.",
        ),
    ] = False,
    also: Annotated[
        list[str] | None,
        options.other_queue(
            "Take messages from this queue too. The queues take turns. Repeatable."
        ),
    ] = None,
    in_order: Annotated[
        bool,
        options.flag(
            "--in-order", "With --also: instead of taking turns, prefer the queues named earlier."
        ),
    ] = False,
    snooze: Annotated[
        float | None,
        options.duration(
            "If a job exits 75, run its message again after this long, without using up an attempt."
        ),
    ] = None,
    on_outage: Annotated[
        str | None,
        options.choice(
            "ACTION",
            ("continue", "stop"),
            "What happens to a running job when its lease cannot be renewed. By default, a job "
            "with an ordering key stops, and any other job continues.",
        ),
    ] = None,
    then: Annotated[
        str | None,
        options.other_queue("Publish each job's stdout to this queue, together with the ack."),
        ONCE,
    ] = None,
    persistent: Annotated[
        bool,
        _child_option(
            "--persistent",
            help="Start --concurrency copies of the command, and keep them running. Each copy "
            "reads a JSON line for each message on stdin. It answers on file descriptor 3, with "
            'a line such as {"id":"welcome-42","status":"ok"}. '
            "See docs/reference/child-protocol.md.",
        ),
    ] = False,
    call: Annotated[
        str | None,
        _child_option(
            metavar="MODULE:FUNCTION",
            help="Run this Python function in child processes, in place of a command.",
        ),
        ONCE,
    ] = None,
    processes: Annotated[
        int | None,
        _child_option(
            metavar="N",
            min=1,
            help="With --call: divide the running jobs among this many children. Default: a child "
            "for each running job, or a single child for an async function.",
        ),
    ] = None,
    setup: Annotated[
        str | None,
        _child_option(
            metavar="MODULE:FUNCTION",
            help="With --call: run this function once in each child, before any job.",
        ),
        ONCE,
    ] = None,
    recycle_after: Annotated[
        int | None, _child_option(metavar="N", min=1, help="Replace a child after this many jobs.")
    ] = None,
    max_memory: Annotated[
        str | None,
        _child_option(
            metavar="SIZE",
            help="After a job, replace a child that uses more memory than this, such as 512M.",
        ),
    ] = None,
    reload: Annotated[
        bool,
        _child_option(
            "--reload", help="Replace the children when a source file changes. For development."
        ),
    ] = False,
) -> None:
    """Run a command for each message, with lease renewal, retries and crash recovery.

    The command gets the payload on stdin. Exit code 0 acks the message, 65
    makes it a dead letter at once, and any other code retries it.

    The environment variables QCTL_QUEUE, QCTL_ID, QCTL_ATTEMPT and QCTL_KEY
    describe the message.

    With --call or --persistent, an application keeps running between jobs.
    Exit codes then mean nothing: if it exits during a job, the job is retried.

    With --until-empty or --max-jobs, qctl exits 9 if a message has failed or an
    ordering key is blocked.

    Example: qctl work thumbnails --concurrency 4 -- ./resize.sh

    Example: qctl work mail --concurrency 4 --call app.tasks:send
    """
    log = worker_log.choose_log(has_several_queues=bool(also))
    worker = Worker(
        global_options.queue(queue_name),
        _handler(queue_name, command, call),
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
        on_outage=on_outage,  # type: ignore[arg-type]  # the worker validates the value
        then=then,
        persistent=persistent,
        processes=processes,
        setup=setup,
        recycle_after=recycle_after,
        max_memory=max_memory,
        reload=reload,
        on_event=log.on_event,
        on_progress=log.on_progress if until_empty else None,
    )
    try:
        totals = worker.run()
    except BrokenPipeError:
        raise output.PipeClosed from None
    finally:
        # If nothing reads stderr, printing a last error must not keep the process from exiting.
        output.stderr_timeout = _FINAL_STDERR_TIMEOUT_SECONDS
    if (until_empty or max_jobs) and not totals.ok:
        _report_unfinished_work(totals, only_queue=None if also else queue_name)
        raise typer.Exit(_exit_code_for_unfinished_work(totals))


def _handler(queue_name: str, command: list[str] | None, call: str | None) -> list[str] | str:
    if call is not None:
        if command:
            raise InvalidInput("give --call or a command, but not both")
        return call
    # A queue name that starts with a dash has to come after "--" too, so the check cannot apply.
    if not command or not (queue_name.startswith("-") or _is_command_intact(command)):
        raise InvalidInput(
            "give the queue and qctl's options, then --, then the command",
            "For example: qctl work mail --concurrency 4 -- ./send --verbose",
        )
    return command


def _is_command_intact(command: list[str]) -> bool:
    """Return False if Typer parsed a word of the job's command as an option or as the queue."""
    words = global_options.raw_arguments
    if "--" in words:
        return command == words[words.index("--") + 1 :]
    return command == words[-len(command) :]


def _report_unfinished_work(totals: Totals, only_queue: str | None) -> None:
    """Print what a run with --until-empty or --max-jobs has left undone."""
    problems = []
    if totals.stopped_early:
        if totals.remaining is None:
            problems.append("stopped with an unknown number of messages left")
        else:
            problems.append(f"stopped with {format_count(totals.remaining, 'message')} left")
    for count, singular, plural in (
        (totals.failed, "message has failed", "messages have failed"),
        (totals.quarantined, "message was quarantined", "messages were quarantined"),
        (totals.blocked_keys, "key is blocked", "keys are blocked"),
        (totals.unleased, "claim without a lease is open", "claims without a lease are open"),
    ):
        if count:
            problems.append(format_count(count, singular, plural))
    # A hand-on with an id conflict is quarantined in the target queue, so suggest all queues then.
    if only_queue and not totals.quarantined:
        command = global_options.suggest_command("inspect", only_queue)
    else:
        command = global_options.with_connection_flags("qctl inspect")
    output.error(", and ".join(problems), f"See: {command}")


def _exit_code_for_unfinished_work(totals: Totals) -> int:
    if totals.stopped_early:
        return exit_codes.SIGNAL_BASE + (totals.signal or signal.SIGTERM)
    if totals.failed or totals.quarantined or totals.blocked_keys:
        return exit_codes.NOT_DONE
    return exit_codes.NEEDS_ATTENTION
