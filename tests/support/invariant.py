"""Reads a queue straight from Redis, and asserts that each message is in exactly one state."""

import json
from collections import Counter


def envelopes(node, keys):
    claims = node.hgetall(keys["claims"])
    return {
        "pending": node.lrange(keys["pending"], 0, -1)[::-1],
        "delayed": list(node.hgetall(keys["waiting"]).values()),
        "claimed": [data for field, data in claims.items() if field.endswith(b":envelope")],
        "failed": [fields[b"envelope"] for _, fields in node.xrange(keys["failed"])],
        "quarantined": [fields[b"envelope"] for _, fields in node.xrange(keys["quarantine"])],
    }


def pid_of(data):
    try:
        return json.loads(data, parse_int=len)["pid"]
    except (ValueError, LookupError, TypeError):
        return None


def check(node, keys, foreign):
    """`foreign` is how many entries were put there without qctl, or None if that is unknown."""
    leases = set(node.zrange(keys["leases"], 0, -1))
    assert set(node.hkeys(keys["claims"])) == leases | {r + b":envelope" for r in leases}
    assert set(node.hkeys(keys["waiting"])) == set(node.zrange(keys["delayed"], 0, -1))

    present = [data for found in envelopes(node, keys).values() for data in found]
    twice = [pid for pid, n in Counter(map(pid_of, present)).items() if pid and n > 1]
    assert not twice, f"in two places: {twice[:10]}"

    if foreign is not None:
        names = ("published", "imported", "acked", "purged")
        published, imported, acked, purged = (int(n or 0) for n in node.hmget(keys["meta"], names))
        assert len(present) == foreign + published + imported - acked - purged
