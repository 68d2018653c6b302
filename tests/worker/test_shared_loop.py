"""A fault in one coroutine handler does not harm the other jobs on the same event loop."""

import asyncio
import contextlib
import sys
import threading

import pytest

from qctl import PermanentFailure, Wedged, Worker
from qctl.testing.sandbox import wait_until


@pytest.fixture(params=["its own loop", "the caller's loop"])
def work(request, solo):
    """A function that runs a worker until the queue is empty, and returns totals and events."""

    def run(handler, **options):
        solo.queue.config(max_attempts=1)
        events = []
        options |= {"concurrency": 4, "until_empty": True, "on_event": events.append}
        worker = Worker(solo.queue, handler, **options)
        is_own = request.param == "its own loop"
        return worker.run() if is_own else asyncio.run(worker.run_async()), events

    return run


async def under_gather(coroutine):
    await asyncio.gather(coroutine)


async def under_a_task_group(coroutine):
    async with asyncio.TaskGroup() as group:
        group.create_task(coroutine)


async def directly(coroutine):
    await coroutine


EACH_WAY_TO_AWAIT = pytest.mark.parametrize("run", [directly, under_gather, under_a_task_group])


def failures(rig):
    return {message.id: message.reason for message in rig.queue.messages("failed")}


async def ignoring_errors(coroutine):
    await asyncio.gather(coroutine, return_exceptions=True)


@pytest.mark.parametrize("run", [directly, under_gather, under_a_task_group, ignoring_errors])
def test_sys_exit_in_a_task_fails_only_its_own_job(solo, work, run):
    has_exited = asyncio.Event()

    async def call_exit():
        has_exited.set()
        sys.exit(0)

    async def handle(job):
        await (run(call_exit()) if job.id == "exits" else has_exited.wait())

    solo.fill(["before", "exits", *"abcde"])
    totals, _ = work(handle)
    assert (totals.acked, list(failures(solo))) == (6, ["exits"])
    assert "SystemExit" in failures(solo)["exits"] or "sys.exit(0)" in failures(solo)["exits"]


def test_sys_exit_in_a_callback_ends_the_worker_with_an_error(solo):
    async def handle(job):
        asyncio.get_running_loop().call_soon(sys.exit, 0)
        await asyncio.Event().wait()

    solo.fill("a")
    with pytest.raises(Wedged, match=r"sys\.exit"):
        Worker(solo.queue, handle).run()
    assert [(m.state, m.attempt) for m in solo.queue.messages()] == [("pending", 1)]


def test_a_permanent_failure_in_a_task_group_is_not_retried(solo):
    async def give_up():
        raise PermanentFailure("no such user")

    async def handle(job):
        await under_a_task_group(give_up())

    solo.fill("a")
    Worker(solo.queue, handle, max_jobs=1).run()
    assert failures(solo) == {"a": "permanent failure: no such user"}


@EACH_WAY_TO_AWAIT
def test_only_the_job_that_blocks_the_loop_times_out_and_the_log_names_it(solo, work, run):
    has_blocked = asyncio.Event()

    async def block(job):
        wait_until(lambda: job._cancellation, "its timeout")
        until = solo.now() + 500
        wait_until(lambda: solo.now() > until, "the timeouts of the others")
        has_blocked.set()
        await asyncio.Event().wait()

    async def handle(job):
        await (run(block(job)) if job.id == "blocks" else has_blocked.wait())
        for _ in range(10):
            await asyncio.sleep(0)

    solo.fill(["before", "blocks", "after"])
    totals, events = work(handle, job_timeout=1)
    assert (totals.acked, failures(solo)) == (2, {"blocks": "timeout"})
    assert [event["id"] for event in events if event["event"] == "stalling"] == ["blocks"]


def test_a_loop_that_stays_blocked_ends_the_worker_and_only_the_blocker_loses_an_attempt(solo):
    may_end = threading.Event()

    async def handle(job):
        if job.id == "blocks":
            may_end.wait()
        else:
            await asyncio.Event().wait()

    solo.fill(["beside", "blocks"])
    try:
        with pytest.raises(Wedged, match="event loop has been blocked"):
            Worker(solo.queue, handle, concurrency=2, job_timeout=0.5, grace=0).run()
    finally:
        may_end.set()
    assert {m.id: m.attempt for m in solo.queue.messages()} == {"beside": 1, "blocks": 2}


def test_the_callers_task_factory_still_creates_every_task_and_is_restored(solo):
    def factory(loop, coroutine, **options):
        made.append(coroutine)
        return asyncio.Task(coroutine, loop=loop, **options)

    async def handle(job):
        await asyncio.gather(asyncio.sleep(0), asyncio.sleep(0))

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_task_factory(factory)
        await Worker(solo.queue, handle, until_empty=True).run_async()
        return len(made), loop.get_task_factory()

    made = []
    solo.fill("a")
    assert asyncio.run(main()) == (3, factory)


def test_workers_that_overlap_on_one_loop_leave_no_factory_behind(solo):
    async def main():
        has_begun, may_end = ({id: asyncio.Event() for id in "ab"} for _ in range(2))

        async def handle(job):
            has_begun[job.id].set()
            await may_end[job.id].wait()

        runs = {}
        for id in "ab":
            solo.fill(id)
            runs[id] = asyncio.create_task(Worker(solo.queue, handle, max_jobs=1).run_async())
            await has_begun[id].wait()
        for id in "ab":
            may_end[id].set()
            await runs[id]
        return asyncio.get_running_loop().get_task_factory()

    assert asyncio.run(main()) is None


@pytest.mark.parametrize("swallowed", [(), (asyncio.CancelledError,)], ids=["raises", "returns"])
def test_a_job_whose_loop_closes_is_not_acked_and_costs_no_attempt(solo, swallowed):
    async def main():
        began = asyncio.Event()

        async def handle(job):
            began.set()
            with contextlib.suppress(*swallowed):
                await asyncio.Event().wait()

        main.task = asyncio.create_task(Worker(solo.queue, handle).run_async())
        await began.wait()

    solo.fill("a")
    asyncio.run(main())
    assert [(m.state, m.attempt) for m in solo.queue.messages()] == [("pending", 1)]


@pytest.mark.parametrize("task_ends", [True, False])
def test_the_next_job_of_an_ordering_key_waits_for_tasks_left_by_a_failed_gather(solo, task_ends):
    async def write(job):
        if (job.id, job.attempt) == ("a", 1):
            await (asyncio.sleep(0.3) if task_ends else asyncio.Event().wait())
        written.append(f"{job.id}{job.attempt}")

    async def check(job):
        assert (job.id, job.attempt) != ("a", 1)

    async def handle(job):
        await asyncio.gather(write(job), check(job))

    written = []
    solo.queue.config(backoff=(0, 0))
    solo.fill("ab", key="k")
    totals = Worker(solo.queue, handle, grace=0, until_empty=True).run()
    assert (written, totals.blocked_keys) == ((["a1", "a2", "b1"], 0) if task_ends else ([], 1))
