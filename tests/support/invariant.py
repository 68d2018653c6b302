"""Reads a queue straight from Redis, and asserts that each message is in exactly one state."""

import json
from collections import Counter

from qctl.storage import batches


def envelopes(node, keys):
    """Return the stored envelopes of each state. Successors count as pending."""
    claims = node.hgetall(keys["claims"])
    return {
        "pending": node.lrange(keys["pending"], 0, -1)[::-1]
        + [data for _, data in sorted(node.hgetall(keys["followers"]).items())],
        "delayed": list(node.hgetall(keys["waiting"]).values()),
        "claimed": [data for field, data in claims.items() if field.endswith(b":envelope")],
        "failed": [fields[b"envelope"] for _, fields in node.xrange(keys["failed"])],
        "quarantined": [fields[b"envelope"] for _, fields in node.xrange(keys["quarantine"])],
    }


def pid_of(data):
    """Return the id in an envelope, or None if the envelope is unreadable."""
    try:
        return json.loads(data, parse_int=len)["pid"]
    except (ValueError, LookupError, TypeError):
        return None


def check(node, keys, external_pushes):
    """Assert that no message is lost or duplicated, and that the queue's Redis keys agree.

    `external_pushes` is how many entries were pushed without qctl. None means that the number is
    unknown, and skips the checks of the counters, the outcomes, the ordering keys and the index.
    """
    leases = set(node.zrange(keys["leases"], 0, -1))
    assert set(node.hkeys(keys["claims"])) == leases | {r + b":envelope" for r in leases}
    assert set(node.hkeys(keys["waiting"])) == set(node.zrange(keys["delayed"], 0, -1))

    present = [data for found in envelopes(node, keys).values() for data in found]
    duplicates = [pid for pid, n in Counter(map(pid_of, present)).items() if pid and n > 1]
    assert not duplicates, f"in two places: {duplicates[:10]}"

    if external_pushes is not None:
        added = node.hmget(keys["meta"], "published", "imported", "arrived")
        removed = node.hmget(keys["meta"], "acked", "purged", "cancelled", "moved")
        assert len(present) == external_pushes + _total(added) - _total(removed)
        if node.type(keys["outcomes"]) == b"hash":
            _check_outcomes(node, keys)
        _check_ordering_keys(node, keys)
        check_index(node, keys, external_pushes)
        _check_batches(node, keys)


def records(node, keys):
    """Return the index record of each id. The index's counters and migration field are left out."""
    return {id: text for id, text in node.hgetall(keys["ids"]).items() if id[:1] != b"\0"}


def _locations_outside_pending(node, keys):
    """Yield the id and the expected index line of each message that is not in the pending list."""

    def id_of(data):
        return (pid_of(data) or "").encode()

    for token, data in node.hgetall(keys["waiting"]).items():
        yield id_of(data), b"d" + token
    for order_entry in node.hkeys(keys["followers"]):
        id = order_entry.split(b"\t", 4)[4]
        yield id, b"b" + order_entry.removesuffix(id)
    for receipt, header in node.hgetall(keys["claims"]).items():
        if not receipt.endswith(b":envelope"):
            yield header.split(b"\t", 4)[4], b"c" + receipt
    for part in ("failed", "quarantine"):
        for stream_id, fields in node.xrange(keys[part]):
            yield fields[b"id"], part[:1].encode() + stream_id


def check_index(node, keys, external_pushes):
    """Assert that the index has each message's location, and numbers the pending list in order.

    Checks nothing while the index is incomplete.
    """
    counters = {
        name: node.hget(keys["ids"], f"\0qctl:{name}") for name in ("listed", "unnamed", "back")
    }
    if node.hget(keys["ids"], "\0qctl:indexed") != b"all":
        return
    stored = records(node, keys)
    lines = [(id, line) for id, text in stored.items() for line in text.split(b"\n")[1:]]
    indexed = {(id, line) for id, line in lines if line[:1] not in b"p="}
    actual = {(id, location) for id, location in _locations_outside_pending(node, keys) if id}
    reasons = [fields[b"reason"] for _, fields in node.xrange(keys["quarantine"])]
    has_lost_bodies = any(reason.startswith(b"broken state") for reason in reasons)
    assert indexed >= actual if has_lost_bodies else indexed == actual
    numbered = sorted((int(line[1:]), id) for id, line in lines if line[:1] == b"p")
    assert len(numbered) == _total([counters["listed"]])
    assert sum(text[:1] == b"\n" for text in stored.values()) == _total([counters["unnamed"]])
    if external_pushes == 0:
        pending_ids = [
            (pid_of(data) or "").encode() for data in node.lrange(keys["pending"], 0, -1)
        ]
        assert [id for _, id in numbered] == [id for id in reversed(pending_ids) if id]
        if at_back := [number for number, _ in numbered if number > 0 and all(pending_ids)]:
            gaps = node.zcount(keys["gaps"], at_back[0], "+inf")
            assert int(counters["back"]) - at_back[0] + 1 - gaps == len(at_back)


