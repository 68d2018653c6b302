"""The thresholds, as options of check and config. The library parses them."""

from typing import Annotated, Any

import typer


def _option(unit: str, help: str) -> Any:
    return typer.Option(
        metavar=f"[{unit},]{unit}",
        help=help,
        show_default=False,
        rich_help_panel="Thresholds of a queue's health: CRIT, WARN,CRIT or off",
    )


MaxPending = Annotated[str | None, _option("N", "Most pending messages. Default: off.")]
MaxAge = Annotated[
    str | None,
    _option("D", "Longest wait of a message. Default: warn at 1h; critical at 5m if unserved."),
]
MaxExpired = Annotated[str | None, _option("N", "Most expired leases. Default: 0.")]
MaxFailed = Annotated[str | None, _option("N", "Most failed messages. Default: warn above 0.")]
MaxQuarantined = Annotated[str | None, _option("N", "Most quarantined messages. Default: 0.")]
MaxBlockedKeys = Annotated[str | None, _option("N", "Most keys that a failure blocks. Default: 0.")]
MaxJobTime = Annotated[
    str | None,
    _option("D", "Longest job. Default: warn after 30m without progress; critical after 1h."),
]
MinWorkers = Annotated[str | None, _option("N", "Fewest workers that are alive. Default: off.")]
MaxPause = Annotated[str | None, _option("D", "Longest pause. Default: warn after 1h.")]
MaxIds = Annotated[
    str | None, _option("N", "Most ids that are kept for ever. Default: warn above a million.")
]
MaxMissing = Annotated[str | None, _option("N", "Most messages that have vanished. Default: 0.")]
