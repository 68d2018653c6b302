"""Handlers, as functions and as coroutines."""

import asyncio
import concurrent.futures
import contextvars
import functools
import logging
import subprocess
import sys
import threading
from datetime import timedelta
from multiprocessing.pool import ThreadPool

import pytest

import qctl
from qctl import InvalidInput, PermanentFailure, Worker
from qctl.testing.sandbox import wait_until
from tests.support.processes import run


@pytest.fixture(params=["function", "coroutine"])
def as_handler(request):
    """Turns a function into a handler. Each test runs with a function and with a coroutine."""

    def as_coroutine(handle):
        async def handler(job):
            await asyncio.sleep(0)
            return handle(job)

        return handler

    return as_coroutine if request.param == "coroutine" else lambda handle: handle


@pytest.fixture
def unblock():
    """An event on which a handler can block. It is set when the test ends, at the latest."""
    event = threading.Event()
    yield event
    event.set()


def failures(rig):
    return {message.id: (message.attempt, message.reason) for message in rig.queue.messages()}


def test_returning_acks_and_raising_retries_or_fails(rig, as_handler):
    rig.queue.config(max_attempts=2, backoff=(0, 0))
    rig.fill(["fine", "bad", "buggy", "exits"])

    def handle(job):
        if job.json() == {"n": "bad"}:
            raise PermanentFailure("no such user")
        if job.id == "exits":
            sys.exit(0)
        if job.id != "fine":
            raise ZeroDivisionError

    Worker(rig.queue, as_handler(handle), concurrency=2, until_empty=True).run()
    found = {id: (attempt, reason[:38]) for id, (attempt, reason) in failures(rig).items()}
    assert found == {
        "bad": (1, "permanent failure: no such user"),
        "buggy": (2, "exception ZeroDivisionError: Traceback"),
        "exits": (2, "exception SystemExit: Traceback (most "),
    }


@pytest.mark.parametrize("concurrency", [1, 7, 200])
def test_every_message_runs_once_and_no_more_are_claimed_than_there_are_slots(
    solo, as_handler, concurrency
):
    solo.fill(range(3000))
    seen, claimed = [], []

    def handle(job):
        seen.append(int(job.id))
        if len(seen) % 20 == 0:
            claimed.append(solo.redis.zcard(solo.keys["leases"]))

    Worker(solo.queue, as_handler(handle), concurrency=concurrency, until_empty=True).run()
    assert (sorted(seen), solo.counts()) == (list(range(3000)), {})
    assert 1 <= max(claimed) <= concurrency


def test_jobs_that_end_together_are_settled_and_replaced_in_one_script(solo):
    solo.fill(range(320))
    proxy = solo.proxy()

    async def handle(job):
        pass

    Worker(solo.connect(proxy.url), handle, concurrency=32, until_empty=True).run()
    assert (solo.counts(), proxy.runs("claim"), proxy.runs("ack")) == ({}, 0, 0)
    assert proxy.runs("dispatch") < 40


def test_a_short_job_is_settled_while_the_rest_of_its_batch_runs(solo, running, unblock):
    solo.fill(["short", *"abcdefg"])
    worker = running(solo.queue, lambda job: job.id == "short" or unblock.wait(), concurrency=8)
    assert worker.wait_for("acked")["id"] == "short"
    unblock.set()


async def _async_generator():
    yield


def _completed(future, error=None):
    future.set_exception(error) if error else future.set_result(None)
    return future


UNFINISHED_RESULTS = {
    "generator": lambda unblock: (step for step in "ab"),
    "async generator": lambda unblock: _async_generator(),
    "coroutine": lambda unblock: asyncio.sleep(0),
    "map": lambda unblock: map(print, "ab"),
    "future": lambda unblock: concurrent.futures.Future(),
    "list of futures": lambda unblock: [concurrent.futures.Future()],
    "futures in a dict": lambda unblock: {concurrent.futures.Future(): "a"},
    "nested future": lambda unblock: {"a": [concurrent.futures.Future()]},
    "unstarted thread": lambda unblock: threading.Thread(target=id),
    "failed future": lambda unblock: _completed(concurrent.futures.Future(), OSError()),
    "pool's result": lambda unblock: ThreadPool(1).apply_async(unblock.wait),
    "thread": lambda unblock: (thread := threading.Thread(target=unblock.wait), thread.start())[0],
}


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("result", UNFINISHED_RESULTS.values(), ids=UNFINISHED_RESULTS)
def test_returning_unfinished_work_fails_the_job(solo, as_handler, unblock, result):
    solo.queue.config(max_attempts=1)
    solo.fill("a")
    Worker(solo.queue, as_handler(lambda job: result(unblock)), until_empty=True).run()
    reason = failures(solo)["a"][1]
    assert "its work is not done" in reason or reason.startswith("exception OSError")


