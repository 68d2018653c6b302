"""Export, import, purge, move, edit and cancel keep each key's order."""

import contextlib
import itertools

import pytest

from qctl import ClaimLost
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
    assert [record["id"] for record in rig.run("inspect", *key).records] == rig.turns()["failed"]
    assert "--state quarantined" in rig.run("retry", "--key", "quarantined").err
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


@pytest.mark.parametrize("command", [["purge", "--yes"], ["move", "--to", "dead"]])
def test_taking_failures_away_says_that_their_keys_go_on(solo, command):
    solo.fill("ab", key="k")
    solo.queue.reject(*solo.queue.claim())
    result = solo.run(*command, "--state", "failed")
    assert (result.record["unblocked_keys"], "1 key goes on" in result.err) == (1, True)
    assert [claim.id for claim in solo.consume()] == ["b"]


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


REMOVALS = {
    "cancel": lambda queue: queue.cancel("a"),
    "purge": lambda queue: queue.purge("claimed"),
    "quarantine, purge": lambda queue: (queue.quarantine(id="a"), queue.purge("quarantined")),
    "quarantine, skip": lambda queue: (
        queue.quarantine(id="a"),
        queue.config(on_key_failure="skip"),
    ),
    "skip, quarantine": lambda queue: (
        queue.config(on_key_failure="skip"),
        queue.quarantine(id="a"),
    ),
    "quarantine, retry": lambda queue: (
        queue.quarantine(id="a"),
        queue.retry(key="k", state="quarantined"),
    ),
}


@pytest.mark.parametrize("removal", REMOVALS)
@pytest.mark.parametrize("answer", ["release", "ack", "none"])
def test_a_key_waits_for_a_job_that_an_operator_has_taken_to_stop(solo, removal, answer):
    solo.fill("ab", key="k")
    (claim,) = solo.queue.claim(lease=60)
    REMOVALS[removal](solo.queue)
    with pytest.raises(ClaimLost):
        solo.queue.renew(claim)
    solo.queue.drain()
    (view,) = solo.client.inspect("jobs")
    assert (solo.queue.claim(), view.findings[-1].topic) == ([], "held-keys")
    if answer == "none":
        solo.end_holds()
        solo.queue.drain()
    else:
        with contextlib.suppress(ClaimLost):
            getattr(solo.queue, answer)(claim)
    assert [claim.id for claim in solo.consume()] == ["a"] * ("retry" in removal) + ["b"]


@pytest.mark.parametrize("cancels", ["ab", "ba"])
def test_a_quarantined_follower_blocks_once_only_a_hold_is_ahead(solo, cancels):
    solo.fill("abc", key="k")
    solo.queue.claim(lease=60)
    solo.queue.quarantine(id="c")
    for id in cancels:
        assert solo.queue.inspect().blocked_keys == 0
        solo.queue.cancel(id)
    assert solo.queue.inspect().blocked_keys == 1


def test_a_holder_that_quarantines_its_own_claim_holds_nothing(rig):
    rig.queue.config(on_key_failure="skip")
    rig.fill("ab", key="k")
    rig.queue.quarantine(*rig.queue.claim(lease=HOUR))
    assert [claim.id for claim in rig.consume()] == ["b"]


def test_a_cancel_takes_every_copy_of_an_id_in_a_key(solo):
    solo.fill("a", key="k")
    solo.twin("a", key="k")
    solo.fill("b", key="k")
    solo.queue.cancel("a")
    assert solo.ids(None) == ["b"]


@pytest.mark.parametrize("has_backup", [False, True])
def test_a_purge_takes_a_follower_whose_turn_has_come_meanwhile(rig, tmp_path, has_backup):
    rig.fill("abcd", key="k")
    (claim,), file = rig.queue.claim(), tmp_path / "file" if has_backup else None

    def confirm(count):
        rig.queue.ack(claim)
        rig.fill("z", key="k")
        return count == 3

    assert rig.queue.purge("pending", backup=file, confirm=confirm).purged == 3
    assert [claim.id for claim in rig.consume()] == ["z"]
    if file:
        rig.queue.import_(file)
        assert rig.turns() == {"k": [*"bcd"]}


def test_an_import_leaves_out_what_comes_after_a_conflict(rig, tmp_path):
    ids, other = [*map(str, range(400))], rig.sibling("other")
    rig.fill(ids, key="k"), rig.fill("x")
    rig.queue.export(tmp_path / "file")
    other.queue.publish("its own", id="1")
    record = other.run("import", "-f", tmp_path / "file", code=4).record
    assert (record["imported"], record["conflict"], record["behind"]) == (2, 1, 398)
    other.queue.cancel("1")
    other.queue.import_(tmp_path / "file")
    assert other.turns() == {"k": ids}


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
    assert after > 1


def test_a_long_listing_has_each_follower_once_and_ends_under_publishing(rig):
    rig.queue.publish_many((f"{n:04d}", "x", f"k{n % 3}") for n in range(2400))
    found = []
    for message in rig.queue.messages("pending"):
        found.append(message.id)
        if message.behind and len(found) % 400 == 0:
            rig.queue.publish_many([(None, "x")] * 500, key=message.key)
    assert sorted(found) == [f"{n:04d}" for n in range(2400)]
