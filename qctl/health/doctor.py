"""Presents all findings, with those on each server's setup, and how large each queue is."""

from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import Refused
from qctl.foreign.utopia import state as utopia
from qctl.health import overview, server_rules
from qctl.health.finding import Finding
from qctl.health.overview import Overview
from qctl.health.read_server import Servers
from qctl.text import counted, size


async def examine(transport: Transport) -> list[Finding]:
    servers = Servers(transport, is_audit=True)
    views, _ = await overview.of(transport, servers)
    found = [finding for server in await servers.all() for finding in server_rules.judge(server)]
    for view in views:
        found += [await _size(Store(transport, view.name), view)] if view.summary else []
        found += view.queue_findings
    return found


async def _size(store: Store, view: Overview) -> Finding:
    try:
        used = sum([await store.ask("MEMORY", "USAGE", key) or 0 for key in store.keys.all])
        used += await utopia.size(store, view.utopia) if view.utopia else 0
    except Refused:
        fix = "Give this user +memory|usage."
        return Finding("note", "bytes", view.name, "its size is unknown", fix)
    ids = view.summary.ids if view.summary else 0
    text = f"takes about {size(used)}" + (f", with {counted(ids, 'id record')}" if ids else "")
    return Finding("ok", "bytes", view.name, text)