def _check_ordering_keys(node, keys):
    """Assert that only the head of each ordering key is pending, delayed or claimed.

    Every other order entry must belong to a successor or a dead letter, or be a key lock. See
    lua/lib/ordering/order_entries.lua.
    """
    successors = node.hgetall(keys["followers"])
    blocked = dict(node.zrange(keys["blocked"], 0, -1, withscores=True))
    dead_letters = {
        fields[b"ticket"]: score
        for score, part in enumerate(("failed", "quarantine"), 1)
        for _, fields in node.xrange(keys[part])
        if fields.get(b"ticket") in blocked
    }
    order_entries, heads, seen_keys = node.zrange(keys["tickets"], 0, -1), [], set()
    # A score in `blocked` above 1e12 is a time in ms, and marks a key lock.
    assert successors.keys() | blocked.keys() <= set(order_entries)
    for previous, entry in zip([None, *order_entries], order_entries, strict=False):
        key, *_, id = entry.decode().split("\t", 4)
        is_first = key not in seen_keys
        if entry in dead_letters:
            assert abs(blocked[entry]) == dead_letters[entry], entry
            is_after_a_lock = not is_first and blocked.get(previous, 0) > 1e12
            assert is_after_a_lock or (blocked[entry] > 0) == is_first, entry
        elif not is_first:
            assert (pid_of(successors[entry]), entry in blocked) == (id, False), entry
        elif entry in blocked:
            assert blocked[entry] > 1e12, entry
        else:
            heads.append((key, id))
        assert not (entry in successors and (entry in dead_letters or is_first)), entry
        seen_keys.add(key)
    found = envelopes(node, keys)
    active = node.lrange(keys["pending"], 0, -1) + found["delayed"] + found["claimed"]
    keyed = (json.loads(data) for data in active if b'"order_key":' in data[:3000])
    assert sorted(heads) == sorted((m["order_key"], m["pid"]) for m in keyed if "order_key" in m)


def _check_batches(node, keys):
    """Recount each unfinished batch from the messages that are in the queue."""
    count_of_id = {}
    # If an id has several messages, the one that is furthest from its end decides.
    for state, found in reversed(envelopes(node, keys).items()):
        count_name = state if state in ("failed", "quarantined") else "remaining"
        count_of_id |= dict.fromkeys(map(pid_of, found), count_name)
    recounted = Counter(
        (text.split(b"\n")[0].split(b" ")[-1], count_of_id.get(id.decode(errors="replace")))
        for id, text in records(node, keys).items()
    )
    for tag, stored in node.hgetall(keys["batches"]).items():
        if tag.startswith(b"#") and (batch := json.loads(stored))["state"] != "complete":
            assert sum(batch[name] for name in batches.COUNTS) == batch["total"], batch
            for name in ("remaining", "failed", "quarantined"):
                assert batch[name] == recounted[tag, name], batch


def _total(counts):
    return sum(int(count or 0) for count in counts)


def _check_outcomes(node, keys):
    """Assert that each outcome agrees with its message's state, `ended` and `outcome_bytes`."""
    states = {
        pid_of(data): state for state, found in envelopes(node, keys).items() for data in found
    }
    stored = node.hgetall(keys["outcomes"])
    scores = dict(node.zrange(keys["ended"], 0, -1, withscores=True))
    records = {f[6:]: json.loads(v) for f, v in stored.items() if f.startswith(b"state:")}
    assert {field[7:] for field in stored if field.startswith(b"result:")} <= records.keys()
    for id, record in records.items():
        actual_state, score = states.get(id.decode()), scores.get(id)
        if actual_state in ("failed", "quarantined"):
            assert (record["state"], score) == (actual_state, None), id
        elif actual_state:
            assert (record["state"], score) == ("open", float("inf")), id
        elif record["state"] != "moving":
            # When a result is dropped, the score is set again, to the time of the drop.
            was_dropped = "dropped" in record.get("result_error", "")
            assert "bytes" in record and (was_dropped or score == int(record["at"])), id
    counted = _total([node.hget(keys["meta"], "outcome_bytes")])
    assert counted == sum(record.get("bytes", 0) for record in records.values())
