"""Export, import, purge, move, edit and cancel keep each key's order."""

import contextlib
import itertools

import pytest

from qctl import ClaimLost
from qctl.connection.store import Store
from tests.support.crashes import crash_after_command

HOUR = 3600


def fill_keys_in_every_state(rig, with_claim=True):
    """Create an ordering key for each state that a head can be in, named after that state.

    Each key has five messages, and the third is quarantined. Returns each key's ids in order.
    """
    keys = ["failed", "quarantined", "delayed", "claimed", "pending"]
    if not with_claim:
        keys.remove("claimed")
    for key in keys:
        rig.fill([f"{key}{n}" for n in range(4)], key=key)
        rig.fill([f"{key}4"], key=key, delay=HOUR, priority=True)
        rig.queue.quarantine(id=f"{key}2")
    failing, poison, snoozing, *_ = rig.queue.claim(lease=60, count=len(keys) - 1)
    rig.queue.reject(failing)
    rig.queue.quarantine(poison)
    rig.queue.release(snoozing, delay=HOUR)
    return {key: [f"{key}{n}" for n in range(5)] for key in keys}


def describe_messages(rig):
    found = rig.queue.messages()
    return {
        m.id: (m.state.replace("claimed", "pending"), m.behind, m.blocking, m.due_at) for m in found
    }


@pytest.mark.parametrize("way", ["export", "backup", "delete", "move"])
def test_a_queue_that_is_copied_or_moved_keeps_its_states_and_key_order(rig, tmp_path, way):
    ids_by_key = fill_keys_in_every_state(rig, with_claim=way != "move")
    other, file = rig.far_sibling(), tmp_path / "file"
    before = describe_messages(rig)
    if way == "move":
        assert rig.queue.move(other.name, state="all", dry_run=True).moved == len(before)
        assert rig.queue.move(other.name, state="all").moved == len(before)
    else:
        if way == "delete":
            rig.queue.delete(backup=file)
        else:
            if way == "export":
                rig.queue.export(file)
            else:
                rig.queue.purge("all", backup=file)
        for _ in range(2):
            other.queue.import_(file)
    assert (other.ids_by_ordering_key(), describe_messages(other)) == (ids_by_key, before)
    assert describe_messages(rig) == (before if way == "export" else {})
    assert other.queue.config().features == ("order",)


def test_imported_and_moved_messages_go_behind_the_existing_messages_of_their_key(rig, tmp_path):
    other = rig.sibling("other")
    other.fill("12", key="k")
    rig.fill("ab", key="k")
    rig.queue.purge("all", backup=tmp_path / "file")
    other.queue.import_(tmp_path / "file")
    rig.fill("cd", key="k")
    rig.queue.move("other", key="k")
    assert [claim.id for claim in other.consume()] == [*"12abcd"]


def test_every_command_with_filters_takes_a_key(rig):
    fill_keys_in_every_state(rig)
    key = "--key", "failed"
    assert [
        record["id"] for record in rig.run("inspect", *key).records
    ] == rig.ids_by_ordering_key()["failed"]
    assert "--state quarantined" in rig.run("retry", "--key", "quarantined").err
    assert len(rig.qctl("--json", "inspect", *key).records) == 5
    assert rig.run("inspect", *key, "--by-reason").record["count"] == 1
    assert [r["id"] for r in rig.run("export", *key).records[1:-1]] == rig.ids_by_ordering_key()[
        "failed"
    ]
    assert rig.run("retry", *key).record["retried"] == 1
    assert rig.run("move", *key, "--to", "other").record["moved"] == 5
    for flags in (["--dry-run"], ["--yes"]):
        assert rig.run("purge", "--state", "all", "--key", "pending", *flags).record["purged"] == 5
    assert rig.ids_by_ordering_key().keys() == {"quarantined", "delayed", "claimed"}


@pytest.mark.parametrize("state", ["claimed", "delayed", "failed"])
def test_a_message_is_not_moved_if_an_earlier_message_of_its_key_stays(rig, state):
    ids_by_key = fill_keys_in_every_state(rig)
    flags = "--to", "other", "--key", state, "--state", "all" if state == "claimed" else "pending"
    for more in (["--dry-run"], []):
        result = rig.run("move", *flags, *more, code=4)
        assert "behind earlier messages" in result.err
        behind = 4 if state == "claimed" else 3
        assert (result.record["moved"], result.record["behind"]) == (0, behind)
    assert rig.run("move", "--to", "other", "--id", f"{state}3", code=4).record["behind"] == 1
    assert rig.ids_by_ordering_key() == ids_by_key


@pytest.mark.parametrize("command", [["purge", "--yes"], ["move", "--to", "dead"]])
def test_purging_or_moving_a_failed_head_reports_that_its_key_is_unblocked(solo, command):
    solo.fill("ab", key="k")
    solo.queue.reject(*solo.queue.claim())
    result = solo.run(*command, "--state", "failed")
    assert (result.record["unblocked_keys"], "1 key goes on" in result.err) == (1, True)
    assert [claim.id for claim in solo.consume()] == ["b"]


