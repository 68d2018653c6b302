"""utopia retry, ack and orphans."""

from qctl.testing.sandbox import wait_until
from tests.support.rig import envelope


def test_retry_leaves_no_jobs_key_and_drops_nothing_at_its_limit(stock):
    stock.strand("abcd", "failed")
    stock.strand("x", "dead")
    assert stock.run("utopia retry", "--all", "--dry-run").record["retried"] == 4
    record = stock.run("utopia retry", "--all", "--limit", 1).record
    assert (record["retried"], record["remaining"], stock.listed("failed")) == (1, 3, list("bcd"))
    assert "nope" in stock.run("utopia retry", "--id", "c", "nope", code=3).err
    stock.run("utopia retry", "--all", "--state", "dead")
    assert (stock.origins(), stock.jobs_keys()) == (list("acx"), list("bd"))


def test_retry_passes_over_a_pid_that_is_still_in_processing(stock):
    stock.strand("ab", "failed")
    stock.send(("LPUSH", stock.key("processing"), "a"))
    assert stock.run("utopia retry", "--all").record["skipped"] == 1
    assert stock.origins() == ["b"]


def test_the_same_bytes_may_fail_and_be_retried_again(stock):
    for _ in range(2):
        stock.strand("a", "failed")
        assert stock.run("utopia retry", "--all").record["retried"] == 1
        now = stock.now()
        wait_until(lambda now=now: stock.now() > now, "the next millisecond")


def test_ack_completes_an_entry_as_its_worker_would(stock):
    stock.strand("ab")
    stock.strand("f", "failed")
    result = stock.run("utopia ack", "a", "a", "f", code=3)
    assert [record["status"] for record in result.records] == ["acked", "missing", "missing"]
    assert (stock.listed(), stock.jobs_keys()) == (["b"], ["b", "f"])
    assert (stock.stat("success"), stock.stat("processing")) == (1, 1)


def test_orphans_are_listed_and_only_chosen_ones_are_touched(stock, tmp_path):
    for part in ("processing", "failed", "dead"):
        stock.strand([part], part)
    stock.sibling("jobs.x").strand(["other"])
    stock.send(*(("SET", stock.key("jobs", pid), envelope(pid)) for pid in ("o1", "o2", "o3")))
    listed = [(record["id"], record["bytes"]) for record in stock.run("utopia orphans").records]
    assert listed == [(pid, len(envelope(pid))) for pid in ("o1", "o2", "o3")]

    stock.run("utopia orphans", "--requeue", code=2)
    stock.run("utopia orphans", "--delete", "--all", code=2)
    stock.run("utopia orphans", "--requeue", "--id", "o1", "failed", "x.other", code=3)
    stock.run("utopia orphans", "--delete", "--id", "o2", "--backup", tmp_path / "backup")
    assert stock.jobs_keys() == ["dead", "failed", "o3", "processing", "x.other"]
    stock.run("import", "-f", tmp_path / "backup")
    assert stock.origins() == ["o1", "o2"]


def test_the_wrong_namespace_is_pointed_out(appwrite):
    appwrite.strand("a")
    error = appwrite.run("utopia reclaim", "--older-than", "0s", "-n", "qctl", code=3).err
    assert "--namespace utopia-queue" in error
