"""The options and the output that reclaim and drain share."""

from typing import Annotated

import typer

from qctl.cli import options, output
from qctl.cli.parsing import ONCE
from qctl.ops.reclaim import Reclaimed
from qctl.text import format_count

UnleasedOlderThan = Annotated[
    float | None,
    options.duration_from_now("Also reclaim claims that have no lease and are at least this old."),
    ONCE,
]
ClaimOwner = Annotated[
    str | None,
    typer.Option(metavar="HOST", help="Only reclaim the claims of this host, or of one HOST:PID."),
    ONCE,
]
ForceFlag = Annotated[
    bool, options.flag("--force", "With --owner: also reclaim claims whose lease has not expired.")
]


def took_claims(result: Reclaimed) -> bool:
    """Whether any claim was taken from its owner."""
    return bool(result.reclaimed or result.quarantined)


def print_reclaimed(queue_name: str, result: Reclaimed, *, dry_run: bool, with_ids: bool) -> None:
    fields = output.fields_of(
        result,
        omit_if_empty=(
            "repaired",
            "moved",
            "promoted",
            "freed_keys",
            "migrated",
            "fired",
            "skipped",
        ),
    )
    if not with_ids:
        del fields["ids"]
    parts = [
        f"{result.reclaimed:,} reclaimed",
        f"{result.quarantined:,} quarantined",
        f"{result.remaining:,} remaining",
        f"{result.unleased:,} without a lease",
    ]
    if result.repaired:
        parts.append(f"{result.repaired:,} repaired after a lost Redis key")
    if result.moved:
        parts.append(f"{result.moved:,} forwarded from the outbox")
    if result.promoted:
        parts.append(f"{result.promoted:,} due and now pending")
    if result.freed_keys:
        parts.append(f"{format_count(result.freed_keys, 'stranded key')} freed")
    if result.fired:
        parts.append(f"{format_count(result.fired, 'tick')} fired")
    if result.skipped:
        parts.append(f"{format_count(result.skipped, 'tick')} skipped")
    if result.migrated:
        parts.append("migrated to the current format")
    output.result({"queue": queue_name, **fields}, f"{queue_name}: {', '.join(parts)}", dry_run)
