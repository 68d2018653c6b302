"""Notes how often each script has run."""

import json
import time
from collections import Counter

from qctl.connection import scripts
from qctl.connection.transport import Transport
from tests.chaos.history import SCRIPTS


def count(actor):
    names, seen, counts, noted_at = {}, set(), Counter(), 0
    load, run = scripts.load, Transport.run

    def loading(name):
        names[load(name).sha] = name
        return load(name)

    async def running(transport, call, *more):
        nonlocal counts, noted_at
        reply = await run(transport, call, *more)
        ran = [names[call.command[1]]] if call.script_source else []
        ran += ["barrier"] if call.durability_key and transport.durability else []
        counts.update(ran)
        if not seen.issuperset(ran) or time.monotonic() > noted_at + 0.5:  # it may be killed soon
            noted, counts, noted_at = counts, Counter(), time.monotonic()
            seen.update(ran)
            with actor.path.with_name(SCRIPTS).open("a") as file:
                file.write(json.dumps({"event": "scripts", "counts": noted.copy()}) + "\n")
        return reply

    scripts.load, Transport.run = loading, running
