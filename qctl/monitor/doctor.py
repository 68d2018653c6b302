"""Is this server safe for queues, and is their state whole?"""

import math
import re
from collections.abc import AsyncIterator

from qctl.connection.store import Store, text
from qctl.connection.transport import Call, Transport
from qctl.connection.urls import Address
from qctl.errors import Refused
from qctl.models import Summary
from qctl.monitor import overview
from qctl.monitor.health import Finding, Level
from qctl.ops.config import config
from qctl.text import command, counted, shell_word

Verdict = tuple[Level, str, str]  # the level, what was found, the fix

_OLDEST_VERSION = (6, 2)
_NEARLY_FULL = 0.85
_MANY_IDS = 1_000_000


async def examine(transport: Transport) -> list[Finding]:
    found = [f for node in await transport.primaries() async for f in _of_server(transport, node)]
    for view in await overview.of(transport):
        if view.error:
            found.append(Finding("problem", "broken", view.name, view.error.cause, view.error.hint))
        elif view.summary:
            found += [f async for f in _of_queue(Store(transport, view.name), view.summary)]
            found += view.findings
    return found


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024 or unit == "GiB":
            break
        count /= 1024
    return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"


async def _of_server(transport: Transport, node: Address | None) -> AsyncIterator[Finding]:
    subject = str(node or "server")
    try:
        lines = text(await transport.run(Call(("INFO",), node=node))).splitlines()
    except Refused as error:
        if "login" in error.cause:
            raise
        unknown = "INFO is denied, so eviction, persistence and memory are unknown"
        yield Finding("problem", "info", subject, unknown, "Give this user +info.")
        return
    info = {name: value for name, _, value in (line.partition(":") for line in lines)}
    for name in ("appendfsync", "save"):
        try:
            reply = await transport.run(Call(("CONFIG", "GET", name), node=node))
        except Refused:  # denied or renamed, as on most hosted servers
            break
        info |= {name: text(reply[1])} if reply else {}
    topics = {
        "version": _version,
        "eviction": _eviction,
        "evicted": _evicted,
        "persistence": _persistence,
        "memory": _memory,
        "replicas": _replicas,
    }
    for topic, check in topics.items():
        level, found, fix = check(info)
        yield Finding(level, topic, subject, found, fix)


def _version(info: dict[str, str]) -> Verdict:
    version = info.get("valkey_version") or info.get("redis_version", "0")
    name = f"{'Valkey' if 'valkey_version' in info else 'Redis'} {version}"
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_VERSION:
        return "problem", f"{name} is too old", "Upgrade to 6.2 or later."
    return "ok", name, ""


def _eviction(info: dict[str, str]) -> Verdict:
    policy = info.get("maxmemory_policy", "unknown")
    fix = "CONFIG SET maxmemory-policy noeviction, or move caches to a server of their own."
    if policy == "noeviction":
        return "ok", "eviction policy noeviction: a full server refuses, and drops nothing", ""
    if policy.startswith("volatile"):
        return (
            "note",
            f"eviction policy {policy}: keys with an expiry can go, like Utopia's jobs",
            fix,
        )
    return "problem", f"eviction policy {policy}: a full server drops whole queues in silence", fix


def _evicted(info: dict[str, str]) -> Verdict:
    if count := int(info.get("evicted_keys", 0)):
        fix = "Raise maxmemory and stop eviction. CONFIG RESETSTAT then clears this count."
        return "problem", f"{counted(count, 'key')} evicted: messages may have been lost", fix
    return "ok", "no key has been evicted", ""


def _persistence(info: dict[str, str]) -> Verdict:
    fix = "CONFIG SET appendonly yes, and put that in the config file."
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        return "problem", "the last write to disk failed", "Free disk space; see the server's log."
    if info.get("aof_enabled") != "1":
        if info.get("save") == "":
            return "problem", "no persistence: a crash or a restart loses every message", fix
        changes = counted(int(info.get("rdb_changes_since_last_save", 0)), "change")
        return "problem", f"no AOF: a crash loses all since the last snapshot, now {changes}", fix
    mode = info.get("appendfsync")
    if mode == "always":
        return "ok", "AOF, synced on every write: a crash loses nothing that was confirmed", ""
    if mode is None:
        unknown = "AOF is on. CONFIG is denied, so how often it is synced is unknown"
        return "note", unknown, "Ask for appendfsync always, or publish with --fsync."
    loss = "about 2 seconds" if mode == "everysec" else "about 30 seconds"
    fix = "CONFIG SET appendfsync always, or publish with --fsync."
    return "note", f"AOF with appendfsync {mode}: a power cut loses up to {loss} of writes", fix


def _memory(info: dict[str, str]) -> Verdict:
    used, most = int(info.get("used_memory", 0)), int(info.get("maxmemory", 0))
    if not most:
        fix = "Set maxmemory, so that a backlog is refused before the kernel kills Redis."
        return "note", f"memory: {size(used)} used, with no limit", fix
    found = f"memory: {size(used)} of {size(most)} used, {size(max(0, most - used))} free"
    if used >= _NEARLY_FULL * most:
        return "problem", found, "Consume or purge the largest queues, or raise maxmemory."
    return "ok", found, ""


def _replicas(info: dict[str, str]) -> Verdict:
    if info.get("role") != "master":
        return (
            "problem",
            "this is a replica, which takes no writes",
            "Point the URL at the primary.",
        )
    online = sum("state=online" in info[name] for name in info if re.fullmatch(r"slave\d+", name))
    if not online:
        fix = "Add a replica, and publish with --replicas 1."
        return "note", "no replicas: the queues are lost with this machine's disk", fix
    return "ok", f"{counted(online, 'replica')} online", ""


async def _of_queue(store: Store, counts: Summary) -> AsyncIterator[Finding]:
    name, ids = store.name, counts.ids
    try:
        used = sum([await store.ask("MEMORY", "USAGE", key) or 0 for key in store.keys.all])
        yield Finding("ok", "bytes", name, f"takes about {size(used)}")
    except Refused:
        yield Finding("note", "bytes", name, "its size is unknown", "Give this user +memory|usage.")
    if ids and (await config(store)).id_retention == math.inf:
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