@pytest.mark.parametrize("operation", ["purge", "cancel"])
def test_removing_all_messages_of_a_key_never_starts_one_of_them(rig, monkeypatch, operation):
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
        if operation == "purge":
            rig.queue.purge("all")
        else:
            rig.queue.cancel(*ids)
    assert (started, rig.counts(), rig.ids_by_ordering_key()) == ([], {}, {})


def test_a_move_that_crashes_after_any_command_can_be_finished_in_order(solo, monkeypatch):
    for after in itertools.count(1):
        source, target = solo.sibling(f"from-{after}"), solo.sibling(f"to-{after}")
        source.fill("abc", key="k")
        source.queue.reject(*source.queue.claim())
        with monkeypatch.context() as patch, contextlib.suppress(SystemExit):
            crash_after_command(patch, after)
            source.queue.move(target.name, key="k")
            break
        source.queue.move(target.name, key="k")
        assert (target.ids_by_ordering_key(), target.ids("failed"), source.counts()) == (
            {"k": [*"abc"]},
            ["a"],
            {},
        )
        source.expire_key_locks()
        source.queue.drain()
        assert source.ids_by_ordering_key() == {}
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
def test_a_key_stays_locked_after_its_claim_is_removed_until_settlement_or_lease_expiry(
    solo, removal, answer
):
    solo.fill("ab", key="k")
    (claim,) = solo.queue.claim(lease=60)
    REMOVALS[removal](solo.queue)
    with pytest.raises(ClaimLost):
        solo.queue.renew(claim)
    solo.queue.drain()
    (view,) = solo.client.inspect("jobs")
    assert (solo.queue.claim(), view.findings[-1].topic) == ([], "held-keys")
    if answer == "none":
        solo.expire_key_locks()
        solo.queue.drain()
    else:
        with contextlib.suppress(ClaimLost):
            getattr(solo.queue, answer)(claim)
    expected = ["a", "b"] if "retry" in removal else ["b"]
    assert [claim.id for claim in solo.consume()] == expected


@pytest.mark.parametrize("cancels", ["ab", "ba"])
def test_a_quarantined_successor_blocks_its_key_once_only_a_key_lock_is_ahead_of_it(solo, cancels):
    solo.fill("abc", key="k")
    solo.queue.claim(lease=60)
    solo.queue.quarantine(id="c")
    for id in cancels:
        assert solo.queue.inspect().blocked_keys == 0
        solo.queue.cancel(id)
    assert solo.queue.inspect().blocked_keys == 1


def test_an_owner_that_quarantines_its_own_claim_leaves_no_key_lock(rig):
    rig.queue.config(on_key_failure="skip")
    rig.fill("ab", key="k")
    rig.queue.quarantine(*rig.queue.claim(lease=HOUR))
    assert [claim.id for claim in rig.consume()] == ["b"]


def test_a_cancel_removes_every_message_with_the_id_from_an_ordering_key(solo):
    solo.fill("a", key="k")
    solo.add_duplicate_id("a", key="k")
    solo.fill("b", key="k")
    solo.queue.cancel("a")
    assert solo.ids(None) == ["b"]


@pytest.mark.parametrize("has_backup", [False, True])
def test_a_purge_removes_a_successor_that_became_the_head_during_confirmation(
    rig, tmp_path, has_backup
):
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
        assert rig.ids_by_ordering_key() == {"k": [*"bcd"]}


def test_an_import_skips_the_messages_of_a_key_that_come_after_a_conflict(rig, tmp_path):
    ids, other = [*map(str, range(400))], rig.sibling("other")
    rig.fill(ids, key="k")
    rig.fill("x")
    rig.queue.export(tmp_path / "file")
    other.queue.publish("its own", id="1")
    record = other.run("import", "-f", tmp_path / "file", code=4).record
    assert (record["imported"], record["conflict"], record["behind"]) == (2, 1, 398)
    other.queue.cancel("1")
    other.queue.import_(tmp_path / "file")
    assert other.ids_by_ordering_key() == {"k": ids}


def test_editing_or_cancelling_a_successor_keeps_the_order_of_its_key(rig):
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


def test_a_lookup_finds_a_successor_once_even_if_it_becomes_the_head_between_reads(
    solo, monkeypatch
):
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


def test_a_long_listing_has_each_successor_once_and_ends_despite_new_publishes(rig):
    rig.queue.publish_many((f"{n:04d}", "x", f"k{n % 3}") for n in range(2400))
    found = []
    for message in rig.queue.messages("pending"):
        found.append(message.id)
        if message.behind and len(found) % 400 == 0:
            rig.queue.publish_many([(None, "x")] * 500, key=message.key)
    assert sorted(found) == [f"{n:04d}" for n in range(2400)]
