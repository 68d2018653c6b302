"""Judges one server by its INFO and its settings. What it does not show is unknown."""

import re
from collections.abc import Callable

from qctl.connection.store import text
from qctl.connection.transport import Call, Transport
from qctl.connection.urls import Address
from qctl.errors import Refused, Unavailable
from qctl.finding import Finding, Level
from qctl.text import counted, size

Facts = dict[str, str]  # a verdict that needs one which is not there raises KeyError
Verdict = tuple[Level, str, str]  # the level, what was found, the fix

_OLDEST_VERSION = (6, 2)
_NEARLY_FULL = 0.85
_SETTINGS = ("appendfsync", "no-appendfsync-on-rewrite", "save", "maxmemory", "maxmemory-policy")


async def examine(transport: Transport, node: Address | None) -> list[Finding]:
    subject = str(node or "server")
    try:
        lines = text(await transport.run(Call(("INFO",), node=node))).splitlines()
    except Refused:
        unknown = "INFO is denied, so eviction, persistence and memory are unknown"
        return [Finding("problem", "info", subject, unknown, "Give this user +info.")]
    except Unavailable as error:
        return [Finding("problem", "down", subject, error.cause, "Start it, or fail over.")]
    facts = {name: value for name, _, value in (line.partition(":") for line in lines) if value}
    for name in _SETTINGS:
        try:
            reply = await transport.run(Call(("CONFIG", "GET", name), node=node))
        except Refused:  # denied or renamed, as on most hosted servers
            break
        if reply:
            facts.setdefault(name.replace("-", "_"), text(reply[1]))
    return [_judged(topic, subject, facts) for topic in _TOPICS]


def _judged(topic: str, subject: str, facts: Facts) -> Finding:
    judge, level, what = _TOPICS[topic]
    try:
        level, found, fix = judge(facts)
    except (KeyError, ValueError):
        found, fix = f"{what} is unknown: INFO does not say", "Ask whoever runs this server."
    return Finding(level, topic, subject, found, fix)


def _version(facts: Facts) -> Verdict:
    version = facts.get("valkey_version") or facts["redis_version"]
    name = f"{'Valkey' if 'valkey_version' in facts else 'Redis'} {version}"
    major, minor = map(int, re.findall(r"\d+", version)[:2])
    if (major, minor) < _OLDEST_VERSION:
        return "problem", f"{name} is too old", "Upgrade to 6.2 or later."
    return "ok", name, ""


def _eviction(facts: Facts) -> Verdict:
    policy = facts["maxmemory_policy"]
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


def _evicted(facts: Facts) -> Verdict:
    if count := int(facts["evicted_keys"]):
        fix = "Raise maxmemory and stop eviction. CONFIG RESETSTAT then clears this count."
        return "problem", f"{counted(count, 'key')} evicted: messages may have been lost", fix
    return "ok", "no key has been evicted", ""


def _persistence(facts: Facts) -> Verdict:
    fix = "CONFIG SET appendonly yes, and put that in the config file."
    if "err" in (facts.get("aof_last_write_status"), facts.get("rdb_last_bgsave_status")):
        return "problem", "the last write to disk failed", "Free disk space; see the server's log."
    if facts["aof_enabled"] != "1":
        if facts.get("save") == "":
            return "problem", "no persistence: a crash or a restart loses every message", fix
        changes = facts.get("rdb_changes_since_last_save")
        now = f", now {counted(int(changes), 'change')}" if changes else ""
        return "problem", f"no AOF: a crash loses all since the last snapshot{now}", fix

    mode, on_rewrite = facts.get("appendfsync"), facts.get("no_appendfsync_on_rewrite")
    unsynced = "all that the kernel has not written, often 30 seconds of writes"
    if mode is None:
        unknown = "AOF is on. CONFIG is denied, so how often it is synced is unknown"
        return "note", unknown, "Ask for appendfsync always."
    if mode == "no":
        found = f"AOF with appendfsync no: Redis never syncs it, so a power cut loses {unsynced}"
        return "problem", found, "CONFIG SET appendfsync everysec, or always."
    if on_rewrite == "yes":
        found = (
            f"AOF with appendfsync {mode}, but no-appendfsync-on-rewrite: during a rewrite or a "
            f"snapshot, a power cut loses {unsynced}"
        )
        return "problem", found, "CONFIG SET no-appendfsync-on-rewrite no"
    if on_rewrite is None:
        unknown = f"AOF with appendfsync {mode}; whether it is synced during a rewrite is unknown"
        return "note", unknown, "Ask for no-appendfsync-on-rewrite no."
    if mode == "always":
        return "ok", "AOF, synced on every write: a crash loses nothing that was confirmed", ""
    found = f"AOF with appendfsync {mode}: a power cut loses up to about 2 seconds of writes"
    return "note", found, "CONFIG SET appendfsync always, or publish with --fsync."


def _memory(facts: Facts) -> Verdict:
    used, most = int(facts["used_memory"]), int(facts["maxmemory"])
    if not most:
        fix = "Set maxmemory, so that a backlog is refused before the kernel kills Redis."
        return "note", f"memory: {size(used)} used, with no limit", fix
    found = f"memory: {size(used)} of {size(most)} used, {size(max(0, most - used))} free"
    if used >= _NEARLY_FULL * most:
        return "problem", found, "Consume or purge the largest queues, or raise maxmemory."
    return "ok", found, ""


def _replicas(facts: Facts) -> Verdict:
    if facts["role"] != "master":
        return (
            "problem",
            "this is a replica, which takes no writes",
            "Point the URL at the primary.",
        )
    replicas = (facts[f"slave{n}"] for n in range(int(facts["connected_slaves"])))
    online = sum("state=online" in replica for replica in replicas)
    if not online:
        fix = "Add a replica, and publish with --replicas 1."
        return "note", "no replicas: the queues are lost with this machine's disk", fix
    return "ok", f"{counted(online, 'replica')} online", ""


# Each topic's judge, and the level and the words for when it cannot tell.
_TOPICS: dict[str, tuple[Callable[[Facts], Verdict], Level, str]] = {
    "version": (_version, "note", "the version"),
    "eviction": (_eviction, "problem", "the eviction policy"),
    "evicted": (_evicted, "note", "whether keys were evicted"),
    "persistence": (_persistence, "problem", "what a crash would lose"),
    "memory": (_memory, "note", "how full the memory is"),
    "replicas": (_replicas, "note", "whether there are replicas"),
}
