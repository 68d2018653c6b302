import asyncio
import sys

import pytest

import qctl
from qctl.testing.sandbox import wait_until
from tests.support import servers
from tests.support.processes import run
from tests.support.rig import Rig


def run_scenario(rig, scenario, url=None, **options):
    """Run `scenario` in a new event loop, with the rig's queue opened through qctl.aio."""

    async def main():
        async with qctl.aio.connect(url or rig.url, namespace=rig.namespace, **options) as client:
            return await scenario(client.queue(rig.name))

    return asyncio.run(main())


async def wait_until_async(condition):
    await asyncio.to_thread(wait_until, condition, "the condition")


def test_a_publish_cancelled_after_sending_is_not_resent_and_its_reply_is_discarded(rig):
    proxy = rig.proxy()

    async def scenario(queue):
        await queue.publish("x", id="first")
        trap = proxy.hold_reply("publish")
        task = asyncio.create_task(queue.publish("x"))
        await wait_until_async(trap.caught.is_set)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        trap.released.set()
        return await queue.publish("x", id="first")

    assert run_scenario(rig, scenario, proxy.url).status == "existing"
    assert (rig.counts(), proxy.runs("publish")) == ({"pending": 2}, 3)


def test_cancelling_at_any_step_enqueues_at_most_once_and_never_mixes_up_replies(rig):
    async def scenario(queue):
        finished = 0
        for steps in range(300):
            task = asyncio.create_task(queue.publish({"n": steps}))
            for _ in range(steps % 60):
                await asyncio.sleep(0)
            was_cancelled = task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() == was_cancelled
            finished += not was_cancelled
            assert (await queue.inspect()).pending >= finished

    run_scenario(rig, scenario)
    numbers = [claim.json()["n"] for claim in rig.consume()]
    assert 0 < len(numbers) == len(set(numbers))


@pytest.mark.parametrize("trap", ["drop_reply", "hold_reply"])
def test_a_reply_that_is_lost_or_late_is_an_unknown_outcome(solo, trap):
    proxy = solo.proxy()
    solo.cleanup.callback(getattr(proxy, trap)("publish").released.set)
    with pytest.raises(qctl.OutcomeUnknown):
        run_scenario(solo, lambda queue: queue.publish("x"), proxy.url, timeout=0.5)
    assert (solo.counts(), proxy.runs("publish")) == ({"pending": 1}, 1)


@pytest.mark.parametrize("size", [100, 4_000_000, 6_000_000, 12_000_000])
def test_a_write_that_times_out_in_a_blocked_loop_is_never_reported_as_not_run(solo, size):
    async def scenario(queue):
        await queue.publish("x")
        task = asyncio.create_task(queue.publish("x" * size))
        await asyncio.sleep(0)
        began = solo.now()
        wait_until(lambda: solo.now() > began + 400, "the timeout to pass")
        return (await asyncio.gather(task, return_exceptions=True))[0]

    solo.is_broken = True  # the publish may still arrive while the queue is checked
    assert isinstance(
        run_scenario(solo, scenario, timeout=0.3), qctl.OutcomeUnknown | qctl.Published
    )


def test_a_waiting_claim_does_not_block_the_event_loop(own):
    async def scenario(queue):
        waiting = asyncio.create_task(queue.claim(lease=60, wait=60))
        await wait_until_async(lambda: own.redis.info("clients")["blocked_clients"])
        await queue.publish("x", id="a")
        return await waiting

    assert [claim.id for claim in run_scenario(own, scenario)] == ["a"]


def test_thousands_of_tasks_share_a_few_connections(own):
    async def scenario(queue):
        async def publish_twice():
            await queue.publish("x")
            await queue.publish("x")

        await asyncio.gather(*(publish_twice() for _ in range(1000)))

    run_scenario(own, scenario)
    assert own.counts() == {"pending": 2000}
    assert own.redis.info("stats")["total_connections_received"] < 100
    wait_until(lambda: own.redis.info("clients")["connected_clients"] <= 2, "them to close")


@pytest.mark.parametrize("loop_sees_it", [False, True])
def test_a_publish_reconnects_if_the_connection_died_while_idle(own, server, loop_sees_it):
    async def scenario(queue):
        await queue.publish("x")
        server.kill()
        if loop_sees_it:
            await asyncio.to_thread(server.start)
        else:
            server.start()
        await queue.publish("y")

    run_scenario(own, scenario)
    assert own.counts() == {"pending": 2}


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestWarning")
def test_a_client_can_be_reused_in_a_second_event_loop(solo):
    queue = qctl.aio.connect(solo.url, namespace=solo.namespace).queue("jobs")
    assert [asyncio.run(queue.publish("x")).status for _ in range(2)] == ["enqueued"] * 2


def test_the_client_follows_a_failover_and_waits_for_the_replica(box):
    sentinels = servers.Sentinels(box)
    with Rig(sentinels.url, seed_port=sentinels.primary.port) as rig:

        async def scenario(queue):
            await queue.publish("x", id="a")
            await asyncio.to_thread(sentinels.fail_over, kill=True)
            return await queue.publish("x", id="a")

        assert run_scenario(rig, scenario, replicas=1, timeout=30).status == "existing"


PROGRAM_WITH_OLD_HIREDIS = """
import asyncio, hiredis
hiredis.__version__ = "3.1.1"  # from release 8.2 on, redis-py then uses its own parsers
import qctl

async def main():
    async with qctl.aio.connect() as client:
        print((await client.queue("jobs").inspect()).pending, await client.queue("jobs").knows("b"))

asyncio.run(main())
print(qctl.connect().queue("jobs").inspect().pending)
"""


def test_nil_replies_are_read_when_hiredis_is_too_old_for_redis_py(solo):
    solo.fill("a")
    assert run([sys.executable, "-c", PROGRAM_WITH_OLD_HIREDIS], solo.env).out == "1 False\n1\n"
