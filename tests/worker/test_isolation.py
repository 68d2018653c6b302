"""A worker runs one isolated job at a time: a last attempt that may kill its worker."""

import signal
import threading

from qctl import Worker
from qctl.testing.sandbox import wait_until
from tests.support.rig import envelope


def test_last_attempts_that_follow_a_reject_run_concurrently(rig):
    rig.queue.config(max_attempts=2, backoff=(0, 0))
    rig.queue.reject(*rig.claimed("abc"), retry=True)
    together = threading.Barrier(3, timeout=10)
    Worker(rig.queue, lambda job: together.wait(), concurrency=3, until_empty=True).run()
    assert rig.counts() == {}


def test_last_attempts_that_follow_an_expired_lease_run_one_at_a_time(solo):
    rigs, alone = [solo, solo.sibling("other")], threading.Lock()
    for rig in rigs:
        rig.queue.config(max_attempts=2)
        rig.expired("abcd")
        rig.queue.reclaim()

    def handle(job):
        assert alone.acquire(blocking=False)
        began = solo.now()
        wait_until(lambda: solo.now() > began + 20, "time in which another job could start")
        alone.release()

    Worker(solo.queue, handle, also="other", concurrency=4, until_empty=True).run()
    assert [rig.counts() for rig in rigs] == [{}, {}]


def test_a_reject_exempts_only_the_next_attempt_from_isolation(rig):
    rig.queue.config(max_attempts=2, backoff=(0, 0))
    rig.queue.reject(*rig.claimed("ab"), retry=True)
    claims = rig.queue.claim(lease=60, count=2)
    assert len(claims) == 2
    rig.queue.config(max_attempts=3)
    rig.expire(*claims)
    rig.queue.reclaim()
    assert [b"rejected" in data for data in rig.envelopes()["pending"]] == [False, False]
    assert len(rig.queue.claim(lease=60, count=2)) == 1


def test_jobs_that_run_alongside_a_poison_message_are_not_quarantined_with_it(solo):
    solo.queue.config(max_attempts=2)
    solo.push(*(envelope(id, attempts=1) for id in ("a", "poison", "b")))
    script = "[ $QCTL_ID != poison ] || kill -KILL $PPID; sleep 0.3"
    solo.work(script, "--concurrency", 3).wait(-signal.SIGKILL)
    solo.expire(*solo.queue.messages("claimed"))
    solo.work(script, "--concurrency", 3, "--until-empty").wait(9)
    assert solo.ids(None) == solo.ids("quarantined") == ["poison"]
