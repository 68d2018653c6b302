"""config, pause, resume"""

import math
import re
from typing import Annotated, Any, cast

import typer

from qctl.cli import global_options, hints, options, output, thresholds
from qctl.errors import InvalidInput
from qctl.input import durations
from qctl.input.thresholds import among
from qctl.models import OUTCOME_RETENTION
from qctl.storage.policy import Policy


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
    max_running: Annotated[
        str | None, typer.Option(metavar="N", help="Most claims at once, in all workers; or off.")
    ] = None,
    rate: Annotated[
        str | None, typer.Option(metavar="N/s", help="Most claims a second, /m or /h; or off.")
    ] = None,
    burst: Annotated[int | None, options.number("With a rate: claims at once. Default 1.")] = None,
    on_key_failure: Annotated[
        str | None,
        typer.Option(metavar="WHAT", help="What a failure does to its key: block or skip."),
    ] = None,
    max_pending: thresholds.MaxPending = None,
    max_age: thresholds.MaxAge = None,
    max_expired: thresholds.MaxExpired = None,
    max_failed: thresholds.MaxFailed = None,
    max_quarantined: thresholds.MaxQuarantined = None,
    max_blocked_keys: thresholds.MaxBlockedKeys = None,
    max_job_time: thresholds.MaxJobTime = None,
    min_workers: thresholds.MinWorkers = None,
    max_pause: thresholds.MaxPause = None,
    max_ids: thresholds.MaxIds = None,
    max_missing: thresholds.MaxMissing = None,
) -> None:
    """Show or set a queue's policy, which every worker and sweep follows.

    Thresholds only change what check, inspect and the like report. The value default removes one.

    Example: qctl config mail --max-attempts 5 --backoff 10s..1h --id-retention 30d

    Example: qctl config api-calls --rate 5/s --max-running 20

    Example: qctl config nightly --max-age 24h --max-failed off
    """
    given: dict[str, Any] = among(locals())
    span = retention = None
    if backoff is not None:
        ends = backoff.split("..")
        if len(ends) > 2:
            raise InvalidInput("--backoff takes one duration, or a range such as 1s..15m")
        span = durations.parse(ends[0]), durations.parse(ends[-1])
    if id_retention is not None:
        retention = math.inf if id_retention == "forever" else durations.parse(id_retention)
    max_running, rate = ("off" if t and t.lower() == "off" else t for t in (max_running, rate))
    if max_running is not None and not re.fullmatch("off|[0-9]{1,15}", max_running):
        raise InvalidInput("--max-running takes a whole number, or off for no limit")
    most: Any = int(max_running) if max_running and max_running != "off" else max_running
    policy = global_options.queue(queue).config(
        max_attempts=max_attempts,
        backoff=span,
        id_retention=retention,
        track=track,
        outcome_retention=outcome_retention,
        max_running=most,
        rate=rate,
        burst=burst,
        on_key_failure=cast(Any, on_key_failure),
        **given,
    )
    hints.if_absent(queue)  # setting anything has just made it exist
    asked = {"track": track, "limit": max_running or rate, "order": on_key_failure}
    _show(queue, policy, {feature for feature, value in asked.items() if value is not None})
    if (policy.rate or policy.max_running) and asked["limit"]:
        hints.php_ignores_limits(queue)


def _show(queue: str, policy: Policy, asked: set[str]) -> None:
    """The settings of a feature show only where it is in use, or was asked about."""
    forever, shown = policy.id_retention == math.inf, {*asked, *policy.features}
    fields: dict[str, Any] = {
        "max_attempts": policy.max_attempts,
        "backoff": "..".join(map(durations.exact, policy.backoff)),
        "id_retention": "forever" if forever else durations.exact(policy.id_retention),
    }
    if "track" in shown or policy.outcome_retention != OUTCOME_RETENTION:
        fields["track"] = policy.track
        fields["outcome_retention"] = durations.exact(policy.outcome_retention)
    if "order" in shown or policy.on_key_failure == "skip":
        fields["on_key_failure"] = policy.on_key_failure
    if "limit" in shown:
        fields |= {"max_running": policy.max_running, "rate": policy.rate}
        fields["burst"] = policy.burst if policy.rate else None
    words = fields | (
        {"track": "all" if policy.track else "on request"} if "track" in fields else {}
    )
    said = [
        f"{name.replace('_', '-')} {value or 'off'}"
        for name, value in words.items()
        if value or name != "burst"
    ]
    format = {"format": policy.format} if len(fields) > 3 or policy.features else {}
    if not policy.indexed:
        format = {"format": policy.format, "indexed": False}
        said.append(f"not yet indexed (run: {global_options.command('drain', queue)})")
    if policy.thresholds:
        fields["thresholds"] = policy.thresholds
        said += (f"{name.replace('_', '-')} {text}" for name, text in policy.thresholds.items())
    output.result(
        {"queue": queue, **fields, "paused": policy.paused, **format},
        f"{queue}: {', '.join(said + ['paused'] * policy.paused)}",
    )


def pause(
    queue: options.Queue,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for inspect to show.")] = "",
) -> None:
    """Stop claims on a queue. Publishing goes on.

    Example: qctl pause mail --reason 'SMTP outage'
    """
    _show_pause(queue, global_options.queue(queue).pause(reason=reason).paused)
    hints.php_ignores_a_pause(queue)


def resume(queue: options.Queue) -> None:
    """Allow claims again.

    Example: qctl resume mail
    """
    _show_pause(queue, global_options.queue(queue).resume().paused)


def _show_pause(queue: str, paused: bool) -> None:
    status = "paused" if paused else "resumed"
    output.result({"status": status, "queue": queue, "paused": paused}, f"{status} {queue}")
