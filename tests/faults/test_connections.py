"""Connecting to Redis: URL forms, TLS, passwords, ACLs, dead connections and forks."""

import asyncio
import os
import signal

import pytest
import trustme

import qctl as library
from qctl.testing.sandbox import HOST, free_port, wait_until
from tests.support import servers
from tests.support.docs import acl_rules
from tests.support.processes import qctl
from tests.support.rig import RARELY, Rig


def can_publish_claim_and_ack(url, **options):
    with library.connect(url, **options) as client:
        queue = client.queue("jobs")
        queue.publish("x")
        return queue.ack(*queue.claim(lease=60)) == ["acked"]


def test_a_url_may_have_a_unix_socket_a_database_or_the_valkey_scheme(box):
    server = box.server("--unixsocket", "r.sock")
    assert can_publish_claim_and_ack(f"unix://{server.folder}/r.sock?db=2")
    assert can_publish_claim_and_ack(f"valkey://{HOST}:{server.port}/3")
    assert set(servers.info(server, "keyspace")) == {"db2", "db3"}


def test_a_plain_url_of_any_cluster_node_reaches_every_queue(cluster):
    for port in servers.ports_of(cluster):
        with library.connect(f"redis://{HOST}:{port}", namespace=f"plain{port}") as client:
            names = [f"q{n}" for n in range(10)]
            assert {client.queue(name).publish("x").status for name in names} == {"enqueued"}
            assert client.queues() == names


def test_a_dead_node_in_the_url_is_skipped(cluster, box):
    dead = box.server()
    dead.kill()
    assert can_publish_claim_and_ack(
        cluster.replace("//", f"//{HOST}:{dead.port},"), namespace="dead"
    )


