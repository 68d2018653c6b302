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
def kind(request):
    """Makes a function a handler of this kind."""

    def as_coroutine(handle):
        async def handler(job):
            await asyncio.sleep(0)
            return handle(job)

        return handler

    return as_coroutine if request.param == "coroutine" else lambda handle: handle


@pytest.fixture
def hang():
    event = threading.Event()
    yield event
    event.set()


def failures(rig):
    return {message.id: (message.attempt, message.reason) for message in rig.queue.messages()}


def test_returning_acks_and_raising_retries_or_fails(rig, kind):
    rig.queue.config(max_attempts=2, backoff=(0, 0))
    rig.fill(["fine", "bad", "buggy", "exits"])

    def handle(job):
        if job.json() == {"n": "bad"}:
            raise PermanentFailure("no such user")
        return sys.exit(0) if job.id == "exits" else 1 / (job.id == "fine")

    Worker(rig.queue, kind(handle), concurrency=2, until_empty=True).run()
    found = {id: (attempt, reason[:38]) for id, (attempt, reason) in failures(rig).items()}
    assert found == {
        "bad": (1, "permanent failure: no such user"),
        "buggy": (2, "exception ZeroDivisionError: Traceback"),
        "exits": (2, "exception SystemExit: Traceback (most "),
    }


@pytest.mark.parametrize("concurrency", [1, 7, 200])
def test_every_message_runs_once_and_no_more_are_claimed_than_there_are_slots(
    solo, kind, concurrency
):
    solo.fill(range(3000))
    seen, claimed = [], []

    def handle(job):
        seen.append(int(job.id))
        if len(seen) % 20 == 0:
            claimed.append(solo.redis.zcard(solo.keys["leases"]))

    Worker(solo.queue, kind(handle), concurrency=concurrency, until_empty=True).run()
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


def test_a_short_job_is_settled_while_the_rest_of_its_batch_runs(solo, running, hang):
    solo.fill(["short", *"abcdefg"])
    worker = running(solo.queue, lambda job: job.id == "short" or hang.wait(), concurrency=8)
    assert worker.wait_for("acked")["id"] == "short"
    hang.set()


async def _asynchronously_generated():
    yield


def _settled(future, error=None):
    future.set_exception(error) if error else future.set_result(None)
    return future


UNFINISHED = {
    "generator": lambda hang: (step for step in "ab"),
    "async generator": lambda hang: _asynchronously_generated(),
    "coroutine": lambda hang: asyncio.sleep(0),
    "map": lambda hang: map(print, "ab"),
    "future": lambda hang: concurrent.futures.Future(),
    "list of futures": lambda hang: [concurrent.futures.Future()],
    "futures in a dict": lambda hang: {concurrent.futures.Future(): "a"},
    "nested future": lambda hang: {"a": [concurrent.futures.Future()]},
    "unstarted thread": lambda hang: threading.Thread(target=id),
    "failed future": lambda hang: _settled(concurrent.futures.Future(), OSError()),
    "pool's result": lambda hang: ThreadPool(1).apply_async(hang.wait),
    "thread": lambda hang: (thread := threading.Thread(target=hang.wait), thread.start())[0],
}


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("result", UNFINISHED.values(), ids=UNFINISHED)
def test_a_result_that_stands_for_work_not_done_is_a_failure(solo, kind, hang, result):
    solo.queue.config(max_attempts=1)
    solo.fill("a")
    Worker(solo.queue, kind(lambda job: result(hang)), until_empty=True).run()
    reason = failures(solo)["a"][1]
    assert "its work is not done" in reason or reason.startswith("exception OSError")


def test_a_result_that_is_finished_is_acked(solo, kind):
    process = subprocess.Popen(["true"])
    process.wait()
    results = [_settled(concurrent.futures.Future()), iter("ab"), process, [1, {}], False]
    solo.fill(range(len(results)))
    Worker(solo.queue, kind(lambda job: results[int(job.id)]), max_jobs=len(results)).run()
    assert solo.counts() == {}


def test_a_generator_function_is_refused(solo):
    class Lazy:
        def __call__(self, job):
            yield

    for handler in (_asynchronously_generated, Lazy(), functools.partial(Lazy()), "ls", []):
        with pytest.raises(InvalidInput, match="no generator"):
            Worker(solo.queue, handler)


def test_an_object_with_an_async_call_runs_as_a_coroutine(solo):
    class Handler:
        async def __call__(self, job):
            self.id = job.id

    solo.fill("a")
    Worker(solo.queue, handler := Handler(), until_empty=True).run()
    assert (handler.id, solo.counts()) == ("a", {})


def test_a_listener_that_stops_a_worker_of_one_slot_does_so_before_the_next_job(solo):
    solo.fill(range(50))
    ran = []
    worker = Worker(solo.queue, ran.append, on_event=lambda e: "seconds" in e and worker.stop())
    worker.run()
    assert (len(ran), solo.counts()) == (1, {"pending": 49})


def test_a_job_can_be_made_from_a_claim(solo):
    job = qctl.Job(*solo.claimed("a"))
    assert (job.id, job.attempt, job.json(), job.cancelled) == ("a", 1, {"n": "a"}, False)


def test_a_snooze_spends_no_attempt(rig, kind):
    def handle(job):
        raise qctl.Snooze(timedelta(hours=1))

    rig.queue.config(max_attempts=1)
    rig.fill("a")
    events = []
    Worker(rig.queue, kind(handle), max_jobs=1, on_event=events.append).run()
    (message,) = rig.queue.messages()
    assert (message.state, message.attempt) == ("delayed", 1)
    assert round((message.due_at - rig.queue.now()) / timedelta(hours=1), 1) == 1
    assert [event["delay"] for event in events if event["event"] == "snoozed"] == [3600]


