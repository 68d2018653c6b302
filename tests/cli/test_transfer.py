import fcntl
import gzip
import io
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from qctl.connection import links
from qctl.testing.sandbox import wait_until
from tests.support.processes import ROOT
from tests.support.rig import Rig, envelope


def populate(rig):
    """One or more messages in every state, and the id of a done one."""
    rig.queue.config(max_attempts=4, id_retention=86400)
    rig.queue.ack(*rig.claimed(["done"]))
    rig.failed(["failed"], "why\nnot")
    rig.push(b"\xffjunk")
    rig.claimed(["claimed"])
    rig.fill(["delayed"], delay=3600, priority=True)
    rig.fill(["p1", "p2"])
    rig.queue.publish(b"\xff\n", id="binary")


def test_export_and_import_restore_every_state_the_ids_and_the_policy(rig):
    populate(rig)
    before, copy = rig.snapshot(), rig.sibling("copy")
    exported = rig.run("export")
    assert rig.snapshot() == before
    assert exported.records[-1] == {"type": "end", "messages": 7, "moved": False}
    assert copy.run("import", stdin=exported.stdout).record["imported"] == 7

    stored = rig.envelopes()
    assert copy.envelopes() == stored | {
        "pending": stored["pending"] + stored["claimed"],
        "claimed": [],
    }
    for state in ("failed", "quarantined", "delayed"):
        assert list(copy.queue.messages(state)) == list(rig.queue.messages(state))
    assert copy.queue.config() == rig.queue.config()
    assert copy.queue.publish({"n": "done"}, id="done").status == "existing"

    copy.consume()
    again = copy.run("import", stdin=exported.stdout).record
    assert (again["imported"], again["already"]) == (0, 7)


def test_a_file_of_format_version_1_opens(solo):
    solo.run("import", "-f", ROOT / "tests" / "cli" / "export-v1.jsonl")
    assert solo.counts() == {"pending": 2, "delayed": 1, "failed": 1, "quarantined": 1}
    assert solo.queue.config().max_attempts == 4
    assert solo.queue.publish('{"a":1}', id="done").status == "existing"
    assert [(c.id, c.attempt, c.payload) for c in solo.consume()] == [
        ("pending", 3, b'{"n":1.10}\n'),
        ("claimed", 1, b"hello"),
    ]
    assert solo.envelopes()["quarantined"] == [b"\xffjunk"]


def test_a_cut_off_file_exits_2_and_the_whole_one_adds_only_the_rest(solo):
    solo.fill(range(2500))
    data, copy = solo.run("export").stdout, solo.sibling("copy")
    for cut in (data[: len(data) // 4], data[: data.rindex(b'{"type":"end"')]):
        assert "cut off" in copy.run("import", stdin=cut, code=2).err
    copy.run("import", stdin=data.decode().replace("\n", "\r\n").encode("utf-16"))
    assert copy.ids() == solo.ids()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "it is empty"),
        ('{"a":1}\n', "publish --lines"),
        ('{"type":"qctl-export","version":4,"export":"x"}\n', "Upgrade qctl"),
    ],
)
def test_what_is_no_export_is_refused(solo, data, cause):
    assert cause in solo.run("import", stdin=data, code=2).err
    assert not solo.queue.inspect().exists


def test_an_imported_id_replaces_an_expired_record(solo):
    solo.fill("a")
    copy = solo.sibling("copy")
    copy.queue.config(id_retention=3600)
    copy.redis.hset(copy.keys["ids"], "a", "1nOLD 1")
    copy.run("import", stdin=solo.run("export").stdout)
    assert copy.queue.publish({"n": "a"}, id="a").status == "existing"


@pytest.mark.parametrize("is_identical", [False, True])
def test_a_backup_with_thousands_of_messages_of_one_id_restores(rig, tmp_path, is_identical):
    rig.is_broken = True
    copy = rig.sibling("copy")
    copy.is_broken = True
    rig.push(*(envelope("one", [1 if is_identical else n]) for n in range(2500)))
    before = rig.envelopes()
    assert rig.queue.purge("pending", ids=["one"], backup=tmp_path / "backup").purged == 2500
    lines = (tmp_path / "backup").read_bytes().splitlines(keepends=True)
    # As format 1 has it: all on one page.
    *pages, closing = (line for line in lines if b'"deleted"' in line)
    whole = [line for line in lines if b'"deleted"' not in line]
    whole.insert(-1, closing)
    assert len(pages) > 1
    copy.run("import", stdin=b"".join(whole[:1200]), code=2)
    assert copy.run("import", stdin=b"".join(whole)).record["imported"] == 1301
    assert copy.envelopes() == before


def test_an_import_keeps_the_time_of_a_failure_through_any_number_of_moves(solo):
    solo.failed("a")
    (original,) = solo.queue.messages("failed")
    wait_until(lambda: solo.now() > original.failed_at.timestamp() * 1000 + 1, "a later time")
    source = solo
    for name in ("second", "third"):
        target = solo.sibling(name)
        target.failed([name])
        target.run("import", stdin=source.run("export").stdout)
        assert [m.failed_at for m in target.queue.messages(id="a")] == [original.failed_at]
        source = target
    assert source.queue.retry(all=True, until=original.failed_at).retried == 1


@pytest.mark.parametrize("flags", [[], ["--again"]])
def test_an_import_leaves_out_what_the_queue_holds_in_any_state(rig, flags):
    populate(rig)
    rig.push(envelope("without a record"))
    data = rig.run("export").stdout
    rig.queue.purge("pending", ids=["p2"])
    result = rig.run("import", *flags, stdin=data)
    assert (result.record["imported"], result.record["live"]) == (1, 7)
    assert "left out 7 messages" in result.err
    assert rig.ids() == ["p1", "binary", "without a record", "p2"]


