from concurrent.futures import ThreadPoolExecutor

from qctl import Retried
from tests.support.rig import envelope


def test_retry_requeues_the_oldest_first_at_the_back_and_resets_attempts(rig):
    rig.push(envelope("a", attempts=5), envelope("b"), envelope("c"))
    rig.queue.reject(*rig.queue.claim(lease=60, count=3))
    rig.fill("d")
    assert rig.queue.retry(all=True, limit=2) == Retried(2, remaining=1)
    assert [(claim.id, claim.attempt) for claim in rig.consume()] == [(id, 1) for id in "dab"]


def test_retry_selects_messages_by_id_by_entry_or_by_reason(rig):
    rig.failed("ab", "disk full")
    rig.failed("cd", "SMTP timeout")
    assert rig.queue.retry(ids=["b", "nope"]) == Retried(1, 3, missing=("nope",))
    assert rig.queue.retry(entries=[next(rig.queue.messages("failed")).entry]).retried == 1
    assert rig.queue.retry(all=True, reason="smtp").retried == 2
    assert rig.ids() == list("bacd")


def test_concurrent_retries_requeue_each_message_once(rig):
    rig.failed(range(300))
    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(lambda _: rig.queue.retry(all=True).retried, range(6))) == 300
    assert rig.counts() == {"pending": 300}


def test_retry_takes_only_the_messages_that_had_failed_when_it_began(rig):
    rig.failed(range(200))

    def fail_them_again(done, total):
        rig.queue.reject(*rig.queue.claim(lease=60, count=1000))

    result = rig.queue.retry(all=True, on_progress=fail_them_again)
    assert result == Retried(200, remaining=200)


def test_unreadable_entries_need_force(rig):
    rig.push(b"junk")
    rig.queue.claim()
    assert rig.queue.retry(all=True, state="quarantined") == Retried(0, 1, skipped=1)
    assert rig.queue.retry(all=True, state="quarantined", force=True) == Retried(1)
    assert rig.envelopes()["pending"] == [b"junk"]


def test_a_dry_run_changes_nothing(rig):
    rig.failed("abc")
    before = rig.snapshot()
    assert rig.queue.retry(all=True, limit=2, dry_run=True) == Retried(2, remaining=1)
    assert rig.snapshot() == before


def test_retry_runs_delayed_messages_now_and_keeps_their_attempts(rig):
    rig.queue.config(backoff=(3600, 3600))
    rig.queue.reject(*rig.claimed("r"), retry=True)
    rig.fill("b", delay=9000)
    rig.fill("p", delay=8000, priority=True)
    rig.fill("k", delay=9000)
    assert rig.run("retry", "--state", "delayed", "--id", "r", "b", "p").record["retried"] == 3
    assert [(claim.id, claim.attempt) for claim in rig.consume()] == [("p", 1), ("r", 2), ("b", 1)]
    assert rig.ids("delayed") == ["k"]