@pytest.mark.parametrize("on_event", [None, id])
def test_a_traceback_reaches_the_logger(solo, kind, caplog, on_event):
    solo.fill("a")
    Worker(solo.queue, kind(lambda job: 1 / 0), max_jobs=1, on_event=on_event).run()
    (record,) = (record for record in caplog.records if record.exc_info)
    assert (record.name, record.levelno) == ("qctl.worker", logging.ERROR)
    assert record.exc_info[0] is ZeroDivisionError and "'a'" in record.getMessage()


def test_a_handler_is_renewed_and_learns_that_its_claim_is_lost(solo, running):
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


def test_a_handler_that_ignores_its_timeout_loses_its_slot_and_is_settled(solo, running, hang):
    solo.queue.config(max_attempts=2)
    solo.expired(["hangs", "next"])  # so both are isolated last attempts
    solo.queue.reclaim()
    worker = running(solo.queue, lambda job: job.id == "next" or hang.wait(), job_timeout=0.5)
    assert worker.wait_for("acked")["id"] == "next"
    assert worker.wait_for("abandoned")["id"] == "hangs"
    assert failures(solo) == {"hangs": (2, "timeout: it would not stop")}


def test_too_many_abandoned_threads_end_the_worker_with_the_cause(solo, hang):
    solo.queue.config(max_attempts=1)
    solo.fill(range(100))
    with pytest.raises(qctl.Wedged, match="jobs would not stop"):
        Worker(solo.queue, lambda job: hang.wait(), concurrency=4, job_timeout=0.05, grace=0).run()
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
def test_a_subprocess_that_a_task_returns_while_it_runs_is_a_failure(solo):
    async def handle(job):
        process = await asyncio.create_subprocess_exec("sleep", "100")
        asyncio.get_running_loop().call_soon(process.kill)
        return process

    solo.fill("a")
    Worker(solo.queue, handle, max_jobs=1).run()
    assert solo.counts() == {"delayed": 1}


def test_a_blocked_loop_stops_neither_renewing_nor_settling(solo, running, hang):
    async def handle(job):
        job.id == "quick" or hang.wait()

    solo.fill(["quick", "blocks"])
    worker = running(solo.queue, handle, concurrency=2, heartbeat=0.02)
    assert worker.wait_for("acked")["id"] == "quick"
    leases = solo.snapshot()["leases"]
    wait_until(lambda: solo.snapshot()["leases"] != leases, "a renewal")
    assert worker.stop() is None
    assert [(m.state, m.attempt) for m in solo.queue.messages()] == [("pending", 1)]


REQUEST = contextvars.ContextVar("request")


def test_it_runs_in_the_callers_loop_and_a_cancellation_lets_jobs_finish(rig):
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


def program(rig, body, *prefix):
    """Runs `body`, which defines `handle`, as a worker in a main thread."""
    source = f"import multiprocessing, os, signal, subprocess, sys, time, qctl\n{body}\n"
    source += "qctl.Worker(qctl.connect().queue('jobs'), handle, until_empty=True).run()"
    rig.queue.config(max_attempts=1)
    run([*prefix, sys.executable, "-c", source], rig.env)


@pytest.mark.parametrize("prefix", ["", "async "])
@pytest.mark.parametrize("own_handler", ["", "signal.signal(signal.SIGTERM, print)"])
def test_a_handler_can_end_a_pool_of_processes(solo, own_handler, prefix):
    solo.fill(range(20))
    body = f"""
{own_handler}
{prefix}def handle(job):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.apply_async(time.sleep, [600])
        assert pool.apply(abs, [-1]) == 1
"""
    program(solo, body, "timeout", "-sKILL", "60")
    assert solo.counts() == {}


@pytest.mark.parametrize("leaving", ["sys.exit(0)", "return", "1 / 0"])
def test_a_forked_child_settles_nothing(solo, leaving):
    solo.fill("a")
    body = f"""
def handle(job):
    if not (child := os.fork()):
        {leaving}
    assert os.waitpid(child, 0)[1] == {256 if "/" in leaving else 0}
    raise qctl.PermanentFailure("the parent's word")
"""
    program(solo, body, "timeout", "-sKILL", "20")
    assert failures(solo) == {"a": (1, "permanent failure: the parent's word")}


def test_a_handler_sees_its_childs_failure_where_sigchld_was_ignored(solo):
    solo.fill("a")
    body = "def handle(job): subprocess.run(['false'], check=True)"
    program(solo, body, "env", "--ignore-signal=CHLD")
    assert "CalledProcessError" in failures(solo)["a"][1]


def test_each_job_gets_a_fresh_copy_of_the_context_of_run(solo, kind):
    def handle(job):
        seen.append(REQUEST.get())
        REQUEST.set(job.id)

    def main():
        REQUEST.set("of run")
        Worker(solo.queue, kind(handle), until_empty=True).run()

    seen = []
    solo.fill("abc")
    contextvars.Context().run(main)
    assert seen == ["of run"] * 3


@pytest.mark.parametrize(
    ("errors", "end"),
    [
        ([PermanentFailure("no user")], "failed"),
        ([OSError(), ExceptionGroup("", [PermanentFailure("no user")])], "failed"),
        ([qctl.Snooze(60), qctl.Snooze(90)], "snoozed"),
        ([qctl.Snooze(60), OSError()], "retrying"),
    ],
)
def test_the_exceptions_in_a_group_count(solo, kind, errors, end):
    def handle(job):
        raise ExceptionGroup("several", errors)

    solo.fill("a")
    Worker(solo.queue, kind(handle), max_jobs=1, on_event=(events := []).append).run()
    assert events[-2]["event"] == end
    assert (failures(solo)["a"][1] == "permanent failure: no user") == (end == "failed")
