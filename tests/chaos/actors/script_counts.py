"""Counts how often each Lua script runs, so that a rule can check that every script has run."""

import json
import time
from collections import Counter

from qctl.connection import scripts
from qctl.connection.transport import Transport
from tests.chaos.history import SCRIPT_COUNTS_FILE


def install(actor):
    """Wrap qctl's script loader and transport, to append the counts to a shared file."""
    name_by_sha, seen, counts, written_at = {}, set(), Counter(), 0
    load, run = scripts.load, Transport.run

    def load_and_remember(name):
        name_by_sha[load(name).sha] = name
        return load(name)

    async def run_and_count(transport, call, *more):
        nonlocal counts, written_at
        reply = await run(transport, call, *more)
        ran = [name_by_sha[call.command[1]]] if call.script_source else []
        ran += ["barrier"] if call.durability_key and transport.durability else []
        counts.update(ran)
        # Write a script's first run at once, because this process may be killed at any time.
        if not seen.issuperset(ran) or time.monotonic() > written_at + 0.5:
            unwritten, counts, written_at = counts, Counter(), time.monotonic()
            seen.update(ran)
            with actor.path.with_name(SCRIPT_COUNTS_FILE).open("a") as file:
                file.write(json.dumps({"event": "scripts", "counts": unwritten.copy()}) + "\n")
        return reply

    scripts.load, Transport.run = load_and_remember, run_and_count
