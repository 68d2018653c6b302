"""How ordering keys affect publishing, claiming and settling."""

import io
import json

import pytest

from qctl import Conflict, InvalidInput, Refused
from qctl.format import checks, envelope
from tests.support import rig as rigs

HOUR = 3600


def consume_in_rounds(rig):
    """Claim and ack until nothing can be claimed. Return the joined ids of each round."""
    rounds = []
    while claims := rig.queue.claim(lease=60, count=100):
        rig.queue.ack(*claims)
        rounds.append("".join(claim.id for claim in claims))
    return rounds


def test_each_key_runs_one_message_at_a_time_and_does_not_delay_other_keys(rig):
    rig.fill("abc", key="long")
    rig.fill("x", key="short")
    rig.fill("12")
    summary = rig.queue.inspect()
    assert (summary.pending, summary.behind, rig.ids()) == (6, 2, [*"ax12bc"])
    assert consume_in_rounds(rig) == ["ax12", "b", "c"]
    assert not rig.redis.exists(*(rig.keys[part] for part in ("tickets", "followers", "blocked")))


WAYS_TO_REQUEUE = {
    "retry": lambda rig, claim: rig.queue.reject(claim, retry=True),
    "release": lambda rig, claim: rig.queue.release(claim),
    "snooze": lambda rig, claim: rig.queue.release(claim, delay=HOUR),
    "crash": lambda rig, claim: (rig.expire(claim), rig.queue.reclaim()),
    "failure": lambda rig, claim: (rig.queue.reject(claim), rig.queue.retry(key="k")),
}


@pytest.mark.parametrize("requeue", WAYS_TO_REQUEUE.values(), ids=WAYS_TO_REQUEUE)
def test_a_requeued_head_still_runs_before_its_successor(rig, requeue):
    rig.queue.config(backoff=(HOUR, HOUR))
    rig.fill("ab", key="k")
    (claim,) = rig.queue.claim(lease=60, count=2)
    rig.queue.renew(claim)
    requeue(rig, claim)
    if rig.ids("delayed"):
        assert rig.queue.claim() == []
        rig.make_due()
    assert consume_in_rounds(rig) == ["a", "b"]


def test_priority_and_delay_do_not_change_the_order_within_a_key(rig):
    rig.fill("a", key="k")
    rig.fill("p", key="k", priority=True)
    rig.fill("d", key="k", delay=HOUR)
    rig.fill("z", key="k")
    rig.fill("1")
    rig.queue.ack(*rig.queue.claim())
    assert (consume_in_rounds(rig), rig.ids("delayed"), rig.ids()) == (["p1"], ["d"], ["z"])
    rig.make_due()
    assert consume_in_rounds(rig) == ["d", "z"]


@pytest.mark.parametrize("key", ['a"b', "a\\", "a/b", "é ✓", '","payload":{', "k" * 256, " "])
@pytest.mark.parametrize("payload", [{"order_key": "inner"}, b"\xff", "text"])
def test_keys_and_ids_with_special_characters_round_trip(solo, key, payload):
    ids = ['x","queue":"y', "/" * checks.MAX_ID_BYTES]
    solo.queue.publish_many([(id, payload) for id in ids], key=key)
    solo.queue.publish("x", id="other", key=key[:-1] + "!")
    assert [message.id for message in solo.queue.messages(key=key)] == ids
    for id in ids:
        claims = [claim for claim in solo.queue.claim(lease=60, count=5) if claim.id != "other"]
        assert [(claim.id, claim.key) for claim in claims] == [(id, key)]
        assert [message.id for message in solo.queue.messages("claimed", key=key)] == [id]
        solo.queue.ack(*claims)


def test_only_the_order_key_member_that_qctl_writes_counts_as_an_ordering_key(rig):
    rig.fill("a", key="k")
    inner = json.loads(rig.envelopes()["pending"][0])
    rig.queue.publish(inner, id="n")
    rig.push(rigs.envelope("u", key="k"))
    assert [(c.id, c.key) for c in rig.queue.claim(count=5)] == [
        ("a", "k"),
        ("n", None),
        ("u", None),
    ]
    assert envelope.parse(rigs.envelope("x", order_key="k").encode()).key is None


