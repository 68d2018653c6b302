"""The health thresholds, as options of check and config. The library parses their values."""

from typing import Annotated, Any, NamedTuple

import typer


def _option(help: str) -> Any:
    return typer.Option(
        metavar="[WARN,]CRIT",
        help=help,
        show_default=False,
        rich_help_panel="Health thresholds (CRITICAL, or WARNING,CRITICAL as in 5m,15m, or off)",
    )


class ThresholdOptions(NamedTuple):
    """An option group: see `parsing.expand_option_groups`."""

    max_pending: Annotated[
        str | None, _option("How many messages may be pending. Default: off.")
    ] = None
    max_age: Annotated[
        str | None,
        _option(
            "How long a message may wait to run. Default: a warning after 1h, and critical "
            "after 5m if nothing consumes the queue."
        ),
    ] = None
    max_expired: Annotated[
        str | None, _option("How many claims may have an expired lease. Default: 0.")
    ] = None
    max_failed: Annotated[
        str | None, _option("How many messages may be failed. Default: a warning above 0.")
    ] = None
    max_quarantined: Annotated[
        str | None, _option("How many messages may be quarantined. Default: 0.")
    ] = None
    max_blocked_keys: Annotated[
        str | None, _option("How many ordering keys may be blocked by a dead letter. Default: 0.")
    ] = None
    max_job_time: Annotated[
        str | None,
        _option(
            "How long a job may run. Default: a warning after 30m without progress, and "
            "critical after 1h."
        ),
    ] = None
    min_workers: Annotated[str | None, _option("How many workers must be alive. Default: off.")] = (
        None
    )
    max_pause: Annotated[
        str | None, _option("How long the queue may stay paused. Default: a warning after 1h.")
    ] = None
    max_ids: Annotated[
        str | None,
        _option(
            "How many ids a queue may have, if its id retention is forever. Default: a warning "
            "above a million."
        ),
    ] = None
    max_missing: Annotated[
        str | None,
        _option("How many messages may be missing, going by the queue's counters. Default: 0."),
    ] = None

    def given(self) -> dict[str, Any]:
        """Return the thresholds that the user gave, as keyword arguments for the library."""
        return {name: value for name, value in self._asdict().items() if value is not None}
