"""Export, import, purge, move, edit and cancel keep each key's order."""

import contextlib
import itertools

import pytest

from qctl import ClaimLost, Refused
from qctl.connection.store import Store
from tests.support.crashes import cut_off

HOUR = 3600


def mixed(rig, with_claim=True):
    """A key for each state that a head can be in, and a follower in quarantine in each."""
    keys = ["failed", "quarantined", "delayed", *["claimed"] * with_claim, "pending"]
    for key in keys:
        rig.fill([f"{key}{n}" for n in range(4)], key=key)
        rig.fill([f"{key}4"], key=key, delay=HOUR, priority=True)
        rig.queue.quarantine(id=f"{key}2")
    failing, poison, snoozing, *_ = rig.queue.claim(lease=60, count=len(keys) - 1)
    rig.queue.reject(failing)
    rig.queue.quarantine(poison)
    rig.queue.release(snoozing, delay=HOUR)
    return {key: [f"{key}{n}" for n in range(5)] for key in keys}


def described(rig):
    found = rig.queue.messages()
    return {
        m.id: (m.state.replace("claimed", "pending"), m.behind, m.blocking, m.due_at) for m in found
    }


@pytest.mark.parametrize("way", ["export", "backup", "delete", "move"])
def test_a_whole_queue_is_the_same_elsewhere(rig, tmp_path, way):
    turns, other, file = mixed(rig, way != "move"), rig.far_sibling(), tmp_path / "file"
    before = described(rig)
    if way == "move":
        assert rig.queue.move(other.name, state="all", dry_run=True).moved == len(before)
        assert rig.queue.move(other.name, state="all").moved == len(before)
    else:
        if way == "delete":
            rig.queue.delete(backup=file)
        else:
            rig.queue.export(file) if way == "export" else rig.queue.purge("all", backup=file)
        for _ in range(2):
            other.queue.import_(file)
    assert (other.turns(), described(other)) == (turns, before)
    assert described(rig) == (before if way == "export" else {})
    assert other.queue.config().features == ("order",)


def test_what_comes_in_goes_after_what_its_key_has(rig, tmp_path):
    other = rig.sibling("other")
    other.fill("12", key="k")
    rig.fill("ab", key="k")
    rig.queue.purge("all", backup=tmp_path / "file")
    other.queue.import_(tmp_path / "file")
    rig.fill("cd", key="k")
    rig.queue.move("other", key="k")
    assert [claim.id for claim in other.consume()] == [*"12abcd"]


def test_every_command_with_filters_takes_a_key(rig):
    mixed(rig)
    key = "--key", "failed"
    assert len(rig.run("inspect", *key).records) == 5
    assert len(rig.qctl("--json", "inspect", *key).records) == 5
    assert rig.run("inspect", *key, "--by-reason").record["count"] == 1
    assert [r["id"] for r in rig.run("export", *key).records[1:-1]] == rig.turns()["failed"]
    assert rig.run("retry", *key).record["retried"] == 1
    assert rig.run("move", *key, "--to", "other").record["moved"] == 5
    for flags in (["--dry-run"], ["--yes"]):
        assert rig.run("purge", "--state", "all", "--key", "pending", *flags).record["purged"] == 5
    assert rig.turns().keys() == {"quarantined", "delayed", "claimed"}


@pytest.mark.parametrize("state", ["claimed", "delayed", "failed"])
def test_no_message_moves_ahead_of_one_that_stays(rig, state):
    turns = mixed(rig)
    flags = "--to", "other", "--key", state, "--state", "all" if state == "claimed" else "pending"
    for more in (["--dry-run"], []):
        result = rig.run("move", *flags, *more, code=4)
        assert "behind earlier messages" in result.err
        assert (result.record["moved"], result.record["behind"]) == (0, 3 + (state == "claimed"))
    assert rig.run("move", "--to", "other", "--id", f"{state}3", code=4).record["behind"] == 1
    assert rig.turns() == turns


def test_a_keyed_move_is_refused_while_an_earlier_qctl_holds_claims_there(rig):
    rig.fill("a", key="k")
    other = rig.sibling("other")
    (claim,) = other.claimed("x", owner="old-1")
    header = other.redis.hget(other.keys["claims"], claim.receipt)
    other.redis.hset(other.keys["claims"], claim.receipt, header.replace(b"\t01\t", b"\t1\t"))
    with pytest.raises(Refused, match="old-1"):
        rig.queue.move("other", key="k")
    assert rig.ids() == ["a"]