def test_deduplication_and_content_ids_take_the_ordering_key_into_account(rig):
    rig.queue.publish("x", id="a", key="k")
    assert rig.queue.publish("x", id="a", key="k").status == "existing"
    assert rig.redis.hget(rig.keys["ids"], "a").split()[0].endswith(b"k13fbd79c3d390e5d")
    for key in (None, "other"):
        with pytest.raises(Conflict):
            rig.queue.publish("x", id="a", key=key)
    ids = [rig.queue.publish("x", id_from_content=True, key=k).id for k in (None, "k", "l", "k")]
    assert (len(set(ids)), rig.counts()) == (3, {"pending": 4})


@pytest.mark.parametrize("key", ["", "a\tb", "k" * 257, 7, "\udc80"])
def test_a_bad_key_changes_nothing(solo, key):
    for call in (
        lambda: solo.queue.publish("x", key=key),
        lambda: solo.queue.publish_many([("a", "x", key)]),
        lambda: solo.queue.publish_lines(io.BytesIO(b"{}"), key=key),
        lambda: solo.queue.purge("all", key=key),
    ):
        with pytest.raises(InvalidInput, match="the key"):
            call()
    assert not solo.queue.inspect().exists


def test_a_clock_that_is_set_back_reorders_nothing(rig):
    rig.fill("a", key="k")
    (order_entry,) = rig.redis.zrange(rig.keys["tickets"], 0, -1)
    rig.redis.zrem(rig.keys["tickets"], order_entry)
    rig.redis.zadd(rig.keys["tickets"], {order_entry.replace(b"\t1", b"\t2", 1): 0})
    rig.fill("bc", key="k")
    assert (rig.ids(), consume_in_rounds(rig)) == ([*"abc"], [*"abc"])


def test_the_successors_that_an_ack_starts_count_toward_its_byte_bound(own):
    proxy = own.proxy()
    for key in "abcd":
        own.queue.publish_many([(key, "x"), (key.upper(), "x" * 3_000_000)], key=key)
    assert own.connect(proxy.url).ack(*own.queue.claim(count=4)) == ["acked"] * 4
    assert (proxy.runs("ack"), consume_in_rounds(own)) == (2, ["ABCD"])


def test_a_failure_blocks_its_key_and_no_other(rig):
    rig.queue.config(max_attempts=1)
    for key in "fq":
        rig.fill([key, key.upper()], key=key)
    failing, dying = rig.queue.claim(lease=60, count=2)
    rig.queue.reject(failing)
    rig.expire(dying)
    rig.queue.drain()
    rig.fill("x", key="free")
    assert consume_in_rounds(rig) == ["x"]
    record = rig.run("inspect").record
    assert (record["blocked_keys"], record["behind"], record["unserved"]) == (2, 2, False)
    reason = "out of attempts: never settled, max-attempts is 1"
    assert record["blocked"][1] == {"key": "q", "id": "q", "state": "quarantined", "reason": reason}
    assert rig.run("inspect", "--state", "failed").record["blocking"] is True
    assert 'qctl_blocked_keys{queue="jobs"' in (text := rig.client.metrics()) and "} 2.0" in text
    rig.qctl(
        "check",
        "--max-blocked-keys",
        "1,2",
        "--max-quarantined",
        "off",
        "--max-failed",
        "off",
        code=1,
    )
    assert rig.run("check", "--max-blocked-keys", "off", code=2).record["unchecked"] == [
        "jobs blocked-keys"
    ]
    for line in rig.qctl("inspect").out.splitlines():
        if line.strip().startswith("qctl retry"):
            rig.qctl(*line.split()[1:])
    assert consume_in_rounds(rig) == ["fq", "FQ"]


def test_on_key_failure_skip_unblocks_every_key_and_a_retried_message_runs_last(rig):
    rig.queue.publish_many((f"{n}{step}", "x", str(n)) for step in "ab" for n in range(450))
    rig.queue.reject(*rig.queue.claim(count=450))
    assert rig.run("config", "--on-key-failure", "skip").record["on_key_failure"] == "skip"
    assert rig.queue.inspect().blocked_keys == 0
    rig.queue.retry(all=True)
    assert [claim.id[-1] for claim in rig.consume()] == ["b"] * 450 + ["a"] * 450


