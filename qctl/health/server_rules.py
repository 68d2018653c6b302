"""The rules for a Redis server. Nothing here does I/O.

If the server does not reveal something, the finding says that it is unknown. No rule assumes that
all is well.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from qctl.errors import Unavailable
from qctl.health.finding import Finding, Level, RawFinding
from qctl.health.snapshot import ServerSnapshot
from qctl.text import format_bytes, format_count

_Info = Mapping[str, str]  # `ServerSnapshot.info`
_RuleResult = tuple[Level, str, str]  # the level, text and fix of a finding

_MIN_VERSION = (6, 2)
_NEARLY_FULL_RATIO = 0.85
_MAKE_ROOM = "Consume or purge the largest queues, or raise maxmemory."
_FREE_DISK_SPACE = "Free disk space, and see the server's log."
_USE_PRIMARY = "Point the URL at the primary."
# The cause and the fix for each Redis error code that means that the server refuses writes.
_WRITE_ERRORS = {
    "MISCONF": ("it cannot write to its disk (MISCONF)", _FREE_DISK_SPACE),
    "NOREPLICAS": (
        "it has fewer good replicas than min-replicas-to-write",
        "Bring a replica back, or lower min-replicas-to-write.",
    ),
    "OOM": ("it is out of memory (maxmemory)", _MAKE_ROOM),
}


def judge(server: ServerSnapshot) -> list[Finding]:
    """Return the server's problems. An audit also returns notes and what is "ok"."""
    findings = [
        Finding(level, topic, server.name, text, fix)
        for level, topic, text, fix in _judge_server(server)
    ]
    return [finding for finding in findings if finding.is_problem or server.audit]


def _judge_server(server: ServerSnapshot) -> Iterator[RawFinding]:
    if server.write_error:
        yield from _judge_write_error(server.write_error)
    if isinstance(server.error, Unavailable):
        yield "unknown", "down", server.error.cause, "Start the server, or fail over."
    elif server.error:
        text = f"eviction, persistence and memory are unknown: {server.error.cause}"
        yield "unknown", "info", text, "Give this user +info, and on a cluster +cluster|slots."
    else:
        yield from _judge_info(server)


def _judge_write_error(error: str) -> Iterator[RawFinding]:
    code = error.partition(" ")[0]
    if code in _WRITE_ERRORS:
        cause, fix = _WRITE_ERRORS[code]
        yield "critical", "writes", f"Redis refuses writes: {cause}", fix
    elif code not in ("", "READONLY"):  # a replica refuses writes by design
        if code == "NOPERM":
            fix = "Give this user +eval, and on Redis 6.2 +lpushx."
        else:
            fix = "See the server's log and INFO."
        yield "unknown", "writes", f"cannot tell if Redis takes writes: {error}", fix


def _judge_info(server: ServerSnapshot) -> Iterator[RawFinding]:
    info = server.info
    if server.is_stale_replica:
        text = "this replica has lost its primary, so its figures are stale"
        yield "unknown", "stale-replica", text, _USE_PRIMARY
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        yield "warning", "disk", "the last write to disk failed", _FREE_DISK_SPACE
    for topic, rule in _INFO_RULES.items():
        if rule.audit_only and not server.audit:
            continue
        try:
            level, text, fix = rule.judge(info)
        except (KeyError, ValueError):  # a field that the rule needs is absent or malformed
            level = rule.level_if_unknown
            text = f"{rule.description} is unknown: INFO does not report it"
            fix = "Ask whoever runs this server."
        yield level, topic, text, fix


def _version(info: _Info) -> _RuleResult:
    version = info.get("valkey_version") or info["redis_version"]
    product = "Valkey" if "valkey_version" in info else "Redis"
    major, minor = map(int, re.findall(r"\d+", version)[:2])
    if (major, minor) < _MIN_VERSION:
        return "warning", f"{product} {version} is too old", "Upgrade to 6.2 or later."
    return "ok", f"{product} {version}", ""


def _eviction_policy(info: _Info) -> _RuleResult:
    policy = info["maxmemory_policy"]
    if policy == "noeviction":
        text = "eviction policy noeviction: a full server refuses writes, and drops nothing"
        return "ok", text, ""
    fix = "CONFIG SET maxmemory-policy noeviction, or move caches to a server of their own."
    if policy.startswith("volatile"):
        text = (
            f"eviction policy {policy}: a full server drops keys with an expiry, like Utopia's jobs"
        )
        has_no_limit = info.get("maxmemory") == "0"
        return "note" if has_no_limit else "warning", text, fix
    return "warning", f"eviction policy {policy}: a full server silently drops whole queues", fix


