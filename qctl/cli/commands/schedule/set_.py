"""`qctl schedule set`: create or change a schedule."""

from contextlib import suppress
from typing import Annotated, Any

import typer

from qctl.cli import completers, global_options, input_files, options, output
from qctl.cli.parsing import ONCE
from qctl.cli.render import schedules as render_schedules
from qctl.errors import QctlError
from qctl.format.schedule_record import MISSED_CHOICES, OVERLAP_CHOICES

_CRON_NAMES = ("@hourly", "@daily", "@weekly", "@monthly", "@yearly")


def set_(
    queue_name: options.QueueName,
    name: options.ScheduleName,
    payload: Annotated[
        str | None,
        typer.Argument(
            metavar="[PAYLOAD]", help="The payload of each message. Use - for stdin. Default: {}."
        ),
    ] = None,
    cron: Annotated[
        str | None,
        typer.Option(
            metavar="EXPR",
            help="When to run, as a cron expression such as '30 2 * * *', or a name like @daily.",
            autocompletion=completers.fixed(_CRON_NAMES),
        ),
        ONCE,
    ] = None,
    tz: Annotated[
        str | None,
        typer.Option(
            metavar="ZONE",
            help="The time zone of --cron, such as Europe/Berlin. Required unless this machine is "
            "on UTC.",
            autocompletion=completers.time_zones,
        ),
        ONCE,
    ] = None,
    every: Annotated[
        float | None, options.duration_from_now("Run at this interval, instead of --cron.")
    ] = None,
    missed: Annotated[
        str,
        options.choice(
            "TICKS", MISSED_CHOICES, "Which missed ticks to publish after downtime.", "--missed"
        ),
    ] = "latest",
    overlap: Annotated[
        str,
        options.choice(
            "ACTION",
            OVERLAP_CHOICES,
            "What to do with a tick while an earlier message is unfinished.",
            "--overlap",
        ),
    ] = "skip",
    jitter: Annotated[
        float, options.duration_from_now("Delay every tick by the same offset, up to this long.")
    ] = 0,
    raw: options.RawFlag = False,
) -> None:
    """Create or change a schedule, and print its next three times.

    The command replaces the whole definition, including the payload. Setting the
    same definition again changes nothing, so the command can run in every deploy.

    Example: qctl schedule set reports nightly '{"kind":"sales"}' --cron '30 2 * * *' --tz UTC

    Example: qctl schedule set feeds poll --every 5m
    """
    queue = global_options.queue(queue_name)
    payload_bytes = None if payload is None else input_files.read_payload(payload, raw=raw)
    choices: dict[str, Any] = {"missed": missed, "overlap": overlap}  # the library checks these
    change = queue.schedule.set(
        name, payload_bytes, cron=cron, tz=tz, every=every, jitter=jitter, raw=raw, **choices
    )
    render_schedules.print_change(change)
    if payload is None and "payload" in change.changed:
        output.note("the schedule's payload is now {}, because this command gave no payload")
    if change.schedule.paused:
        command = global_options.suggest_command("schedule resume", queue_name, id=name)
        output.note(f"the schedule is paused. To resume it, run: {command}")
    elif change.status == "created" and not output.as_json:
        with suppress(QctlError):
            if not queue.inspect().workers:
                output.note(f"{queue_name} has no worker now. Only a worker or a drain fires ticks")
