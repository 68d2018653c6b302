"""config, pause, resume"""

import math
from typing import Annotated

import typer

from qctl.cli import asides, options, output, settings
from qctl.errors import InvalidInput, NotFound
from qctl.input import durations
from qctl.models import OUTCOME_RETENTION


def config(
    queue: options.Queue,
    max_attempts: Annotated[
        int | None, options.number("Deliveries a message. Initially 10.")
    ] = None,
    backoff: Annotated[
        str | None, typer.Option(metavar="D..D", help="Waits between attempts. Initially 1s..15m.")
    ] = None,
    id_retention: Annotated[
        str | None, typer.Option(metavar="D", help="How long ids are kept. Initially forever.")
    ] = None,
    track: Annotated[
        bool | None,
        typer.Option(
            "--track/--no-track", help="Keep every message's outcome.", show_default=False
        ),
    ] = None,
    outcome_retention: Annotated[
        float | None, options.duration("How long outcomes are kept. Initially 1d.")
    ] = None,
) -> None:
    """Show or set a queue's policy, which every worker and sweep follows.

    Example: qctl config mail --max-attempts 5 --backoff 10s..1h --id-retention 30d
    """
    span = retention = None
    if backoff is not None:
        ends = backoff.split("..")
        if len(ends) > 2:
            raise InvalidInput("--backoff takes one duration, or a range such as 1s..15m")
        span = durations.parse(ends[0]), durations.parse(ends[-1])
    if id_retention is not None:
        retention = math.inf if id_retention == "forever" else durations.parse(id_retention)
    policy = settings.queue(queue).config(
        max_attempts=max_attempts,
        backoff=span,
        id_retention=retention,
        track=track,
        outcome_retention=outcome_retention,
    )
    asides.if_absent(queue)  # setting anything has just made it exist
    forever = policy.id_retention == math.inf
    waits = "..".join(map(durations.exact, policy.backoff))
    kept = "forever" if forever else durations.exact(policy.id_retention)
    outcomes = durations.exact(policy.outcome_retention)
    tracking = {"track": policy.track, "outcome_retention": outcomes, "format": policy.format}
    tracked = f", track {'all' if policy.track else 'on request'}, outcome-retention {outcomes}"
    is_shown = (
        policy.format > 1 or track is not None or policy.outcome_retention != OUTCOME_RETENTION
    )
    output.result(
        {
            "queue": queue,
            "max_attempts": policy.max_attempts,
            "backoff": waits,
            "id_retention": kept,
            "paused": policy.paused,
            **(tracking if is_shown else {}),
        },
        f"{queue}: max-attempts {policy.max_attempts}, backoff {waits}, id-retention {kept}"
        + (tracked if is_shown else "")
        + (", paused" if policy.paused else ""),
    )


def pause(queue: options.Queue) -> None:
    """Stop claims on a queue. Publishing goes on.

    Example: qctl pause mail
    """
    _set_paused(queue, True)
    asides.php_ignores_a_pause(queue)


def resume(queue: options.Queue) -> None:
    """Allow claims again.

    Example: qctl resume mail
    """
    _set_paused(queue, False)


def _set_paused(queue: str, paused: bool) -> None:
    try:  # not asides.if_absent: an outage here has to end the command
        settings.client().expect(queue)
    except NotFound as error:
        output.note(str(error))
    target = settings.queue(queue)
    target.pause() if paused else target.resume()
    status = "paused" if paused else "resumed"
    output.result({"status": status, "queue": queue, "paused": paused}, f"{status} {queue}")
