from concurrent.futures import ThreadPoolExecutor

from qctl.testing.sandbox import wait_until
from tests.support import servers
from tests.support.processes import qctl
from tests.support.rig import Rig


def test_a_publish_waits_for_a_slot_migration_to_end(box):
    cluster = servers.Cluster(box)
    with Rig(cluster.url) as rig, ThreadPoolExecutor() as pool:
        (claim,) = rig.claimed("a")
        rig.fill("b")
        with cluster.migrating(rig.keys["pending"]):
            assert "did not run" in rig.run("publish", "x", "--timeout", "300ms", code=6).err
            waiting = pool.submit(rig.connect(timeout=60).publish, "x", id="c")
        assert waiting.result().status == "enqueued"
        assert rig.queue.ack(claim) == ["acked"]
        rig.relocate()
        assert rig.ids() == ["b", "c"]


def assert_survives_failovers(rig, fail_over):
    """Run a worker and a publisher with `replicas=1` through a crash and a planned failover."""
    queue = rig.connect(replicas=1, timeout=30)
    worker = rig.work("echo $QCTL_ID", "--replicas", 1)
    held = rig.sibling(f"{{{rig.namespace}.queue.jobs}}held")  # in the same slot
    (claim,) = held.claimed("h", lease=600)
    for number, kill in enumerate((True, False), 1):
        queue.publish("x", id=f"before-{number}")
        worker.wait_for("acked", 2 * number - 1)
        queue.publish("x", id=f"delayed-{number}", delay=3600)
        fail_over(kill)
        assert queue.publish("x", id=f"before-{number}").status == "existing"
        queue.publish("x", id=f"after-{number}")
        worker.wait_for("acked", 2 * number)
    assert worker.out.split() == ["before-1", "after-1", "before-2", "after-2"]
    assert rig.ids(None) == ["delayed-1", "delayed-2"]
    assert held.queue.ack(claim) == ["acked"]


def test_clients_survive_cluster_failovers(box):
    cluster = servers.Cluster(box, with_replicas=True)
    with Rig(cluster.url) as rig:
        key = rig.keys["pending"]
        assert_survives_failovers(rig, lambda kill: cluster.fail_over(cluster.owner(key), kill))


def test_clients_survive_sentinel_failovers(box):
    sentinels = servers.Sentinels(box)
    with Rig(sentinels.url, seed_port=sentinels.primary.port) as rig:
        assert_survives_failovers(rig, sentinels.fail_over)
        sentinels.sentinels[0].kill()
        assert rig.qctl("inspect", "--json").records[0]["delayed"] == 2
        unknown = sentinels.url.replace(servers.MASTER, "typo")
        assert "sentinel" in qctl("inspect", "-u", unknown, "--timeout", "200ms", code=6).err
        assert "is a sentinel" in qctl("inspect", "-u", sentinels.sentinels[1].url, code=1).err


def test_a_queue_works_while_another_node_is_down(box):
    url = box.cluster("--cluster-require-full-coverage", "no")
    with Rig(url) as rig:
        rig.redis.script_flush()
        next(server for server in box.servers if server.port != rig.port).kill()
        rig.run("publish", "x")
        wait_until(lambda: rig.consume(), "the message")
