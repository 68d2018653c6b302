"""The filters that several commands share, and --match, which selects several queues."""

import pytest

from qctl import InvalidInput
from tests.support.rig import envelope

PAYLOADS = {
    "number": '{"c":{"id":42}}',
    "float": '{"c":{"id":4.2e1}}',
    "string": '{"c":{"id":"42"}}',
    "longer": '{"c":{"id":420}}',
    "padded": '{"c":{"id":"042"}}',
    "big": '{"c":{"id":12345678901234567891}}',
    "true": '{"c":{"id":true}}',
    "one": '{"c":{"id":1}}',
    "null": '{"c":{"id":null}}',
    "dotted": '{"c.id":"a=b"}',
    "list": '{"c":[{"id":42}]}',
    "flat": '{"c":"id"}',
    "text": "c.id=42 é",
    "binary": b"\xff42",
}


@pytest.mark.parametrize(
    ("flags", "ids"),
    [
        (["--where", "c.id=42"], "number float string"),
        (["--where", "c.id=042"], "padded"),
        (["--where", "c.id=12345678901234567891"], "big"),
        (["--where", "c.id=12345678901234567890"], ""),
        (["--where", "c.id=true"], "true"),
        (["--where", "c.id=1"], "one"),
        (["--where", ".c.id=null"], "null"),
        (["--where", "c.id=a=b"], "dotted"),
        (["--where", "c.0.id=42"], "list"),
        (["--where", '$.c[0].id="42"'], "list"),
        (["--where", "c.id=42", "--where", "d=1"], ""),
        (["--where", "c.id=42", "--grep", '"42"'], "string"),
        (["--grep", "é"], "text"),
        (["--grep", b"\xff4"], "binary"),
        (["--grep", "timestamp"], ""),
        (["--grep", ".*"], ""),
    ],
)
def test_where_compares_a_field_and_grep_searches_only_the_payload(solo, flags, ids):
    solo.queue.publish_many(PAYLOADS.items())
    assert [record["id"] for record in solo.run("inspect", *flags).records] == ids.split()


@pytest.mark.parametrize(
    "flags",
    [*(["--where", w] for w in ("a", "=1", "a!=1", "a>=1", "a==1", "a=", "")), ["--grep", ""]],
)
def test_an_empty_or_malformed_filter_is_refused_and_purges_nothing(solo, flags):
    solo.fill("a")
    solo.run("purge", "--state", "all", "-y", *flags, code=2)
    with pytest.raises(InvalidInput):
        solo.queue.purge("all", where={})
    assert solo.ids() == ["a"]


@pytest.fixture
def three_queues(rig):
    """Each state of each queue has one message of customer 42 and one of customer 7."""
    rigs = [rig.sibling(name) for name in ("mail-a", "mail-b", "sms")]
    for each in rigs:
        for state in ("failed", "claimed", "delayed", "pending"):
            pairs = [(f"{state}{c}", {"customer": c}) for c in (42, 7)]
            each.queue.publish_many(pairs, delay=3600 if state == "delayed" else 0)
            claims = each.queue.claim(lease=60, count=2) if state in ("failed", "claimed") else []
            each.queue.reject(*claims if state == "failed" else [], reason="boom")
    return rigs


CUSTOMER_42_FLAGS = "--match", "mail-*", "--where", "customer=42"
CUSTOMER_42_IDS = ["pending42", "delayed42", "claimed42", "failed42"]


def test_inspect_searches_every_queue_and_state_and_continues_after_a_broken_queue(
    rig, three_queues
):
    found = [
        (r["queue"], r["id"]) for r in rig.qctl("--json", "inspect", *CUSTOMER_42_FLAGS).records
    ]
    assert found == [(name, id) for name in ("mail-a", "mail-b") for id in CUSTOMER_42_IDS]
    assert len(rig.qctl("--json", "inspect", "--id", "failed7").records) == 3
    assert len(rig.qctl("--json", "inspect", "--by-reason", *CUSTOMER_42_FLAGS).records) == 2
    assert len(rig.qctl("--json", "inspect", "--match", "mail-*").records) == 2
    assert rig.qctl("inspect", "--state", "failed").out.startswith("QUEUE ")
    for flags in (["--id", "unknown"], ["--match", "typo*"], ["--match", "typo*", "--grep", "4"]):
        rig.qctl("inspect", *flags, code=3)
    rig.qctl("inspect", "sms", "--match", "*", code=2)
    three_queues[0].redis.hset(three_queues[0].keys["meta"], "version", 9)
    result = rig.qctl("--json", "inspect", *CUSTOMER_42_FLAGS, code=1)
    assert (len(result.records), "mail-a: " in result.err) == (4, True)


