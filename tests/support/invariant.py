"""Reads a queue straight from Redis, and asserts that each message is in exactly one state."""

import json
from collections import Counter


def envelopes(node, keys):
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
        _check_keys(node, keys)
        check_index(node, keys, foreign)


def records(node, keys):
    """The index, without its own fields."""
    return {id: text for id, text in node.hgetall(keys["ids"]).items() if id[:1] != b"\0"}


def _places_outside_pending(node, keys):
    def id_of(data):
        return (pid_of(data) or "").encode()

    for token, data in node.hgetall(keys["waiting"]).items():
        yield id_of(data), b"d" + token
    for ticket in node.hkeys(keys["followers"]):
        id = ticket.split(b"\t", 4)[4]
        yield id, b"b" + ticket.removesuffix(id)
    for receipt, header in node.hgetall(keys["claims"]).items():
        if not receipt.endswith(b":envelope"):
            yield header.split(b"\t", 4)[4], b"c" + receipt
    for part in ("failed", "quarantine"):
        for entry, fields in node.xrange(keys[part]):
            yield fields[b"id"], part[:1].encode() + entry


def check_index(node, keys, foreign):
    """Each record names the places of its id's messages, and pending is sorted by its numbers."""
    own = {name: node.hget(keys["ids"], f"\0qctl:{name}") for name in ("listed", "unnamed", "back")}
    if node.hget(keys["ids"], "\0qctl:indexed") != b"all":
        return
    stored = records(node, keys)
    lines = [(id, line) for id, text in stored.items() for line in text.split(b"\n")[1:]]
    places = {(id, line) for id, line in lines if line[:1] not in b"p="}
    actual = {(id, place) for id, place in _places_outside_pending(node, keys) if id}
    reasons = [fields[b"reason"] for _, fields in node.xrange(keys["quarantine"])]
    has_lost_bodies = any(reason.startswith(b"broken state") for reason in reasons)
    assert places >= actual if has_lost_bodies else places == actual
    numbered = sorted((int(line[1:]), id) for id, line in lines if line[:1] == b"p")
    assert len(numbered) == _total([own["listed"]])
    assert sum(text[:1] == b"\n" for text in stored.values()) == _total([own["unnamed"]])
    if foreign == 0:
        listed = [(pid_of(data) or "").encode() for data in node.lrange(keys["pending"], 0, -1)]
        assert [id for _, id in numbered] == [id for id in reversed(listed) if id]
        if at_back := [number for number, _ in numbered if number > 0 and all(listed)]:
            gaps = node.zcount(keys["gaps"], at_back[0], "+inf")
            assert int(own["back"]) - at_back[0] + 1 - gaps == len(at_back)


def _check_keys(node, keys):
    """A key's first ticket is that of its one message in play. The others wait, or are parked."""
    followers = node.hgetall(keys["followers"])
    blocked = dict(node.zrange(keys["blocked"], 0, -1, withscores=True))
    parked = {
        fields[b"ticket"]: score
        for score, part in enumerate(("failed", "quarantine"), 1)
        for _, fields in node.xrange(keys[part])
        if fields.get(b"ticket") in blocked
    }
    tickets, heads, seen = node.zrange(keys["tickets"], 0, -1), [], set()
    assert followers.keys() | blocked.keys() <= set(tickets)
    for before, ticket in zip([None, *tickets], tickets, strict=False):
        key, *_, id = ticket.decode().split("\t", 4)
        is_first = key not in seen
        if ticket in parked:
            assert abs(blocked[ticket]) == parked[ticket], ticket
            is_after_a_hold = not is_first and blocked.get(before, 0) > 1e12
            assert is_after_a_hold or (blocked[ticket] > 0) == is_first, ticket
        elif not is_first:
            assert (pid_of(followers[ticket]), ticket in blocked) == (id, False), ticket
        elif ticket in blocked:
            assert blocked[ticket] > 1e12, ticket
        else:
            heads.append((key, id))
        assert not (ticket in followers and (ticket in parked or is_first)), ticket
        seen.add(key)
    found = envelopes(node, keys)
    in_play = node.lrange(keys["pending"], 0, -1) + found["delayed"] + found["claimed"]
    keyed = (json.loads(data) for data in in_play if b'"order_key":' in data[:3000])
    assert sorted(heads) == sorted((m["order_key"], m["pid"]) for m in keyed if "order_key" in m)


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
            was_dropped = "dropped" in record.get("result_error", "")  # it then takes another turn
            assert "bytes" in record and (was_dropped or score == int(record["at"])), id
    counted = _total([node.hget(keys["meta"], "outcome_bytes")])
    assert counted == sum(record.get("bytes", 0) for record in records.values())
