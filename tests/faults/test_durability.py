"""The flags --replicas and --fsync."""

import contextlib
import signal

import pytest

from qctl import NotDurable
from tests.support import servers
from tests.support.rig import Rig


@pytest.fixture(params=["standalone", "cluster"])
def replicated(request, box):
    """A rig and the replica of its primary, once on standalone Redis and once on a cluster."""
    if request.param == "standalone":
        primary, replica = servers.replicated(box)
        with Rig(primary.url) as rig:
            yield rig, replica
    else:
        cluster = servers.Cluster(box, with_replicas=True)
        with Rig(cluster.url) as rig:
            yield rig, cluster.replica_of[cluster.owner(rig.keys["pending"])]


@contextlib.contextmanager
def frozen(server):
    """Suspend the server's process for the `with` block."""
    server.process.send_signal(signal.SIGSTOP)
    yield
    server.process.send_signal(signal.SIGCONT)


def test_a_write_and_its_repeats_exit_7_until_the_replica_has_the_write(replicated):
    rig, replica = replicated
    acked, rejected, released = rig.claimed("abc")
    commands = {
        ("publish", "x", "--id", "new"): "existing",
        ("ack", acked.receipt): "already",
        ("reject", rejected.receipt): "already",
        ("release", released.receipt): "already",
    }
    durable = {"QCTL_REPLICAS": "1"}
    with frozen(replica):
        for command in [*commands, *commands]:
            error = rig.run(*command, "--timeout", "300ms", env=durable, code=7).err
            assert "only 0 of 1 replicas" in error
        with pytest.raises(NotDurable):
            rig.connect(replicas=1, timeout=0.3).publish("x", id="new")
    for command, status in commands.items():
        assert rig.run(*command, "--replicas", 1).record["status"] == status
    with replica.client() as node, node.pipeline(transaction=False) as pipe:
        if "cluster" in rig.url:
            pipe.readonly()
        assert pipe.llen(rig.keys["pending"]).execute()[-1] == 2


def test_an_ack_with_replicas_succeeds_on_a_full_server(box):
    primary, _ = servers.replicated(box)
    with Rig(primary.url) as rig:
        (claim,) = rig.claimed("a")
        servers.fill_memory(rig.redis)
        assert rig.connect(replicas=1).ack(claim) == ["acked"]


def test_fsync_waits_for_the_disk_or_is_refused_before_writing(box):
    server = box.server("--appendonly", "yes", "--appendfsync", "everysec")
    with Rig(server.url) as rig:
        if servers.version(server) < (7, 2):
            assert "Redis 7.2" in rig.run("publish", "x", "--fsync", code=1).err
            assert rig.counts() == {}
            return
        assert rig.run("publish", "x", "--id", "a", "--fsync").record["status"] == "enqueued"
        rig.redis.config_set("appendfsync", "no")
        for _ in range(2):
            flags = ("--id", "b", "--timeout", "300ms")
            assert "disk" in rig.run("publish", "x", *flags, env={"QCTL_FSYNC": "1"}, code=7).err


def test_fsync_without_an_append_only_file_is_refused_before_writing(rig):
    assert "Nothing was written" in rig.run("publish", "x", "--fsync", code=1).err
    assert rig.counts() == {}