def test_returning_finished_work_acks_the_job(solo, as_handler):
    process = subprocess.Popen(["true"])
    process.wait()
    results = [_completed(concurrent.futures.Future()), iter("ab"), process, [1, {}], False]
    solo.fill(range(len(results)))
    Worker(solo.queue, as_handler(lambda job: results[int(job.id)]), max_jobs=len(results)).run()
    assert solo.counts() == {}


def test_a_generator_function_is_refused(solo):
    class Lazy:
        def __call__(self, job):
            yield

    for handler in (_async_generator, Lazy(), functools.partial(Lazy())):
        with pytest.raises(InvalidInput, match="must not be a generator"):
            Worker(solo.queue, handler)


def test_an_object_with_an_async_call_runs_as_a_coroutine(solo):
    class Handler:
        async def __call__(self, job):
            self.id = job.id

    solo.fill("a")
    Worker(solo.queue, handler := Handler(), until_empty=True).run()
    assert (handler.id, solo.counts()) == ("a", {})


def test_a_stop_from_on_event_takes_effect_before_the_next_job_at_concurrency_1(solo):
    solo.fill(range(50))
    ran = []
    worker = Worker(solo.queue, ran.append, on_event=lambda e: "seconds" in e and worker.stop())
    worker.run()
    assert (len(ran), solo.counts()) == (1, {"pending": 49})


def test_a_job_can_be_made_from_a_claim(solo):
    job = qctl.Job(*solo.claimed("a"))
    assert (job.id, job.attempt, job.json(), job.cancelled) == ("a", 1, {"n": "a"}, False)


def test_a_snooze_uses_no_attempt(rig, as_handler):
    def handle(job):
        raise qctl.Snooze(timedelta(hours=1))

    rig.queue.config(max_attempts=1)
    rig.fill("a")
    events = []
    Worker(rig.queue, as_handler(handle), max_jobs=1, on_event=events.append).run()
    (message,) = rig.queue.messages()
    assert (message.state, message.attempt) == ("delayed", 1)
    assert round((message.due_at - rig.queue.now()) / timedelta(hours=1), 1) == 1
    assert [event["delay"] for event in events if event["event"] == "snoozed"] == [3600]


@pytest.mark.parametrize("on_event", [None, id])
def test_a_traceback_reaches_the_logger(solo, as_handler, caplog, on_event):
    solo.fill("a")
    Worker(solo.queue, as_handler(lambda job: 1 / 0), max_jobs=1, on_event=on_event).run()
    (record,) = (record for record in caplog.records if record.exc_info)
    assert (record.name, record.levelno) == ("qctl.worker", logging.ERROR)
    assert record.exc_info[0] is ZeroDivisionError and "'a'" in record.getMessage()


def test_a_running_handler_has_its_lease_renewed_and_learns_when_its_claim_is_lost(solo, running):
    solo.fill("a")

    def handle(job):
        wait_until(lambda: job.cancelled, "the cancellation")

    worker = running(solo.queue, handle, heartbeat=0.02)
    worker.wait_for("started")
    leases = solo.snapshot()["leases"]
    wait_until(lambda: solo.snapshot()["leases"] != leases, "a renewal")
    solo.queue.quarantine(id="a")
    worker.wait_for("lost")
    assert solo.counts() == {"quarantined": 1}


def test_a_handler_that_ignores_its_timeout_is_abandoned_and_its_slot_is_reused(
    solo, running, unblock
):
    solo.queue.config(max_attempts=2)
    solo.expired(["hangs", "next"])  # after the reclaim, each is an isolated last attempt
    solo.queue.reclaim()
    worker = running(solo.queue, lambda job: job.id == "next" or unblock.wait(), job_timeout=0.5)
    assert worker.wait_for("acked")["id"] == "next"
    assert worker.wait_for("abandoned")["id"] == "hangs"
    assert failures(solo) == {"hangs": (2, "timeout: it would not stop")}


def test_too_many_abandoned_threads_stop_the_worker_with_an_error_that_says_why(solo, unblock):
    solo.queue.config(max_attempts=1)
    solo.fill(range(100))
    with pytest.raises(qctl.Wedged, match="jobs would not stop"):
        Worker(
            solo.queue, lambda job: unblock.wait(), concurrency=4, job_timeout=0.05, grace=0
        ).run()
    assert 8 <= solo.counts()["failed"] <= 12 and "claimed" not in solo.counts()


def test_a_task_is_cancelled_at_its_timeout(solo):
    cleaned_up = []

    async def handle(job):
        try:
            await asyncio.Event().wait()
        finally:
            cleaned_up.append(job.cancelled)

    solo.queue.config(max_attempts=1)
    solo.fill("a")
    Worker(solo.queue, handle, job_timeout=0.2, until_empty=True).run()
    assert (cleaned_up, failures(solo)) == ([True], {"a": (1, "timeout")})


def test_a_task_that_something_else_cancels_is_retried(solo):
    async def handle(job):
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    solo.fill("a")
    Worker(solo.queue, handle, max_jobs=1).run()
    assert [(m.state, m.attempt) for m in solo.queue.messages()] == [("delayed", 2)]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_coroutine_that_returns_a_running_subprocess_fails(solo):
    async def handle(job):
        process = await asyncio.create_subprocess_exec("sleep", "100")
        asyncio.get_running_loop().call_soon(process.kill)
        return process

    solo.fill("a")
    Worker(solo.queue, handle, max_jobs=1).run()
    assert solo.counts() == {"delayed": 1}