@pytest.fixture
def tls(tmp_path):
    """The server's TLS options, and the URL options for the CA and for the client certificate."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    options = ["--tls-ca-cert-file", f"{tmp_path}/ca.pem"]
    options += ["--tls-cert-file", f"{tmp_path}/own.pem", "--tls-key-file", f"{tmp_path}/own.pem"]
    return options, f"ssl_ca_certs={tmp_path}/ca.pem", f"ssl_certfile={tmp_path}/own.pem"


def test_tls_with_a_private_ca_and_a_client_certificate(box, tls):
    options, trust, identity = tls
    port = free_port()
    box.server("--tls-port", str(port), *options)
    url = f"rediss://{HOST}:{port}"
    assert can_publish_claim_and_ack(f"{url}?{trust}&{identity}")

    async def publish(url):
        async with library.aio.connect(url, timeout=1) as client:
            return await client.queue("jobs").publish("x")

    assert asyncio.run(publish(f"{url}?{trust}&{identity}")).status == "enqueued"
    with pytest.raises(library.Unavailable, match="certificate verify failed"):
        asyncio.run(publish(f"{url}?{identity}"))
    with pytest.raises(library.Unavailable, match="mismatch"):
        asyncio.run(publish(f"rediss://localhost:{port}?{trust}&{identity}"))

    def connection_error(url):
        return qctl("publish", "jobs", "x", "--timeout", "1s", "-u", url, code=6).err

    assert "certificate verify failed" in connection_error(f"{url}?{identity}")
    assert "mismatch" in connection_error(f"rediss://localhost:{port}?{trust}&{identity}")
    assert "did not run" in connection_error(url.replace("rediss", "redis"))
    assert connection_error(f"{url}?{trust}")


def test_a_password_from_the_url_a_variable_or_a_file(box, tmp_path):
    url = box.server("--requirepass", "p@ss/word").url
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfp@ss/word\r\n")
    publish = ("publish", "jobs", "x", "-u")
    qctl(*publish, url.replace("//", "//:p%40ss%2Fword@"))
    qctl(*publish, url, env={"QCTL_PASSWORD": "p@ss/word"})
    qctl(*publish, url, "--password-file", tmp_path / "password")
    for variables in ({}, {"QCTL_PASSWORD": "wrong"}):
        assert "refused the login" in qctl(*publish, url, env=variables, code=1).err


def start_with_documented_acl(box, kind):
    """Return the URL of a new server, and the flags for its producer and for its worker."""
    url = getattr(box, kind)()
    for rule in acl_rules("connections.md"):
        for server in box.servers:
            server.command(*rule)
    return url, *(("-u", url.replace("//", f"//{n}:PASSWORD@")) for n in ("producer", "worker"))


@pytest.mark.parametrize("kind", ["standalone", "cluster"])
def test_the_documented_acl_is_enough_for_publish_and_work(box, kind):
    url, producer, worker = start_with_documented_acl(box, kind)
    with Rig(url, namespace="qctl") as rig:
        rig.queue.config(max_attempts=2, backoff=(0, 0), id_retention=60)
        rig.expired(["expired"])
        rig.claimed(["unindexed"], lease=0.001)
        rig.redis.zpopmax(rig.keys["leases"])
        rig.push(b"junk")
        rig.run("publish", "x", "--id", "ok", "--priority", *producer)
        rig.run("publish", "x", "--id", "wrong", "--delay", "1s", *producer)
        rig.run("publish", "--lines", *producer, stdin="{}")
        assert "denied permission" in rig.run("claim", *producer, code=1).err
        assert "denied permission" in rig.run("publish", "x", "-n", "other", *producer, code=1).err
        for server in box.servers:
            server.command("ACL", "LOG", "RESET")

        # These patterns must not match a generated id, which is hexadecimal.
        script = "case $QCTL_ID in wrong*) exit 1;; endless) sleep 100;; tracked) cat;; esac"
        process = rig.work(script, "--heartbeat", "1ms", *worker)
        wait_until(lambda: rig.counts() == {"failed": 1, "quarantined": 1}, "the worker")
        assert rig.queue.workers()
        wait = "publish", "jobs", "--wait", "1m", "--id"
        assert rig.qctl(*wait, "tracked", "x", *producer).out == "x"
        rig.qctl(*wait, "wrong-too", "x", *producer, code=9)
        rig.run("publish", "x", "--id", "endless", "--track", *producer)
        wait_until(lambda: rig.ids("claimed") == ["endless"], "the endless job")
        rig.queue.cancel("endless")
        process.wait_for("cancelled")
        rig.run("wait", "endless", *producer, code=9)
        process.signal(signal.SIGTERM)
        process.wait()

        rig.queue.config(rate="100/s", max_running=2)
        lines = "".join(f'{{"id":"{id}"}}\n' for id in ("first", "second", "wrong-key", "never"))
        rig.run("publish", "--lines", "--id-field", "id", "--key", "k", *producer, stdin=lines)
        rig.work(f"echo x; {script}", "--then", "next", "--until-empty", *worker).wait(9)
        assert (rig.sibling("next").ids(), rig.ids()) == (["first", "second"], ["never"])
        rig.redis.delete(rig.keys["tickets"])
        rig.work(script, *worker).wait_for("repaired")
        assert list(map(servers.refused_commands, box.servers)) == [[]] * len(box.servers)


@pytest.mark.parametrize("kind", ["standalone", "cluster"])
def test_the_documented_acl_is_enough_for_batches_and_for_firing_schedules(box, kind):
    url, producer, worker = start_with_documented_acl(box, kind)
    with Rig(url, namespace="qctl") as rig:
        rig.queue.schedule.set("n", every=RARELY)
        rig.set_next_tick("n", 1_750_000_000)
        publish = ("publish", "--lines", "--id-from-content", "--then", "report", *producer)
        rig.run(*publish, "--batch", "may", stdin="[1]\n[2]\n")
        rig.run(*publish, "--batch", "empty", stdin="")
        rig.work("true", "--until-empty", *worker).wait()
        rig.run("wait", "--batch", "may", *producer)
        assert rig.queue.schedule.list()[0].last_outcome == "done"
        assert rig.sibling("report").counts() == {"pending": 2}


def test_a_write_to_a_replica_exits_6(box):
    _, replica = servers.replicated(box)
    for command in (["publish", "jobs", "x"], ["claim", "jobs"]):
        assert "READONLY" in qctl(*command, "-u", replica.url, "--timeout", "200ms", code=6).err


def test_a_publish_succeeds_after_the_idle_connection_has_died(own, server):
    own.fill("a")
    server.kill()
    server.start()
    assert own.queue.publish("x").status == "enqueued"


def test_a_publish_exits_6_if_a_frozen_server_never_got_the_command(own, server):
    server.process.send_signal(signal.SIGSTOP)
    own.run("publish", "x", "--timeout", "300ms", code=6)
    server.process.send_signal(signal.SIGCONT)
    assert own.counts() == {}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_share_its_parents_connection(solo):
    solo.fill("a")
    if not (child := os.fork()):
        try:
            os._exit(any(solo.queue.publish("x").status != "enqueued" for _ in range(200)))
        finally:
            os._exit(1)
    assert all(solo.queue.inspect().pending for _ in range(200))
    assert (os.waitpid(child, 0)[1], solo.counts()) == (0, {"pending": 201})