def test_an_import_names_an_id_that_the_queue_holds_with_another_payload(solo):
    solo.fill("ab")
    copy = solo.sibling("copy")
    copy.queue.publish("other", id="a")
    result = copy.run("import", stdin=solo.run("export").stdout, code=4)
    assert (result.record["conflict_ids"], copy.ids()) == (["a"], ["a", "b"])
    data = solo.run("export").stdout
    for _ in range(2):
        assert copy.run("import", stdin=data, code=4).record["conflict"] == 1
    copy.consume()
    assert (copy.run("import", stdin=data).record["imported"], copy.ids()) == (1, ["a"])


def test_no_copy_of_a_live_id_is_imported(solo):
    solo.is_broken = True
    solo.push(envelope("x", [2]), envelope("x", [1]), envelope("x", [1]))
    copy = solo.sibling("copy")
    copy.push(envelope("x", [1]))
    record = copy.run("import", stdin=solo.run("export").stdout, code=4).record
    assert (record["imported"], record["live"], record["conflict"]) == (0, 2, 1)


def test_a_page_that_redis_refuses_halfway_can_be_restored(own, tmp_path):
    own.is_broken = True
    own.fill("abc")
    own.redis.execute_command("ACL", "SETUSER", "u", "on", ">p", "~*", "+@all", "-lrem")
    flags = ("--backup", tmp_path / "backup", "-y", "-u", own.url.replace("//", "//u:p@"))
    own.run("purge", "--state", "pending", *flags, code=1)
    assert own.sibling("copy").queue.import_(tmp_path / "backup").imported == 3


def test_an_id_that_is_published_during_an_import_is_not_doubled(solo, tmp_path):
    solo.fill(range(3000))
    solo.queue.export(tmp_path / "file")
    copy = solo.sibling("copy")

    def publish(done, total):
        if done:
            copy.fill([2999])

    assert copy.queue.import_(tmp_path / "file", on_progress=publish).imported == 2999


def test_import_takes_gzip_and_names_an_archive_that_is_cut_off(solo):
    solo.fill(range(3000))
    data, copy = gzip.compress(solo.run("export").stdout), solo.sibling("copy")
    assert "gzip archive is cut off" in copy.run("import", stdin=data[:15000], code=2).err
    assert copy.ids()
    copy.run("import", stdin=data)
    assert copy.ids() == solo.ids()


def test_no_command_has_more_arguments_than_a_hosted_server_takes(own, tmp_path, monkeypatch):
    longest, pack = [], links._pack
    monkeypatch.setattr(links, "_pack", lambda words: longest.append(len(words)) or pack(words))
    ids = [str(n) for n in range(5000)]
    own.failed(ids)
    own.queue.retry(ids=ids)
    own.queue.purge("all", ids=ids, backup=tmp_path / "backup", forget_ids=True)
    assert own.queue.import_(tmp_path / "backup").imported == 5000
    assert 3000 < max(longest) < 4000


def test_a_purge_from_the_back_leaves_a_backup_in_order(rig, tmp_path):
    rig.push(*(envelope(str(n), timestamp=1_700_000_000 + n) for n in range(4000)))
    since = datetime.fromtimestamp(1_700_001_500, UTC)
    assert rig.queue.purge("pending", since=since, backup=tmp_path / "backup").purged == 2500
    rig.queue.import_(tmp_path / "backup")
    assert rig.ids() == [str(n) for n in range(4000)]
    assert [(p.name, p.stat().st_mode & 0o777) for p in tmp_path.iterdir()] == [("backup", 0o600)]


def test_a_backup_asks_for_a_full_sync_where_there_is_one(solo, tmp_path, monkeypatch):
    solo.fill("a")
    synced = []

    def full_sync(descriptor, command):
        synced.append((command, solo.counts()))

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full_sync)
    solo.queue.purge("pending", backup=tmp_path / "backup")
    assert synced == [(51, {"pending": 1}), (51, {"pending": 1}), (51, {})]  # folder, page, end


def test_an_export_says_if_a_queue_with_entries_of_other_clients_moved(solo):
    solo.push(*(envelope(str(n)) for n in range(100)))

    def claim_one(done, total):
        solo.queue.claim(lease=60)

    file = io.BytesIO()
    assert solo.queue.export(file, on_progress=claim_one).moved
    written = file.getvalue().splitlines()
    assert json.loads(written[-1])["moved"] is True


def test_an_expired_claim_that_is_renewed_meanwhile_is_exported_once(solo):
    claims = solo.expired(range(100))

    def renew(done, total):
        solo.queue.renew(claims[0]) if done else None

    assert solo.queue.export(io.BytesIO(), on_progress=renew).messages == 100


def test_purge_asks_first(solo):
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


def test_purge_takes_only_what_was_chosen(rig):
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
def test_what_arrives_while_purge_asks_is_left(solo, state):
    def arrive(id):
        match state:
            case "pending":
                solo.push(envelope(id, timestamp=solo.now() // 1000 + (id == "new")))
            case "delayed":
                solo.fill([id], delay=60 if id == "new" else 3600)
            case "claimed":
                solo.claimed([id], lease=60 if id == "new" else 3600)
            case "failed":
                solo.failed([id])

    def meanwhile(count):
        began = solo.now()
        solo.queue.quarantine(id="old") if state != "failed" else solo.queue.retry(all=True)
        solo.consume()
        wait_until(lambda: solo.now() > began, "the next millisecond")
        arrive("new")
        return count == 1

    arrive("old")
    assert (solo.queue.purge(state, confirm=meanwhile).purged, solo.ids(state)) == (0, ["new"])


def test_a_message_that_escapes_a_purge_keeps_its_id(solo):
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
        if len(calls) == 2:  # the first is the folder's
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
