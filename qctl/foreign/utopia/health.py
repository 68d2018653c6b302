"""What is wrong with what PHP workers hold, and the command that fixes it."""

import re
from collections.abc import Iterator

from qctl.finding import Found
from qctl.foreign.utopia.state import Stock
from qctl.models import UTOPIA_RECLAIM
from qctl.text import counted

IN_ORDER = "To keep this queue in order, stop its workers first"

is_ordered = re.compile(r"database_.*|v1-database").fullmatch  # Appwrite's schema changes


def of_jobs(queue: str, stock: Stock) -> Iterator[Found]:
    order, front = (f". {IN_ORDER}", " --front") if is_ordered(queue) else ("", "")
    if stock.unattended:
        text = f"{stock.unattended:,} in processing with no heartbeat: at work, or stranded{order}"
        yield "problem", "utopia-processing", text, "utopia reclaim", UTOPIA_RECLAIM
    if stock.expired:
        text = f"{stock.expired:,} in a reservation that has run out, their only copy{order}"
        yield "problem", "utopia-reserved", text, "utopia reclaim", UTOPIA_RECLAIM
    for state in ("failed", "dead"):
        if count := stock.lists[state]:
            text, flags = f"{count:,} in Utopia's {state} list", f"--all --state {state}{front}"
            yield "problem", f"utopia-{state}", text, "utopia retry", flags


def of_leftovers(stock: Stock) -> Iterator[Found]:
    if stock.poison:
        text = f"{stock.poison:,} that PHP workers could not read"
        yield "problem", "utopia-poison", text, "inspect", "--state utopia-poison --payloads"
    if stock.orphans:
        text = f"at least {counted(stock.orphans, 'jobs key')} in no list: dropped, or left over"
        yield "note", "utopia-orphans", text, "utopia orphans", ""
