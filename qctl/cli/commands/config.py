"""`qctl config`: show or change a queue's policy."""

import math
import re
from typing import Annotated, Any, Literal, cast

import typer

from qctl.cli import global_options, hints, options, output
from qctl.cli.parsing import expand_option_groups
from qctl.cli.thresholds import ThresholdOptions
from qctl.errors import InvalidInput
from qctl.input import durations
from qctl.models import OUTCOME_RETENTION
from qctl.storage.policy import Policy


@expand_option_groups
def config(
    *,
    queue_name: options.QueueName,
    max_attempts: Annotated[
        int | None,
        options.number("How many attempts a message gets before it is a dead letter. Default: 10."),
    ] = None,
    backoff: Annotated[
        str | None,
        typer.Option(
            metavar="MIN..MAX",
            help="The wait before a retry. It doubles with each attempt, within this range. "
            "Default: 1s..15m.",
        ),
    ] = None,
    id_retention: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="How long ids are kept to deduplicate publishes. Default: forever.",
        ),
    ] = None,
    track: Annotated[
        bool | None,
        typer.Option(
            "--track/--no-track",
            help="Keep the outcome and result of every message, for qctl wait and qctl status.",
            show_default=False,
        ),
    ] = None,
    outcome_retention: Annotated[
        float | None,
        options.duration("How long the outcome of a tracked message is kept. Default: 1d."),
    ] = None,
    max_running: Annotated[
        str | None,
        typer.Option(
            metavar="N",
            help="Concurrency limit: how many messages all workers together may have claimed at "
            "once. Use off for no limit.",
        ),
    ] = None,
    rate: Annotated[
        str | None,
        typer.Option(
            metavar="N/s",
            help="Rate limit on the claims of all workers together, such as 5/s, 100/m or 20/h. "
            "Use off for no limit.",
        ),
    ] = None,
    burst: Annotated[
        int | None,
        options.number(
            "With a rate limit: how many claims are allowed at once after a quiet time. Default: 1."
        ),
    ] = None,
    on_key_failure: Annotated[
        str | None,
        options.choice(
            "ACTION",
            ("block", "skip"),
            "block (the default): a dead letter stops the later messages of its ordering key. "
            "skip: the later messages run anyway.",
        ),
    ] = None,
    thresholds: ThresholdOptions,
) -> None:
    """Show or change a queue's policy: retries, retention, limits and thresholds.

    The policy is stored in Redis, so every worker follows it. A setting that
    you leave out stays as it is.

    Thresholds only change what commands such as check and inspect report. To
    remove a stored threshold, give it the value "default".

    Example: qctl config mail --max-attempts 5 --backoff 10s..1h --id-retention 30d

    Example: qctl config api-calls --rate 5/s --max-running 20

    Example: qctl config nightly --max-age 24h --max-failed off
    """
    backoff_range = _parse_backoff(backoff)
    id_retention_seconds = _parse_id_retention(id_retention)
    running_limit = _parse_max_running(max_running)
    if rate is not None and rate.lower() == "off":
        rate = "off"
    policy = global_options.queue(queue_name).config(
        max_attempts=max_attempts,
        backoff=backoff_range,
        id_retention=id_retention_seconds,
        track=track,
        outcome_retention=outcome_retention,
        max_running=running_limit,
        rate=rate,
        burst=burst,
        on_key_failure=cast(Any, on_key_failure),  # the library validates the value
        **thresholds.given(),
    )
    hints.note_missing_queue(queue_name)  # only if nothing was set: a setting creates the queue
    sets_limit = max_running is not None or rate is not None
    shown_features = set(policy.features)
    if track is not None:
        shown_features.add("track")
    if sets_limit:
        shown_features.add("limit")
    if on_key_failure is not None:
        shown_features.add("order")
    _print_policy(queue_name, policy, shown_features)
    if sets_limit and (policy.rate or policy.max_running):
        hints.note_php_ignores_limits(queue_name)


def _parse_backoff(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    bounds = text.split("..")
    if len(bounds) > 2:
        raise InvalidInput("--backoff takes one duration, or a range such as 1s..15m")
    return durations.parse(bounds[0]), durations.parse(bounds[-1])


def _parse_id_retention(text: str | None) -> float | None:
    if text is None:
        return None
    return math.inf if text == "forever" else durations.parse(text)


def _parse_max_running(text: str | None) -> int | Literal["off"] | None:
    if text is None:
        return None
    if text.lower() == "off":
        return "off"
    if not re.fullmatch("[0-9]{1,15}", text):
        raise InvalidInput("--max-running takes a whole number, or off for no limit")
    return int(text)


def _print_policy(queue_name: str, policy: Policy, shown_features: set[str]) -> None:
    feature_settings = _feature_settings(policy, shown_features)
    settings = _basic_settings(policy) | feature_settings

    record: dict[str, Any] = {"queue": queue_name, **settings}
    if policy.thresholds:
        record["thresholds"] = policy.thresholds
    record["paused"] = policy.paused
    if feature_settings or policy.features or not policy.indexed:
        record["format"] = policy.format
    if not policy.indexed:
        record["indexed"] = False

    output.result(record, f"{queue_name}: {_describe_policy(queue_name, policy, settings)}")


def _basic_settings(policy: Policy) -> dict[str, Any]:
    keeps_ids_forever = policy.id_retention == math.inf
    return {
        "max_attempts": policy.max_attempts,
        "backoff": "..".join(map(durations.format_exact, policy.backoff)),
        "id_retention": "forever"
        if keeps_ids_forever
        else durations.format_exact(policy.id_retention),
    }


def _feature_settings(policy: Policy, shown_features: set[str]) -> dict[str, Any]:
    """Return the settings of the optional features that are in use, or that this command set."""
    settings: dict[str, Any] = {}
    if "track" in shown_features or policy.outcome_retention != OUTCOME_RETENTION:
        settings["track"] = policy.track
        settings["outcome_retention"] = durations.format_exact(policy.outcome_retention)
    if "order" in shown_features or policy.on_key_failure == "skip":
        settings["on_key_failure"] = policy.on_key_failure
    if "limit" in shown_features:
        settings["max_running"] = policy.max_running
        settings["rate"] = policy.rate
        settings["burst"] = policy.burst if policy.rate else None
    return settings


def _describe_policy(queue_name: str, policy: Policy, settings: dict[str, Any]) -> str:
    parts = []
    for name, value in settings.items():
        if name == "track":
            parts.append("track all" if value else "track only with --track or --wait")
        elif value or name != "burst":  # a burst means nothing without a rate
            parts.append(f"{name.replace('_', '-')} {value or 'off'}")
    if not policy.indexed:
        command = global_options.suggest_command("drain", queue_name)
        parts.append(f"not yet indexed (run: {command})")
    for name, bounds in policy.thresholds.items():
        parts.append(f"{name.replace('_', '-')} {bounds}")
    if policy.paused:
        parts.append("paused")
    return ", ".join(parts)