@pytest.mark.parametrize("operation", ["purge", "cancel"])
def test_nothing_starts_because_the_message_before_it_was_taken(rig, monkeypatch, operation):
    ids, run, other, started = [*map(str, range(300))], Store.run, rig.connect(), []
    rig.fill(ids, key="k")
    rig.queue.reject(*rig.queue.claim())

    async def run_then_claim(store, *arguments):
        reply = await run(store, *arguments)
        if store.transport is rig.store.transport:
            started.extend(other.claim())
        return reply

    with monkeypatch.context() as patch:
        patch.setattr(Store, "run", run_then_claim)
        rig.queue.purge("all") if operation == "purge" else rig.queue.cancel(*ids)
    assert (started, rig.counts(), rig.turns()) == ([], {}, {})


def test_a_move_that_dies_after_any_command_is_finished_in_order(solo, monkeypatch):
    for after in itertools.count(1):
        source, target = solo.sibling(f"from-{after}"), solo.sibling(f"to-{after}")
        source.fill("abc", key="k")
        source.queue.reject(*source.queue.claim())
        with monkeypatch.context() as patch, contextlib.suppress(SystemExit):
            cut_off(patch, after)
            source.queue.move(target.name, key="k")
            break
        source.queue.move(target.name, key="k")
        assert (target.turns(), target.ids("failed"), source.counts()) == (
            {"k": [*"abc"]},
            ["a"],
            {},
        )
        source.end_holds()
        source.queue.drain()
        assert source.turns() == {}
    assert after > 20


@pytest.mark.parametrize("answer", ["release", "ack", "none"])
def test_a_key_waits_for_its_cancelled_job_to_stop(rig, answer):
    rig.fill("ab", key="k")
    (claim,) = rig.queue.claim(lease=60)
    rig.queue.cancel("a")
    with pytest.raises(ClaimLost):
        rig.queue.renew(claim)
    rig.queue.drain()
    assert (rig.queue.claim(), rig.queue.inspect().held_keys) == ([], 1)
    assert "1 key waits for the job" in rig.qctl("inspect").out
    if answer == "none":
        rig.end_holds()
        rig.queue.drain()
    else:
        with contextlib.suppress(ClaimLost):
            getattr(rig.queue, answer)(claim)
    assert [claim.id for claim in rig.consume()] == ["b"]


def test_a_follower_is_edited_and_cancelled_in_its_place(rig):
    rig.fill("abcd", key="k")
    for _ in range(2):
        rig.queue.edit("b", lambda message: message.payload + b" ")
    rig.queue.edit("a", "text")
    rig.queue.cancel("c")
    assert [(claim.id, claim.key, claim.payload) for claim in rig.consume()] == [
        ("a", "k", b"text"),
        ("b", "k", b'{"n":"b"}  '),
        ("d", "k", b'{"n":"d"}'),
    ]


def test_a_search_finds_a_follower_once_whenever_its_turn_comes(solo, monkeypatch):
    read = Store.read
    for after in itertools.count(1):
        rig, count = solo.sibling(str(after)), itertools.count(1)
        rig.fill("ab", key="k")
        claims = rig.queue.claim()

        async def read_then_ack(*arguments, rig=rig, claims=claims, count=count, after=after):
            reply = await read(*arguments)
            if next(count) == after:
                rig.queue.ack(claims.pop())
            return reply

        with monkeypatch.context() as patch:
            patch.setattr(Store, "read", read_then_ack)
            assert [message.id for message in rig.queue.messages(id="b")] == ["b"]
        if claims:
            break
    assert after > 8


def test_a_long_listing_has_each_follower_once_and_ends_under_publishing(rig):
    rig.queue.publish_many((f"{n:04d}", "x", f"k{n % 3}") for n in range(2400))
    found = []
    for message in rig.queue.messages("pending"):
        found.append(message.id)
        if message.behind and len(found) % 400 == 0:
            rig.queue.publish_many([(None, "x")] * 500, key=message.key)
    assert sorted(found) == [f"{n:04d}" for n in range(2400)]
