import gzip

import pytest

from qctl.connection import links
from qctl.testing.sandbox import wait_until
from tests.cli.populated_queue import populate
from tests.support.processes import ROOT
from tests.support.rig import envelope


def test_a_file_of_format_version_1_can_be_imported(solo):
    solo.run("import", "-f", ROOT / "tests" / "cli" / "export-v1.jsonl")
    assert solo.counts() == {"pending": 2, "delayed": 1, "failed": 1, "quarantined": 1}
    assert solo.queue.config().max_attempts == 4
    assert solo.queue.publish('{"a":1}', id="done").status == "existing"
    assert [(c.id, c.attempt, c.payload) for c in solo.consume()] == [
        ("pending", 3, b'{"n":1.10}\n'),
        ("claimed", 1, b"hello"),
    ]
    assert solo.envelopes()["quarantined"] == [b"\xffjunk"]


def test_a_truncated_file_exits_2_and_the_complete_file_then_adds_only_the_rest(solo):
    solo.fill(range(2500))
    data, copy = solo.run("export").stdout, solo.sibling("copy")
    for truncated in (data[: len(data) // 4], data[: data.rindex(b'{"type":"end"')]):
        assert "cut off" in copy.run("import", stdin=truncated, code=2).err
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
def test_input_that_is_not_a_supported_export_is_refused(solo, data, cause):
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
    # Put all messages on one page, as format 1 did. A "deleted" record ends each page.
    *earlier_deleted_records, last_deleted_record = (line for line in lines if b'"deleted"' in line)
    single_page = [line for line in lines if b'"deleted"' not in line]
    single_page.insert(-1, last_deleted_record)
    assert len(earlier_deleted_records) > 1
    copy.run("import", stdin=b"".join(single_page[:1200]), code=2)
    assert copy.run("import", stdin=b"".join(single_page)).record["imported"] == 1301
    assert copy.envelopes() == before


def test_the_time_of_a_failure_survives_repeated_exports_and_imports(solo):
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
def test_an_import_skips_messages_that_the_queue_already_holds_in_any_state(rig, flags):
    populate(rig)
    rig.push(envelope("without a record"))
    data = rig.run("export").stdout
    rig.queue.purge("pending", ids=["p2"])
    result = rig.run("import", *flags, stdin=data)
    assert (result.record["imported"], result.record["live"]) == (1, 7)
    assert "left out 7 messages" in result.err
    assert rig.ids() == ["p1", "binary", "without a record", "p2"]


def test_an_import_reports_a_conflict_if_the_queue_holds_the_id_with_another_payload(solo):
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


def test_a_backup_restores_a_page_whose_purge_redis_refused_halfway(own, tmp_path):
    own.is_broken = True
    own.fill("abc")
    own.redis.execute_command("ACL", "SETUSER", "u", "on", ">p", "~*", "+@all", "-lrem")
    flags = ("--backup", tmp_path / "backup", "-y", "-u", own.url.replace("//", "//u:p@"))
    own.run("purge", "--state", "pending", *flags, code=1)
    assert own.sibling("copy").queue.import_(tmp_path / "backup").imported == 3


def test_an_id_that_is_published_during_an_import_is_not_duplicated(solo, tmp_path):
    solo.fill(range(3000))
    solo.queue.export(tmp_path / "file")
    copy = solo.sibling("copy")

    def publish(done, total):
        if done:
            copy.fill([2999])

    assert copy.queue.import_(tmp_path / "file", on_progress=publish).imported == 2999


def test_import_reads_gzip_and_reports_a_truncated_archive(solo):
    solo.fill(range(3000))
    data, copy = gzip.compress(solo.run("export").stdout), solo.sibling("copy")
    assert "gzip archive is cut off" in copy.run("import", stdin=data[:15000], code=2).err
    assert copy.ids()
    copy.run("import", stdin=data)
    assert copy.ids() == solo.ids()


def test_no_redis_command_has_more_arguments_than_a_hosted_server_allows(
    own, tmp_path, monkeypatch
):
    argument_counts, pack = [], links._pack
    monkeypatch.setattr(
        links, "_pack", lambda words: argument_counts.append(len(words)) or pack(words)
    )
    ids = [str(n) for n in range(5000)]
    own.failed(ids)
    own.queue.retry(ids=ids)
    own.queue.purge("all", ids=ids, backup=tmp_path / "backup", forget_ids=True)
    assert own.queue.import_(tmp_path / "backup").imported == 5000
    assert 3000 < max(argument_counts) < 4000
