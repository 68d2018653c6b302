"""utopia retry, ack and orphans."""

from qctl.testing.sandbox import wait_until
from tests.support.rig import envelope


def test_retry_deletes_the_jobs_keys_of_retried_jobs_and_keeps_jobs_beyond_its_limit(php):
    php.add_stuck("abcd", "failed")
    php.add_stuck("x", "dead")
    assert php.run("utopia retry", "--all", "--dry-run").record["retried"] == 4
    record = php.run("utopia retry", "--all", "--limit", 1).record
    assert (record["retried"], record["remaining"], php.listed("failed")) == (1, 3, list("bcd"))
    assert "nope" in php.run("utopia retry", "--id", "c", "nope", code=3).err
    php.run("utopia retry", "--all", "--state", "dead")
    assert (php.original_pids(), php.jobs_keys()) == (list("acx"), list("bd"))


def test_retry_skips_a_pid_that_is_still_in_processing(php):
    php.add_stuck("ab", "failed")
    php.send(("LPUSH", php.key("processing"), "a"))
    assert php.run("utopia retry", "--all").record["skipped"] == 1
    assert php.original_pids() == ["b"]


def test_the_same_bytes_may_fail_and_be_retried_again(php):
    for _ in range(2):
        php.add_stuck("a", "failed")
        assert php.run("utopia retry", "--all").record["retried"] == 1
        now = php.now()
        wait_until(lambda now=now: php.now() > now, "the next millisecond")


def test_ack_completes_an_entry_as_its_worker_would(php):
    php.add_stuck("ab")
    php.add_stuck("f", "failed")
    result = php.run("utopia ack", "a", "a", "f", code=3)
    assert [record["status"] for record in result.records] == ["acked", "missing", "missing"]
    assert (php.listed(), php.jobs_keys()) == (["b"], ["b", "f"])
    assert (php.stat("success"), php.stat("processing")) == (1, 1)


def test_orphans_are_listed_and_only_chosen_ones_are_touched(php, tmp_path):
    for part in ("processing", "failed", "dead"):
        php.add_stuck([part], part)
    php.sibling("jobs.x").add_stuck(["other"])
    php.send(*(("SET", php.key("jobs", pid), envelope(pid)) for pid in ("o1", "o2", "o3")))
    listed = [(record["id"], record["bytes"]) for record in php.run("utopia orphans").records]
    assert listed == [(pid, len(envelope(pid))) for pid in ("o1", "o2", "o3")]

    php.run("utopia orphans", "--requeue", code=2)
    php.run("utopia orphans", "--delete", "--all", code=2)
    php.run("utopia orphans", "--requeue", "--id", "o1", "failed", "x.other", code=3)
    php.run("utopia orphans", "--delete", "--id", "o2", "--backup", tmp_path / "backup")
    assert php.jobs_keys() == ["dead", "failed", "o3", "processing", "x.other"]
    php.run("import", "-f", tmp_path / "backup")
    assert php.original_pids() == ["o1", "o2"]


def test_the_wrong_namespace_is_pointed_out(appwrite):
    appwrite.add_stuck("a")
    error = appwrite.run("utopia reclaim", "--older-than", "0s", "-n", "qctl", code=3).err
    assert "--namespace utopia-queue" in error
