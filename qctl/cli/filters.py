"""The message filters of inspect, retry, move, export and purge.

To give all five commands a new filter, add a field to `FilterOptions`. The field's name is both
the flag and the library's keyword. If the value needs parsing, also add it to `parse`.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, Any, NamedTuple

import typer

from qctl.cli import completers, global_options, time_options
from qctl.cli.parsing import ONCE
from qctl.errors import InvalidInput

_MAX_QUOTED_LENGTH = 80
_TIME_FILTERS = ("since", "until")


def _option(
    metavar: str, help: str, *flags: str, completer: Callable[..., Any] | None = None
) -> Any:
    return typer.Option(
        *flags,
        metavar=metavar,
        help=help,
        autocompletion=completer,
        rich_help_panel="Filters (a message must pass all of them)",
    )


class FilterOptions(NamedTuple):
    """An option group: see `parsing.expand_option_groups`."""

    reason: Annotated[
        str | None,
        _option(
            "TEXT",
            "Only messages whose failure reason contains this text, or has this pattern from "
            "inspect --by-reason.",
        ),
        ONCE,
    ] = None
    since: Annotated[
        str | None,
        _option(
            "WHEN",
            "Only messages from this time on. Give a time, or a duration such as 2h for two hours "
            "ago. qctl uses the failure time of a dead letter, the claim time of a claimed "
            "message, and otherwise the publish time.",
        ),
        ONCE,
    ] = None
    until: Annotated[
        str | None,
        _option("WHEN", "Only messages up to this time. It takes the same values as --since."),
        ONCE,
    ] = None
    where: Annotated[
        list[str] | None,
        _option(
            "FIELD=VALUE",
            "Only messages whose JSON payload has this value, as in user.id=42. Repeatable.",
        ),
    ] = None
    grep: Annotated[
        str | None, _option("TEXT", "Only messages whose payload contains this text."), ONCE
    ] = None
    key: Annotated[
        str | None, _option("KEY", "Only messages with this ordering key.", "--key"), ONCE
    ] = None
    batch: Annotated[
        str | None,
        _option(
            "NAME", "Only messages of this batch.", "--batch", completer=completers.batch_names
        ),
        ONCE,
    ] = None

    @property
    def is_empty(self) -> bool:
        """Whether no filter was given."""
        return all(value is None for value in self)

    def parse(self) -> dict[str, Any]:
        """Return the filters as keyword arguments for the library."""
        return self._asdict() | {
            "since": time_options.parse_cutoff("--since", self.since),
            "until": time_options.parse_cutoff("--until", self.until),
            "where": _parse_where(self.where) if self.where else None,
        }


def _parse_where(comparisons: list[str]) -> dict[str, str]:
    """Turn the values of --where into a mapping from a field's path to its required value."""
    value_by_path: dict[str, str] = {}
    for comparison in comparisons:
        path, value = _parse_comparison(comparison)
        if value_by_path.setdefault(path, value) != value:
            raise InvalidInput(f"--where gives {path} two values, and no message can have both")
    return value_by_path


def _parse_comparison(comparison: str) -> tuple[str, str]:
    path, equals_sign, value = comparison.partition("=")
    has_other_operator = path.endswith(("!", "<", ">", "~", " ")) or value.startswith("=")
    if not path or not equals_sign or has_other_operator:
        raise InvalidInput(
            f"--where takes a field, = and a value, not '{comparison[:_MAX_QUOTED_LENGTH]}'",
            "For example: --where user.id=42. Equality is the only comparison.",
        )
    if not value:
        raise InvalidInput(
            f"--where gives {path} no value", 'Is a variable unset? For an empty string, write "".'
        )
    if re.fullmatch(r'".*"', value):
        with suppress(ValueError):
            value = json.loads(value)
    # Accept the spellings of jq and JSONPath: `.items[0]` and `$.items[0]` both mean `items.0`.
    path = re.sub(r"\[([0-9]+)\]", r".\1", path)
    path = re.sub(r"^\$?\.", "", path)
    return path, value


def resolve_cutoffs(
    filter_arguments: dict[str, Any], queue_name: str | None
) -> dict[str, datetime]:
    """Return --since and --until as absolute times, for whichever of the two was given.

    A duration ago is also replaced by its time in `filter_arguments`. So every queue gets the same
    cutoff, and that is the cutoff that the command prints.
    """
    # The queue serves only to read the server's clock, so it need not exist.
    clock = global_options.queue(queue_name or "-")
    cutoffs = {}
    for name in _TIME_FILTERS:
        if isinstance(filter_arguments[name], timedelta):
            filter_arguments[name] = clock.now() - filter_arguments[name]
        if filter_arguments[name]:
            cutoffs[name] = filter_arguments[name]
    return cutoffs


def describe_cutoffs(cutoffs: dict[str, datetime]) -> str:
    """Return text to append to a result or a question, like ", until 2026-01-31 09:00:00 UTC"."""
    return "".join(f", {name} {time:%F %T} UTC" for name, time in cutoffs.items())
