import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from qctl import InvalidInput, PermanentFailure, Worker
from qctl.testing.sandbox import wait_until


@contextmanager
def running(rig, handler, **options):
    """Yields the names of the events so far."""
    events = []
    options.setdefault("on_event", lambda event: events.append(event["event"]))
    worker = Worker(rig.queue, handler, grace=0, **options)
    with ThreadPoolExecutor() as pool:
        ended = pool.submit(worker.run)
        try:
            yield events
        finally:
            worker.stop()
        ended.result()


def test_returning_acks_and_raising_retries_or_fails(rig):
    rig.queue.config(max_attempts=2, backoff=(0, 0))
    rig.fill(["fine", "bad", "buggy"])

    def handle(job):
        if job.json() == {"n": "bad"}:
            raise PermanentFailure("no such user")
        return 1 / (job.id == "fine")

    Worker(rig.queue, handle, concurrency=2, until_empty=True).run()
    found = {message.id: (message.attempt, message.reason) for message in rig.queue.messages()}
    assert found.pop("bad") == (1, "permanent failure: no such user")
    ((attempt, reason),) = found.values()
    assert attempt == 2 and reason.startswith("exception ZeroDivisionError: Traceback")


def test_a_handler_is_renewed_and_learns_that_its_claim_is_lost(solo):
    solo.fill("a")

    def handle(job):
        wait_until(lambda: job.cancelled, "the cancellation")

    with running(solo, handle, heartbeat=0.02) as events:
        wait_until(lambda: "started" in events, "the job")
        leases = solo.snapshot()["leases"]
        wait_until(lambda: solo.snapshot()["leases"] != leases, "a renewal")
        solo.queue.quarantine(id="a")
        wait_until(lambda: "lost" in events, "the loss")


def test_a_handler_that_ignores_its_timeout_does_not_keep_the_message(solo):
    solo.fill("a")
    hang = threading.Event()
    with running(solo, lambda job: hang.wait(), job_timeout=0.05, lease=0.5) as events:
        wait_until(lambda: {"unsettled", "reclaimed"} <= set(events), "the message to come back")
        assert [(m.state, m.attempt) for m in solo.queue.messages()] == [("pending", 2)]
        hang.set()


def test_the_next_claim_is_renewed_while_a_listener_blocks(solo):
    solo.fill("ab")
    go_on = threading.Event()

    def listen(event):
        if event["event"] == "acked":
            go_on.wait()

    with running(solo, lambda job: None, heartbeat=0.02, on_event=listen):
        wait_until(lambda: solo.ids("claimed") == ["b"], "the next claim")
        leases = solo.snapshot()["leases"]
        wait_until(lambda: solo.snapshot()["leases"] != leases, "a renewal", 10)
        go_on.set()


def test_an_async_handler_is_refused_rather_than_acked_unrun(solo):
    async def handle(job):
        return job

    with pytest.raises(InvalidInput, match="async"):
        Worker(solo.queue, handle)