def test_a_search_includes_the_failed_jobs_of_php_workers(solo):
    solo.redis.lpush(f"{solo.namespace}.failed.jobs", "p", "q")
    solo.redis.mset({f"{solo.namespace}.jobs.jobs.{id}": envelope(id) for id in "pq"})
    assert solo.qctl("--json", "inspect", "--where", "n=q").record["state"] == "utopia-failed"


def test_retry_and_move_take_the_same_filters(rig, three_queues):
    rig.qctl("retry", "--all", *CUSTOMER_42_FLAGS)
    three_queues[1].queue.cancel("pending7")
    rig.qctl("move", "--to", "mail-b", "--state", "pending", "--match", "*", "--grep", "7", code=4)
    assert [each.ids()[1] for each in three_queues[::2]] == ["failed42", "pending7"]
    assert three_queues[1].ids() == ["pending42", "failed42", "pending7"]
    rig.qctl("retry", "--match", "*", "--id", "failed42")
    rig.qctl("retry", "--match", "*", "--id", "failed42", code=3)
    rig.qctl("retry", "--all", code=2)
    rig.qctl("retry", "--match", "*", "--entry", "1-0", code=2)


def test_one_file_holds_several_queues_and_each_is_imported_by_its_name(
    rig, three_queues, tmp_path
):
    export, backup = tmp_path / "export", tmp_path / "backup"
    export.write_bytes(rig.qctl("export", *CUSTOMER_42_FLAGS).stdout)
    rig.qctl("purge", "--state", "all", "-y", "--backup", export, *CUSTOMER_42_FLAGS, code=2)
    rig.qctl("purge", "--state", "all", "-y", "--backup", backup, *CUSTOMER_42_FLAGS)
    assert [len(each.ids(None)) for each in three_queues] == [4, 4, 8]
    assert "mail-a, mail-b" in rig.qctl("import", "sms", "-f", backup, code=2).err
    for each, file in zip(three_queues, (export, backup), strict=False):
        assert each.run("import", "-f", file).record["imported"] == 4
        assert {m.id for m in each.queue.messages(where={"customer": 42})} == {*CUSTOMER_42_IDS}


def test_two_backups_of_one_queue_in_a_shared_file_are_both_imported(solo, tmp_path):
    solo.failed("f")
    solo.fill("p")
    for state in ("failed", "pending"):
        solo.queue.purge(state, backup=tmp_path / "file", several=True)
    assert [solo.queue.import_(tmp_path / "file").imported for _ in range(2)] == [2, 0]


def test_the_reasons_of_delayed_retries_count_only_with_state_delayed(rig):
    rig.queue.config(backoff=(3600, 3600))
    for ids, reason in (("ab", "SMTP timeout"), ("c", "disk full")):
        rig.queue.reject(*rig.claimed(ids), retry=True, reason=reason)
    assert "--by-reason --state delayed" in rig.qctl("inspect", "jobs", "--by-reason").err
    assert rig.queue.reasons("delayed") == [("SMTP timeout", 2), ("disk full", 1)]
    assert rig.queue.purge("all", reason="SMTP").purged == 0
    assert rig.queue.retry(all=True, state="delayed", reason="SMTP").retried == 2
    assert rig.ids("delayed") == ["c"]


def test_a_search_reports_progress_even_while_it_finds_nothing(solo):
    solo.push(*(envelope(str(n)) for n in range(3000)))
    progress = []
    for filters in ({"grep": "none"}, {"ids": ["none"]}):
        progress.clear()
        assert not list(
            solo.client.messages(on_progress=lambda n, _: progress.append(n), **filters)
        )
        assert progress[-1] == 3000 and progress == sorted(progress) and len(set(progress)) > 3
