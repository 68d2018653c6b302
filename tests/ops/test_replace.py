"""publish --replace: the latest publish of an id wins."""

import io
import re

import pytest

from qctl import ClaimLost, Conflict, InvalidInput, OutcomeUnknown, Refused
from qctl.storage import backup, lookup
from tests.support import servers
from tests.support.docs import acl_rules, section
from tests.support.rig import Rig, envelope


def replace(rig, id, payload, **options):
    result = rig.queue.publish(payload, id=id, replace=True, **options)
    return result.status, result.state


def consume_all(rig):
    """Claim and ack every message. Return the id, payload and attempt of each claim."""
    return [(claim.id, claim.payload, claim.attempt) for claim in rig.consume()]


def test_an_unknown_or_ended_id_is_enqueued(rig):
    rig.queue.ack(*rig.claimed(["done"]))
    rig.fill(["cancelled", "purged"])
    rig.queue.cancel("cancelled")
    rig.queue.purge("all")
    ids = "unknown", "done", "cancelled", "purged"
    assert [replace(rig, id, "new") for id in ids] == [("enqueued", None)] * 4
    assert consume_all(rig) == [(id, b"new", 1) for id in ids]


def test_a_pending_message_keeps_its_place_and_gets_the_new_fingerprint(rig):
    rig.fill("abc")
    record = rig.run("publish", "new", "--id", "b", "--replace", "--priority").record
    assert record == {"status": "replaced", "queue": "jobs", "id": "b", "state": "pending"}
    assert rig.queue.publish("new", id="b", priority=True).status == "existing"
    assert [payload for _, payload, _ in consume_all(rig)] == [b'{"n":"a"}', b"new", b'{"n":"c"}']


def test_a_replace_with_a_delay_resets_the_due_time_and_without_a_delay_runs_now(rig):
    rig.fill("a")
    due = []
    for delay, state in ((1000, "pending"), (3000, "delayed"), (2000, "delayed")):
        assert replace(rig, "a", str(delay), delay=delay) == ("replaced", state)
        (message,) = rig.queue.messages()
        due.append(round((message.due_at - rig.queue.now()).total_seconds(), -2))
    assert due == [1000, 3000, 2000]
    replace(rig, "a", "now")
    assert consume_all(rig) == [("a", b"now", 1)]


def test_a_delayed_message_keeps_its_attempts_and_a_dead_letter_restarts_at_attempt_one(rig):
    rig.queue.config(backoff=(3600, 3600))
    rig.queue.reject(*rig.claimed("r"), retry=True)
    rig.failed("f")
    rig.queue.quarantine(*rig.claimed("q"))
    assert [replace(rig, id, "new")[1] for id in "rfq"] == ["delayed", "failed", "quarantined"]
    assert consume_all(rig) == [("r", b"new", 2), ("f", b"new", 1), ("q", b"new", 1)]
    assert rig.queue.status("f").events[-1].reason == "replaced by a publish"


WAYS_TO_END_A_CLAIM = {
    "ack": lambda rig, claim: rig.queue.ack(claim) == ["acked"],
    "hand on": lambda rig, claim: rig.queue.ack(claim, then="next", payload="x") == ["acked"],
    "reject": lambda rig, claim: rig.queue.reject(claim) == ["retrying"],
    "retry": lambda rig, claim: rig.queue.reject(claim, retry=True) == ["retrying"],
    "release": lambda rig, claim: rig.queue.release(claim) == ["released"],
    "snooze": lambda rig, claim: rig.queue.release(claim, delay=3600) == ["released"],
    "quarantine": lambda rig, claim: rig.queue.quarantine(claim) == "retrying",
    "reclaim": lambda rig, claim: rig.expire(claim) or rig.queue.reclaim().ids == ("a",),
}


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("end_claim", WAYS_TO_END_A_CLAIM.values(), ids=WAYS_TO_END_A_CLAIM)
def test_a_claimed_message_runs_exactly_once_more_however_its_claim_ends(rig, end_claim, key):
    rig.queue.config(max_attempts=1)
    rig.fill("a", key=key, track=True)
    (claim,) = rig.queue.claim(lease=60)
    for payload in ("second", "latest"):
        assert replace(rig, "a", payload, key=key) == ("replaced", "claimed")
    rig.queue.renew(claim)
    assert (rig.queue.claim(), rig.run("status", "a").record["replaced"]) == ([], True)
    assert end_claim(rig, claim)
    rig.run("wait", "a", "--for", 0, code=10)
    assert (consume_all(rig), rig.counts()) == ([("a", b"latest", 1)], {})
    assert rig.queue.wait("a").state == "done"


