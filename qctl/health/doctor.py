"""`qctl doctor`: all findings, an audit of each server's setup, and each queue's memory use."""

from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import Refused
from qctl.foreign.utopia import state as utopia
from qctl.health import overview, server_rules
from qctl.health.finding import Finding
from qctl.health.overview import Overview
from qctl.health.read_server import ServerReader
from qctl.text import format_bytes, format_count


async def examine(transport: Transport) -> list[Finding]:
    servers = ServerReader(transport, audit=True)
    # A dead shard gets a server finding below.
    queues, _ = await overview.read_overviews(transport, servers)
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
        used_bytes = sum(
            [await store.run_command("MEMORY", "USAGE", key) or 0 for key in store.keys.all]
        )
        if queue.utopia:
            used_bytes += await utopia.memory_usage(store, queue.utopia)
    except Refused:
        fix = "Give this user +memory|usage."
        return Finding("note", "bytes", queue.name, "its memory use is unknown", fix)
    text = f"uses about {format_bytes(used_bytes)}"
    if queue.summary and queue.summary.ids:
        text += f", with {format_count(queue.summary.ids, 'id record')}"
    return Finding("ok", "bytes", queue.name, text)