def test_a_blocked_event_loop_stops_neither_renewals_nor_settlements(solo, running, unblock):
    async def handle(job):
        if job.id != "quick":
            unblock.wait()

    solo.fill(["quick", "blocks"])
    worker = running(solo.queue, handle, concurrency=2, heartbeat=0.02)
    assert worker.wait_for("acked")["id"] == "quick"
    leases = solo.snapshot()["leases"]
    wait_until(lambda: solo.snapshot()["leases"] != leases, "a renewal")
    assert worker.stop() is None
    assert [(m.state, m.attempt) for m in solo.queue.messages()] == [("pending", 1)]


REQUEST = contextvars.ContextVar("request")


def test_run_async_uses_the_callers_loop_and_lets_jobs_finish_when_it_is_cancelled(rig):
    async def main():
        began, may_end = asyncio.Event(), asyncio.Event()
        REQUEST.set("inherited")
        async with qctl.aio.connect(rig.url, namespace=rig.namespace) as client:
            queue = client.queue("jobs")

            async def handle(job):
                began.set()
                await may_end.wait()
                await queue.publish("x", id=REQUEST.get())

            working = asyncio.create_task(Worker(queue, handle).run_async())
            await queue.publish("x")
            await began.wait()
            working.cancel()
            await queue.inspect()
            assert not working.done()
            may_end.set()
            with pytest.raises(asyncio.CancelledError):
                await working

    asyncio.run(main())
    assert rig.ids(None) == ["inherited"]


def run_worker_program(rig, body, *prefix):
    """Run a worker in the main thread of a new process. `body` has to define `handle`."""
    source = f"import multiprocessing, os, signal, subprocess, sys, time, qctl\n{body}\n"
    source += "qctl.Worker(qctl.connect().queue('jobs'), handle, until_empty=True).run()"
    rig.queue.config(max_attempts=1)
    run([*prefix, sys.executable, "-c", source], rig.env)


@pytest.mark.parametrize("prefix", ["", "async "])
@pytest.mark.parametrize("own_handler", ["", "signal.signal(signal.SIGTERM, print)"])
def test_a_handler_can_terminate_a_multiprocessing_pool(solo, own_handler, prefix):
    solo.fill(range(20))
    body = f"""
{own_handler}
{prefix}def handle(job):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.apply_async(time.sleep, [600])
        assert pool.apply(abs, [-1]) == 1
"""
    run_worker_program(solo, body, "timeout", "-sKILL", "60")
    assert solo.counts() == {}


@pytest.mark.parametrize("child_exit", ["sys.exit(0)", "return", "1 / 0"])
def test_a_forked_child_settles_nothing(solo, child_exit):
    solo.fill("a")
    body = f"""
def handle(job):
    if not (child := os.fork()):
        {child_exit}
    assert os.waitpid(child, 0)[1] == {256 if "/" in child_exit else 0}
    raise qctl.PermanentFailure("from the parent")
"""
    run_worker_program(solo, body, "timeout", "-sKILL", "20")
    assert failures(solo) == {"a": (1, "permanent failure: from the parent")}


def test_a_handler_sees_its_child_fail_even_if_the_worker_started_with_sigchld_ignored(solo):
    solo.fill("a")
    body = "def handle(job): subprocess.run(['false'], check=True)"
    run_worker_program(solo, body, "env", "--ignore-signal=CHLD")
    assert "CalledProcessError" in failures(solo)["a"][1]


def test_each_job_gets_a_fresh_copy_of_the_context_in_which_run_was_called(solo, as_handler):
    def handle(job):
        seen.append(REQUEST.get())
        REQUEST.set(job.id)

    def main():
        REQUEST.set("of run")
        Worker(solo.queue, as_handler(handle), until_empty=True).run()

    seen = []
    solo.fill("abc")
    contextvars.Context().run(main)
    assert seen == ["of run"] * 3


@pytest.mark.parametrize(
    ("errors", "outcome"),
    [
        ([PermanentFailure("no user")], "failed"),
        ([OSError(), ExceptionGroup("", [PermanentFailure("no user")])], "failed"),
        ([qctl.Snooze(60), qctl.Snooze(90)], "snoozed"),
        ([qctl.Snooze(60), OSError()], "retrying"),
    ],
)
def test_the_exceptions_inside_an_exception_group_decide_the_outcome(
    solo, as_handler, errors, outcome
):
    def handle(job):
        raise ExceptionGroup("several", errors)

    solo.fill("a")
    Worker(solo.queue, as_handler(handle), max_jobs=1, on_event=(events := []).append).run()
    assert events[-2]["event"] == outcome
    assert (failures(solo)["a"][1] == "permanent failure: no user") == (outcome == "failed")
