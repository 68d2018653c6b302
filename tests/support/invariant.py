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
        came = node.hmget(keys["meta"], "published", "imported", "arrived")
        went = node.hmget(keys["meta"], "acked", "purged", "cancelled", "moved")
        assert len(present) == foreign + _total(came) - _total(went)
        if node.type(keys["outcomes"]) == b"hash":
            _check_outcomes(node, keys)


def _total(counts):
    return sum(int(count or 0) for count in counts)


def _check_outcomes(node, keys):
    """Each record agrees with where its message is, and is counted and scored as it should be."""
    places = {
        pid_of(data): state for state, found in envelopes(node, keys).items() for data in found
    }
    stored = node.hgetall(keys["outcomes"])
    scores = dict(node.zrange(keys["ended"], 0, -1, withscores=True))
    records = {f[6:]: json.loads(v) for f, v in stored.items() if f.startswith(b"state:")}
    assert {field[7:] for field in stored if field.startswith(b"result:")} <= records.keys()
    for id, record in records.items():
        place, score = places.get(id.decode()), scores.get(id)
        if place in ("failed", "quarantined"):
            assert (record["state"], score) == (place, None), id
        elif place:
            assert (record["state"], score) == ("open", float("inf")), id
        elif record["state"] != "moving":
            assert ("bytes" in record, score) == (True, int(record["at"])), id
    counted = _total([node.hget(keys["meta"], "outcome_bytes")])
    assert counted == sum(record.get("bytes", 0) for record in records.values())
