"""Is this server safe for queues, and is their state whole?"""

import math
from collections.abc import AsyncIterator
from dataclasses import replace

from qctl.connection.store import Store, text
from qctl.connection.transport import Transport
from qctl.errors import Refused
from qctl.finding import Finding
from qctl.foreign.utopia import state as utopia
from qctl.monitor import health, overview, server, writes
from qctl.monitor.health import OF_SERVICE
from qctl.ops import free_keys
from qctl.ops.config import config
from qctl.ops.summary import Summary
from qctl.text import command, counted, shell_word, size

_MANY_IDS = 1_000_000


async def examine(transport: Transport) -> list[Finding]:
    views, down = await overview.of(transport)
    asked = transport.impatient() if down else transport
    found = [f for node in await transport.primaries() for f in await server.examine(asked, node)]
    troubles = set()
    for view in views:
        if view.error:
            found.append(Finding("problem", "broken", view.name, view.error.cause, view.error.hint))
        elif view.summary:
            store = Store(transport, view.name)
            if (trouble := await writes.trouble(store)) and trouble not in troubles:
                troubles.add(trouble)
                fix = "See the server's log and INFO."
                found.append(Finding("problem", "writes", view.name, trouble.text, fix))
            found += [f async for f in _of_queue(store, view.summary, view.utopia)]
            found += [f for f in view.findings if f.topic not in OF_SERVICE]
            of_service = (
                f for f in view.findings if f.topic in OF_SERVICE and f.level == "problem"
            )
            found += [replace(f, level="note") for f in of_service]
    return found


async def _of_queue(
    store: Store, counts: Summary, stock: utopia.Stock | None
) -> AsyncIterator[Finding]:
    name, ids = store.name, counts.ids
    try:
        used = sum([await store.ask("MEMORY", "USAGE", key) or 0 for key in store.keys.all])
        used += await utopia.size(store, stock) if stock else 0
        yield Finding("ok", "bytes", name, f"takes about {size(used)}")
    except Refused:
        yield Finding("note", "bytes", name, "its size is unknown", "Give this user +memory|usage.")
    policy = await config(store)
    if "order" in policy.features and not counts.stranded_keys:  # those are among its findings
        if (heads := await free_keys.stranded(store)) is None:
            said = "it is too long or too busy to search for stranded keys, so those are unknown"
            yield Finding("note", "stranded-keys", name, said)
        elif heads:
            said = health.stranded(len(heads))
            yield Finding("problem", "stranded-keys", name, said, command("drain", name))
    if ids and policy.id_retention == math.inf:
        yield Finding(
            "problem" if ids >= _MANY_IDS else "note",
            "id-retention",
            name,
            f"{counted(ids, 'id record')}, kept for ever: they grow with every new id",
            command("config", name, "--id-retention 30d"),
        )
    for counter, value in counts.counters.items():
        if value is None:
            fix = f"In redis-cli: HDEL {shell_word(text(store.keys.part('meta')))} {counter}"
            yield Finding("problem", "counter", name, f"counter {counter} is not a number", fix)
