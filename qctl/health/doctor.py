"""`qctl doctor`: all findings, an audit of each server's setup, and each queue's memory use."""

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
    servers = Servers(transport, audit=True)
    queues, _ = await overview.of(transport, servers)  # a dead shard gets a server finding below
    findings = []
    for server in await servers.read_primaries():
        findings += server_rules.judge(server)
    for queue in queues:
        if queue.summary:
            findings.append(await _memory_finding(Store(transport, queue.name), queue))
        findings += queue.queue_findings
    return findings


async def _memory_finding(store: Store, queue: Overview) -> Finding:
    try:
        used_bytes = sum([await store.ask("MEMORY", "USAGE", key) or 0 for key in store.keys.all])
        if queue.utopia:
            used_bytes += await utopia.size(store, queue.utopia)
    except Refused:
        fix = "Give this user +memory|usage."
        return Finding("note", "bytes", queue.name, "its memory use is unknown", fix)
    text = f"uses about {size(used_bytes)}"
    if queue.summary and queue.summary.ids:
        text += f", with {counted(queue.summary.ids, 'id record')}"
    return Finding("ok", "bytes", queue.name, text)
