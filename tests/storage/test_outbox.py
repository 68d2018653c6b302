from qctl.storage import outbox
from qctl.testing.sandbox import wait_until
from tests.support import servers
from tests.support.rig import Rig


def test_a_target_queue_that_hangs_does_not_delay_delivery_to_other_queues(box):
    cluster = servers.Cluster(box)
    with Rig(cluster.url) as rig:
        siblings = [rig.sibling(f"to-{n}") for n in range(12)]
        down = next(each for each in siblings if each.port != rig.port)
        up = next(each for each in siblings if each.port == rig.port and each.name > down.name)
        server = cluster.owner(down.keys["pending"])
        handler = """if 1:
            import qctl
            queue = qctl.connect(timeout=600).queue("jobs")
            qctl.Worker(queue, lambda job: job.then(job.payload.decode(), "x")).run()"""
        server.command("CLIENT", "PAUSE", 600_000, "WRITE")
        try:
            rig.queue.publish_many([("a", down.name), ("b", up.name)])
            with rig.python(handler):
                wait_until(lambda: up.ids() == ["b"], "the first delivery")
                rig.queue.publish(up.name, id="c")
                wait_until(lambda: up.ids() == ["b", "c"], "the second delivery")
                server.command("CLIENT", "UNPAUSE")
                wait_until(lambda: not rig.queue.inspect().moving, "the late delivery")
        finally:
            server.command("CLIENT", "UNPAUSE")
        assert down.ids() == ["a"]


def test_a_delivery_does_not_read_the_transfers_for_other_queues(solo, monkeypatch):
    async def no_delivery(*arguments):
        return 0, 0, 0

    with monkeypatch.context() as patch:
        patch.setattr(outbox, "_forward_group", no_delivery)
        for claim in solo.claimed(range(100)):
            solo.queue.ack(claim, then="down", payload="x")
    (claim,), before = solo.claimed("a"), solo.redis.info("stats")["total_net_output_bytes"]
    solo.queue.ack(claim, then="up", payload="x")
    assert solo.redis.info("stats")["total_net_output_bytes"] - before < 4000
    assert solo.sibling("up").ids() == ["a"]