def test_the_replacement_of_a_claimed_message_keeps_its_delay(rig):
    (claim,) = rig.claimed("a")
    replace(rig, "a", "later", delay=3600)
    rig.queue.ack(claim)
    assert rig.counts() == {"delayed": 1}


def test_cancel_and_quarantine_also_apply_to_the_replacement_of_a_claimed_message(rig):
    cancelled, quarantined = rig.claimed("cq")
    replace(rig, "c", "new")
    replace(rig, "q", "new")
    rig.queue.cancel("c")
    rig.queue.quarantine(id="q")
    rig.queue.ack(cancelled)
    with pytest.raises(ClaimLost):
        rig.queue.ack(quarantined)
    assert (rig.queue.status("c").state, rig.counts()) == ("cancelled", {"quarantined": 1})
    rig.queue.retry(all=True, state="quarantined")
    assert consume_all(rig) == [("q", b"new", 1)]


def test_an_export_has_the_replacement_of_a_claimed_message(rig):
    rig.claimed("a")
    replace(rig, "a", "new", delay=3600)
    rig.queue.export(file := io.BytesIO())
    copy = rig.sibling("copy")
    copy.queue.import_(io.BytesIO(file.getvalue()))
    assert [(m.state, m.payload) for m in copy.queue.messages(payloads=True)] == [
        ("delayed", b"new")
    ]


def test_a_purge_never_deletes_a_payload_that_its_backup_lacks(solo, tmp_path, monkeypatch):
    def sync_and_replace(file):
        sync(file)
        if payloads and b'"message"' in (tmp_path / "backup").read_bytes():
            replace(solo, "a", payloads.pop())

    solo.claimed("a")
    sync, payloads = backup._sync, ["new"]
    monkeypatch.setattr(backup, "_sync", sync_and_replace)
    assert solo.queue.purge("all", ids=["a"], backup=tmp_path / "backup").purged == 1
    solo.queue.import_(tmp_path / "backup")
    assert consume_all(solo) == [("a", b"new", 1)]


def test_a_replace_keeps_the_position_of_a_waiting_message_and_cannot_change_its_key(rig):
    rig.fill("abc", key="k")
    rig.queue.reject(*rig.queue.claim())
    assert [replace(rig, id, "new", key="k")[1] for id in "ba"] == ["pending", "failed"]
    for key in ("other", None):
        with pytest.raises(Conflict, match="another key"):
            replace(rig, "c", "new", key=key)
    (claim,) = rig.queue.claim()
    replace(rig, "a", "again", key="k")
    rig.queue.ack(claim)
    assert [(id, payload) for id, payload, _ in consume_all(rig)] == [
        ("b", b"new"),
        ("c", b'{"n":"c"}'),
        ("a", b"again"),
    ]


def test_the_last_line_for_each_id_wins(rig):
    lines = "".join(f'{{"id":{n % 1200},"n":{n}}}\n' for n in range(3000))
    record = rig.run("publish", "--lines", "--id-field", "id", "--replace", stdin=lines).record
    assert (record["enqueued"], record["replaced"], record["last_line"]) == (1200, 1800, 3000)
    latest = [n + (2400 if n < 600 else 1200) for n in range(1200)]
    assert [claim.json()["n"] for claim in rig.consume()] == latest


def test_replace_needs_an_id(solo):
    assert "--replace needs" in solo.run("publish", "x", "--replace", code=2).err
    assert "--replace needs" in solo.run("publish", "--lines", "--replace", stdin="{}", code=2).err
    with pytest.raises(InvalidInput, match="needs an id"):
        solo.queue.publish_many([(None, "x")], replace=True)


def test_replace_finds_a_message_among_many_entries_of_other_clients(solo):
    solo.push(*(envelope(f"before-{n}") for n in range(1500)))
    solo.fill("ab")
    solo.push(*(envelope(f"after-{n}") for n in range(700)))
    results = solo.queue.publish_many([(id, "new") for id in "abab"], replace=True)
    assert [each.status for each in results] == ["replaced"] * 4
    assert replace(solo, "before-3", "new") == ("replaced", "pending")
    assert [id for id, payload, _ in consume_all(solo) if payload == b"new"] == [
        "before-3",
        "a",
        "b",
    ]


