"""The rules for a server. What a server does not show is unknown. Nothing here does I/O."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from qctl.errors import Unavailable
from qctl.health.finding import Finding, Found, Level
from qctl.health.snapshot import ServerSnapshot
from qctl.text import counted, size

Facts = Mapping[str, str]  # a rule that needs one which is not there raises KeyError
Verdict = tuple[Level, str, str]  # the level, what was found, the fix

_OLDEST_VERSION = (6, 2)
_NEARLY_FULL = 0.85
_MAKE_ROOM = "Consume or purge the largest queues, or raise maxmemory."
_WRITE_ERRORS = {  # the cause and the fix
    "MISCONF": ("it cannot write to its disk (MISCONF)", "Free disk space; see the server's log."),
    "NOREPLICAS": (
        "it has fewer good replicas than min-replicas-to-write",
        "Bring a replica back, or lower min-replicas-to-write.",
    ),
    "OOM": ("it is out of memory (maxmemory)", _MAKE_ROOM),
}


def judge(server: ServerSnapshot) -> list[Finding]:
    """Only an audit has the findings on the server's setup, and those that are no problem."""
    found = (Finding(level, topic, server.name, *said) for level, topic, *said in _all(server))
    return [finding for finding in found if finding.is_problem or server.is_audited]


def _all(server: ServerSnapshot) -> Iterator[Found]:
    yield from _writes(server.write_error or "")
    if isinstance(server.error, Unavailable):
        yield "unknown", "down", server.error.cause, "Start it, or fail over."
    elif server.error:
        text = f"eviction, persistence and memory are unknown: {server.error.cause}"
        yield "unknown", "info", text, "Give this user +info, and on a cluster +cluster|slots."
    else:
        yield from _of_facts(server)


def _writes(error: str) -> Iterator[Found]:
    code, fix = error.partition(" ")[0], "See the server's log and INFO."
    if code in _WRITE_ERRORS:
        cause, fix = _WRITE_ERRORS[code]
        yield "critical", "writes", f"Redis refuses writes: {cause}", fix
    elif code not in ("", "READONLY"):  # a replica is judged by its counts
        fix = "Give this user +eval, and on Redis 6.2 +lpushx." if code == "NOPERM" else fix
        yield "unknown", "writes", f"cannot tell if Redis takes writes: {error}", fix


def _of_facts(server: ServerSnapshot) -> Iterator[Found]:
    if server.is_stale_replica:
        text = "this replica has lost its primary, so its figures are stale"
        yield "unknown", "stale-replica", text, "Point the URL at the primary."
    if "err" in map(server.facts.get, ("aof_last_write_status", "rdb_last_bgsave_status")):
        yield "warning", "disk", "the last write to disk failed", "Free disk space; see the log."
    for topic, rule in _RULES.items():
        if rule.is_of_setup and not server.is_audited:
            continue
        try:
            level, text, fix = rule.judge(server.facts)
        except (KeyError, ValueError):
            level, fix = rule.level_if_unknown, "Ask whoever runs this server."
            text = f"{rule.question} is unknown: INFO does not say"
        yield level, topic, text, fix


def _version(facts: Facts) -> Verdict:
    version = facts.get("valkey_version") or facts["redis_version"]
    name = f"{'Valkey' if 'valkey_version' in facts else 'Redis'} {version}"
    major, minor = map(int, re.findall(r"\d+", version)[:2])
    if (major, minor) < _OLDEST_VERSION:
        return "warning", f"{name} is too old", "Upgrade to 6.2 or later."
    return "ok", name, ""


def _eviction(facts: Facts) -> Verdict:
    policy = facts["maxmemory_policy"]
    fix = "CONFIG SET maxmemory-policy noeviction, or move caches to a server of their own."
    if policy == "noeviction":
        return "ok", "eviction policy noeviction: a full server refuses, and drops nothing", ""
    if policy.startswith("volatile"):
        text = (
            f"eviction policy {policy}: a full server drops keys with an expiry, like Utopia's jobs"
        )
        return "note" if facts.get("maxmemory") == "0" else "warning", text, fix
    return "warning", f"eviction policy {policy}: a full server drops whole queues in silence", fix


def _evicted(facts: Facts) -> Verdict:
    if count := int(facts["evicted_keys"]):
        fix = "Raise maxmemory and stop eviction. CONFIG RESETSTAT then clears this count."
        return "warning", f"{counted(count, 'key')} evicted: messages may have been lost", fix
    return "ok", "no key has been evicted", ""


def _persistence(facts: Facts) -> Verdict:
    fix = "CONFIG SET appendonly yes, and put that in the config file."
    if facts["aof_enabled"] != "1":
        if facts.get("save") == "":
            return "warning", "no persistence: a crash or a restart loses every message", fix
        changes = facts.get("rdb_changes_since_last_save")
        now = f", now {counted(int(changes), 'change')}" if changes else ""
        return "warning", f"no AOF: a crash loses all since the last snapshot{now}", fix

    mode, on_rewrite = facts.get("appendfsync"), facts.get("no_appendfsync_on_rewrite")
    unsynced = "all that the kernel has not written, often 30 seconds of writes"
    if mode is None:
        unknown = "AOF is on. CONFIG is denied, so how often it is synced is unknown"
        return "note", unknown, "Ask for appendfsync always."
    if mode == "no":
        found = f"AOF with appendfsync no: Redis never syncs it, so a power cut loses {unsynced}"
        return "warning", found, "CONFIG SET appendfsync everysec, or always."
    if on_rewrite == "yes":
        found = (
            f"AOF with appendfsync {mode}, but no-appendfsync-on-rewrite: during a rewrite or a "
            f"snapshot, a power cut loses {unsynced}"
        )
        return "warning", found, "CONFIG SET no-appendfsync-on-rewrite no"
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
        return "warning", found, _MAKE_ROOM
    return "ok", found, ""


def _replicas(facts: Facts) -> Verdict:
    if facts["role"] != "master":
        return (
            "warning",
            "this is a replica, which takes no writes",
            "Point the URL at the primary.",
        )
    replicas = (facts[f"slave{n}"] for n in range(int(facts["connected_slaves"])))
    online = sum("state=online" in replica for replica in replicas)
    if not online:
        fix = "Add a replica, and publish with --replicas 1."
        return "note", "no replicas: the queues are lost with this machine's disk", fix
    return "ok", f"{counted(online, 'replica')} online", ""


class _Rule(NamedTuple):
    """The setup is the operator's choice, and no incident."""

    judge: Callable[[Facts], Verdict]
    question: str
    level_if_unknown: Level = "note"
    is_of_setup: bool = False


_RULES = {
    "version": _Rule(_version, "the version", is_of_setup=True),
    "eviction": _Rule(_eviction, "the eviction policy", "unknown"),
    "evicted": _Rule(_evicted, "whether keys were evicted"),
    "persistence": _Rule(_persistence, "what a crash would lose", "unknown", is_of_setup=True),
    "memory": _Rule(_memory, "how full the memory is"),
    "replicas": _Rule(_replicas, "whether there are replicas", is_of_setup=True),
}