def test_a_quarantined_successor_blocks_its_key_only_when_its_turn_comes(rig):
    rig.fill("abc", key="k")
    rig.queue.quarantine_many(["b", "c"])
    rig.queue.retry(state="quarantined", ids=["c"])
    assert (rig.queue.inspect().blocked_keys, consume_in_rounds(rig)) == (0, ["a"])
    assert rig.queue.inspect().blocked_keys == 1
    rig.queue.edit("b", "mended")
    rig.queue.retry(state="quarantined", key="k")
    assert consume_in_rounds(rig) == ["b", "c"]


def test_wait_and_status_treat_a_message_of_a_blocked_key_as_pending(rig):
    rig.fill("ab", key="k", track=True)
    rig.queue.reject(*rig.queue.claim())
    rig.queue.drain()
    rig.run("wait", "b", "--for", "0s", code=10)
    record = rig.run("status", "b").record
    assert (record["state"], record["key"], record["behind"]) == ("pending", "k", True)


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_key_whose_head_a_php_worker_took_is_reported_as_stranded_and_freed(own, is_hidden):
    own.fill("ab", key="k")
    own.fill("xy", key="whole")
    own.fill("d" if is_hidden else "", delay=HOUR)
    own.redis.rpop(own.keys["pending"])
    own.external_pushes = -1
    assert own.queue.inspect().stranded_keys == (not is_hidden)
    (finding,) = (f for f in own.client.doctor() if f.topic == "stranded-keys")
    assert (finding.level, finding.fix) == ("critical", "qctl drain jobs")
    assert own.run("drain", "--strict", code=8).record["freed_keys"] == 1
    assert [(event.event, event.id) for event in own.queue.log()] == [("stranded", "a")]
    assert consume_in_rounds(own) == ["xb", "y"]


def test_a_worker_with_until_empty_frees_a_stranded_key_before_it_exits(rig):
    rig.fill("ab", key="k")
    rig.redis.rpop(rig.keys["pending"])
    rig.external_pushes = -1
    worker = rig.work("echo $QCTL_ID $QCTL_KEY", "--until-empty", "--lease", "1s")
    worker.wait()
    assert (worker.out, worker.events("stranded")[0]["count"]) == ("b k\n", 1)


@pytest.mark.parametrize("part", ["tickets", "blocked"])
def test_a_drain_repairs_lost_ordering_data_and_keeps_the_successors_in_order(rig, part):
    rig.fill("abcd", key="k")
    rig.queue.reject(*rig.queue.claim())
    rig.redis.delete(rig.keys[part])
    summary = rig.queue.inspect()
    assert summary.inconsistent or summary.stranded_keys
    rig.queue.drain()
    rig.queue.retry(all=True)
    assert consume_in_rounds(rig) == [*("abcd" if part == "tickets" else "bcda")]


def test_an_unknown_feature_is_refused(rig):
    rig.fill("a", key="k")
    rig.redis.hset(rig.keys["meta"], "features", "order,teleport")
    with pytest.raises(Refused, match="with order,teleport"):
        rig.queue.claim()


@pytest.mark.parametrize(
    ("flags", "data"),
    [
        (["--lines", "--key-field", "t.n"], '{"t":{"n":7}}\n{"t":{"n":"7"}}\n{"t":{"n":8}}'),
        (["--csv", "--key-field", "t.n"], "t.n,v\n7,a\n7,b\n8,c\n"),
    ],
)
def test_key_field_reads_the_ordering_key_from_each_line_or_row(solo, flags, data):
    solo.run("publish", *flags, stdin=data)
    assert [record["key"] for record in solo.run("claim", "--count", 3).records] == ["7", "8"]
    assert "t.m" in solo.run("publish", *flags[:2], "t.m", stdin=data, code=2).err
    solo.run("publish", *flags, "--key", "k", stdin=data, code=2)
    solo.run("publish", "x", *flags[1:], code=2)
