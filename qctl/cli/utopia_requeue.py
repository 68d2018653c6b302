"""The options and the output that the `utopia` subcommands share when they requeue messages."""

from dataclasses import asdict
from typing import Annotated

import typer

from qctl.cli import options, output
from qctl.cli.render import rescue as render_rescue
from qctl.foreign.rescue_counts import RescueCounts

Pids = Annotated[
    list[str] | None,
    typer.Option(
        "--id",
        metavar="PID...",
        help="Select the messages with these pids (Utopia's message ids). Use - to read stdin.",
    ),
]
FrontFlag = Annotated[
    bool,
    options.flag("--front", "Put the messages at the front of the queue, in their original order."),
]


def print_requeued(queue_name: str, counts: RescueCounts, *, verb: str, dry_run: bool) -> None:
    """Print the counts. `verb` names the count of requeued messages, in the JSON too."""
    fields = asdict(counts)
    del fields["requeued"], fields["unknown_ids"]
    if verb == "reclaimed":
        fields["waiting"] = counts.waiting
    else:  # only a reclaim waits for messages to reach an age
        del fields["too_young"], fields["run_again_seconds"]
    record = {"queue": queue_name, verb: counts.requeued, **fields}
    output.result(
        record, render_rescue.format_counts(queue_name, counts.requeued, verb, counts), dry_run
    )
    render_rescue.report_missing_payloads(queue_name, counts)
