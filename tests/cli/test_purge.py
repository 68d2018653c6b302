import fcntl
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from qctl.testing.sandbox import wait_until
from tests.cli.populated_queue import populate
from tests.support.rig import Rig, envelope


def test_a_backup_of_the_newest_pending_messages_restores_them_in_order(rig, tmp_path):
    rig.push(*(envelope(str(n), timestamp=1_700_000_000 + n) for n in range(4000)))
    since = datetime.fromtimestamp(1_700_001_500, UTC)
    assert rig.queue.purge("pending", since=since, backup=tmp_path / "backup").purged == 2500
    rig.queue.import_(tmp_path / "backup")
    assert rig.ids() == [str(n) for n in range(4000)]
    assert [(p.name, p.stat().st_mode & 0o777) for p in tmp_path.iterdir()] == [("backup", 0o600)]


def test_a_backup_uses_f_fullfsync_on_systems_that_have_it(solo, tmp_path, monkeypatch):
    solo.fill("a")
    synced = []

    def full_sync(descriptor, command):
        synced.append((command, solo.counts()))

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full_sync)
    solo.queue.purge("pending", backup=tmp_path / "backup")
    # The folder and the page are synced before the deletion, and the end of the file after it.
    assert synced == [(51, {"pending": 1}), (51, {"pending": 1}), (51, {})]


def test_purge_asks_for_confirmation(solo):
    solo.fill("ab")
    assert "--yes" in solo.run("purge", "--state", "pending", code=2).err
    assert "a file" in solo.run("purge", "--state", "all", "--backup", "-", "--yes", code=2).err
    assert solo.run("purge", "--state", "pending", "--dry-run").record["purged"] == 2
    for answer, code, left in (("n", 2, {"pending": 2}), ("\x04", 2, {"pending": 2}), ("y", 0, {})):
        terminal = solo.terminal("purge", "jobs", "--state", "pending")
        terminal.expect("Delete 2 messages (pending) from jobs, with no backup?")
        terminal.type(f"{answer}\n")
        terminal.wait(code)
        assert solo.counts() == left


def test_purge_deletes_only_the_selected_messages(rig):
    rig.failed("a", "disk")
    rig.failed("b", "smtp")
    rig.fill(range(1500))
    rig.run("purge", "--state", "failed", "--reason", "smtp", "--yes")
    rig.run("purge", "--state", "pending", "--id", "1200", "--forget-ids", "--yes")
    rig.run("purge", "--state", "pending", "--id", "1200", "--yes", code=3)
    assert (rig.ids("failed"), rig.ids()) == (["a"], [str(n) for n in range(1500) if n != 1200])
    republished = rig.queue.publish_many((id, {"n": id}) for id in ("b", "1200"))
    assert [result.status for result in republished] == ["existing", "enqueued"]


def test_a_backup_restores_what_purge_deleted_and_never_overwrites(rig, tmp_path):
    populate(rig)
    before, backup = rig.envelopes(), tmp_path / "backup"
    arguments = ("--state", "all", "--forget-ids", "--backup", backup, "--yes")
    assert rig.run("purge", *arguments).record["purged"] == 7
    assert (rig.counts(), rig.queue.inspect().ids, backup.stat().st_mode & 0o777) == ({}, 0, 0o600)
    rig.run("import", "-f", backup)
    assert "never overwrites" in rig.run("purge", *arguments, code=2).err
    assert rig.envelopes() == before | {
        "pending": before["pending"] + before["claimed"],
        "claimed": [],
    }
    assert rig.queue.inspect().ids == 7


@pytest.mark.parametrize("state", ["pending", "delayed", "claimed", "failed"])
def test_a_message_that_arrives_while_purge_asks_for_confirmation_is_kept(solo, state):
    def add_message(id):
        match state:
            case "pending":
                solo.push(envelope(id, timestamp=solo.now() // 1000 + (1 if id == "new" else 0)))
            case "delayed":
                solo.fill([id], delay=60 if id == "new" else 3600)
            case "claimed":
                solo.claimed([id], lease=60 if id == "new" else 3600)
            case "failed":
                solo.failed([id])

    def replace_message_and_confirm(count):
        began = solo.now()
        if state == "failed":
            solo.queue.retry(all=True)
        else:
            solo.queue.quarantine(id="old")
        solo.consume()
        wait_until(lambda: solo.now() > began, "the next millisecond")
        add_message("new")
        return count == 1

    add_message("old")
    result = solo.queue.purge(state, confirm=replace_message_and_confirm)
    assert (result.purged, solo.ids(state)) == (0, ["new"])


def test_forget_ids_keeps_the_id_of_a_message_that_is_claimed_during_the_purge(solo):
    solo.fill("ab")
    result = solo.queue.purge("all", forget_ids=True, confirm=lambda _: solo.queue.claim(lease=60))
    assert result.remaining == 1
    assert solo.queue.publish({"n": "a"}, id="a").status == "existing"


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError(28, "No space left on device")])
def test_a_page_that_did_not_reach_the_disk_is_neither_deleted_nor_imported(
    solo, tmp_path, monkeypatch, error
):
    solo.fill("abc")
    calls = []

    def fsync(descriptor):
        calls.append(descriptor)
        if len(calls) == 2:  # the first call syncs the folder
            raise error

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises((KeyboardInterrupt, ValueError)):
        solo.queue.purge("pending", backup=tmp_path / "backup")
    assert solo.sibling("copy").run("import", "-f", tmp_path / "backup").record["imported"] == 0
    assert solo.ids() == list("abc")


def test_a_live_queue_moves_from_standalone_to_a_cluster_with_nothing_lost(solo, cluster, tmp_path):
    published, switched = [], threading.Event()

    def publish():
        while not switched.is_set():
            published.append(solo.queue.publish("x", id=str(len(published))).id)

    with Rig(cluster) as new, ThreadPoolExecutor() as pool:

        def move(name):
            solo.run("purge", "--state", "all", "--backup", tmp_path / name, "--yes")
            return new.run("import", "-f", tmp_path / name).record["imported"]

        producer = pool.submit(publish)
        try:
            wait_until(lambda: len(published) > 1500, "a backlog")
            assert all(move(name) for name in ("first", "second"))
        finally:
            switched.set()
        producer.result()
        move("last")
        assert (solo.counts(), new.ids()) == ({}, published)
        assert {r.status for r in new.queue.publish_many((id, "x") for id in published)} == {
            "existing"
        }