def test_a_message_that_php_has_taken_is_enqueued_again(solo):
    solo.fill("a")
    solo.redis.rpop(solo.keys["pending"])
    solo.external_pushes = None
    assert replace(solo, "a", "new") == ("enqueued", None)
    assert (consume_all(solo), solo.queue.status("a").state) == ([("a", b"new", 1)], "done")


def test_a_repeat_after_a_lost_reply_leaves_one_message(own):
    own.fill("a")
    proxy = own.proxy()
    proxy.drop_reply("replace")
    with pytest.raises(OutcomeUnknown, match="run once more"):
        own.connect(proxy.url).publish("new", id="a", replace=True)
    assert (replace(own, "a", "new")[0], consume_all(own)) == ("replaced", [("a", b"new", 1)])


def test_a_full_server_or_missing_acl_permissions_refuse_a_replace_before_any_write(box):
    server = box.server()
    for rule in acl_rules("connections.md"):
        server.command(*rule)
    with Rig(server.url, namespace="qctl") as rig:
        rig.fill("a", delay=3600)
        before = rig.snapshot()
        producer = rig.connect(server.url.replace("//", "//producer:PASSWORD@"))
        with pytest.raises(Refused, match="may not run LSET, LREM"):
            producer.publish("new", id="a", replace=True)
        restore_memory = servers.fill_memory(rig.redis)
        with pytest.raises(Refused, match="memory"):
            replace(rig, "a", "new")
        restore_memory()
        assert rig.snapshot() == before
        more = re.search(
            r"add `(\+llen .*?)`", section("connections.md", "Minimal ACL permissions")
        )[1]
        server.command("ACL", "SETUSER", "producer", *more.split())
        assert producer.publish("new", id="a", replace=True).status == "replaced"
        rig.queue.reject(*rig.queue.claim())
        assert producer.publish("newer", id="a", replace=True).state == "failed"
        assert producer.publish("later", id="a", replace=True, delay=60).state == "pending"


@pytest.mark.parametrize("is_foreign", [False, True])
def test_one_chunk_with_an_id_twice_leaves_one_message_among_other_clients_entries(
    solo, is_foreign
):
    if is_foreign:
        solo.push(envelope("x"))
    else:
        solo.fill("x")
    solo.push(*(envelope(f"php-{n}") for n in range(100)))
    solo.queue.publish_many([("x", "first"), ("x", "second")], replace=True)
    assert [payload for id, payload, _ in consume_all(solo) if id == "x"] == [b"second"]


def test_a_replace_during_the_scan_of_another_replace_leaves_one_message(solo, monkeypatch):
    async def find_then_replace(*arguments, **options):
        found = await find(*arguments, **options)
        if payloads:
            other.publish(payloads.pop(), id="x", replace=True)
        return found

    solo.push(*(envelope(f"before-{n}") for n in range(1500)))
    solo.fill("x")
    solo.push(*(envelope(f"after-{n}") for n in range(700)))
    find, other, payloads = lookup.find, solo.connect(), ["earlier"]
    monkeypatch.setattr(lookup, "find", find_then_replace)
    assert replace(solo, "x", "later") == ("replaced", "pending")
    assert [payload for id, payload, _ in consume_all(solo) if id == "x"] == [b"later"]


def test_replace_finds_another_clients_entry_in_a_short_list_of_large_entries(solo):
    solo.push(*(envelope(f"php-{n}", ["x" * 4000]) for n in range(400)))
    assert replace(solo, "php-390", "new") == ("replaced", "pending")


def test_replacing_a_tracked_message_that_has_ended_keeps_the_id_tracked(solo):
    solo.fill("a", track=True)
    solo.consume()
    replace(solo, "a", "new")
    solo.queue.ack(*solo.queue.claim(), result="second")
    assert solo.queue.wait("a").result == b"second"


def test_a_chunk_that_takes_many_scripts_is_not_sent_whole_to_each(own):
    own.queue.publish_many((str(n), "x" * 500_000) for n in range(100))
    own.queue.publish("x", id="other", replace=True)  # loads the script into the server
    replacements = [(str(n), "y" * 1000) for n in range(100)]
    before = own.redis.info("stats")["total_net_input_bytes"]
    results = own.queue.publish_many(replacements, replace=True)
    sent = own.redis.info("stats")["total_net_input_bytes"] - before
    assert {each.status for each in results} == {"replaced"}
    assert sent < 4 * 100 * 1000