def _evicted_keys(info: _Info) -> _RuleResult:
    if count := int(info["evicted_keys"]):
        fix = "Raise maxmemory and stop eviction. CONFIG RESETSTAT then clears this count."
        return "warning", f"{format_count(count, 'key')} evicted: messages may have been lost", fix
    return "ok", "no key has been evicted", ""


def _persistence(info: _Info) -> _RuleResult:
    if info["aof_enabled"] == "1":
        return _aof_syncing(info)
    fix = "CONFIG SET appendonly yes, and put that setting in the config file."
    if info.get("save") == "":
        return "warning", "no persistence: a crash or a restart loses every message", fix
    text = "no AOF: a crash loses all writes since the last snapshot"
    if changes := info.get("rdb_changes_since_last_save"):
        text += f", now {format_count(int(changes), 'change')}"
    return "warning", text, fix


def _aof_syncing(info: _Info) -> _RuleResult:
    mode = info.get("appendfsync")
    skips_sync_on_rewrite = info.get("no_appendfsync_on_rewrite")
    unsynced = "whatever the kernel has not flushed, often 30 seconds of writes"
    if mode is None:
        text = "AOF is on. CONFIG is denied, so how often the AOF is synced is unknown"
        return "note", text, "Ask whoever runs this server for appendfsync always."
    if mode == "no":
        text = f"AOF with appendfsync no: Redis never syncs it, so a power cut loses {unsynced}"
        return "warning", text, "CONFIG SET appendfsync everysec, or always."
    if skips_sync_on_rewrite == "yes":
        text = (
            f"AOF with appendfsync {mode}, but no-appendfsync-on-rewrite: during a rewrite or a "
            f"snapshot, a power cut loses {unsynced}"
        )
        return "warning", text, "CONFIG SET no-appendfsync-on-rewrite no"
    if skips_sync_on_rewrite is None:
        text = f"AOF with appendfsync {mode}; whether it is synced during a rewrite is unknown"
        return "note", text, "Ask whoever runs this server for no-appendfsync-on-rewrite no."
    if mode == "always":
        return "ok", "AOF, synced on every write: a crash loses nothing that was confirmed", ""
    text = f"AOF with appendfsync {mode}: a power cut loses up to about 2 seconds of writes"
    return "note", text, "CONFIG SET appendfsync always, or publish with --fsync."


def _memory(info: _Info) -> _RuleResult:
    used = int(info["used_memory"])
    limit = int(info["maxmemory"])
    if not limit:
        fix = "Set maxmemory, so that Redis refuses new messages before the kernel kills it."
        return "note", f"memory: {format_bytes(used)} used, with no limit", fix
    free = max(0, limit - used)
    text = f"memory: {format_bytes(used)} of {format_bytes(limit)} used, {format_bytes(free)} free"
    if used >= _NEARLY_FULL_RATIO * limit:
        return "warning", text, _MAKE_ROOM
    return "ok", text, ""


def _replicas(info: _Info) -> _RuleResult:
    if info["role"] != "master":
        return "warning", "this is a replica, which takes no writes", _USE_PRIMARY
    replicas = [info[f"slave{n}"] for n in range(int(info["connected_slaves"]))]
    online = [replica for replica in replicas if "state=online" in replica]
    if not online:
        fix = "Add a replica, and publish with --replicas 1."
        return "note", "no replicas: if this machine's disk fails, the queues are lost", fix
    return "ok", f"{format_count(len(online), 'replica')} online", ""


class _InfoRule(NamedTuple):
    """A rule over `ServerSnapshot.info`. `judge` raises KeyError if a field it needs is absent."""

    judge: Callable[[_Info], _RuleResult]
    description: str  # completes the sentence "... is unknown"
    level_if_unknown: Level = "note"
    # For rules on the server's setup. A setup is the operator's choice, and not an incident.
    audit_only: bool = False


_INFO_RULES = {  # by topic
    "version": _InfoRule(_version, "the version", audit_only=True),
    "eviction": _InfoRule(_eviction_policy, "the eviction policy", level_if_unknown="unknown"),
    "evicted": _InfoRule(_evicted_keys, "whether keys were evicted"),
    "persistence": _InfoRule(
        _persistence, "what a crash would lose", level_if_unknown="unknown", audit_only=True
    ),
    "memory": _InfoRule(_memory, "how full the memory is"),
    "replicas": _InfoRule(_replicas, "whether there are replicas", audit_only=True),
}
