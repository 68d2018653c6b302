"""Servers that are 32-bit, have commands disabled, refuse writes or are partly down."""

import re
import signal

import pytest

import qctl as library
from qctl.connection import scripts
from qctl.testing.sandbox import HOST, wait_until
from tests.support import servers
from tests.support.processes import qctl
from tests.support.rig import Rig, claim_until_expired

# Makes string.format behave as on a 32-bit server, where %d casts its value to a 32-bit C long.
LUA_32_BIT_FORMAT = b"""
local wide = string
local string = { find = wide.find, format = function(format, ...)
  local values, n = { ... }, 0
  for kind in format:gmatch("%%[%d.]*(%a)") do
    n = n + 1
    if kind == "d" and math.abs(values[n]) >= 2 ^ 31 then values[n] = -2 ^ 31 end
  end
  return wide.format(format, unpack(values))
end }
"""


def test_times_survive_a_32_bit_server(solo, monkeypatch):
    load = scripts.load
    monkeypatch.setattr(scripts, "load", lambda n: (LUA_32_BIT_FORMAT + load(n).source, b"0" * 40))
    month = 30 * 86400
    (claim,) = solo.claimed("a", lease=month)
    solo.queue.renew(claim)
    solo.fill("b", delay=month)
    solo.claimed("c", lease=None)
    assert solo.queue.reclaim(older_than=0).ids == ("c",)
    (leased,), (delayed,) = solo.queue.messages("claimed"), solo.queue.messages("delayed")
    for time in (leased.lease_until, delayed.due_at):
        assert month - 600 < (time - solo.queue.now()).total_seconds() <= month


def test_an_error_inside_a_script_keeps_its_cause(own):
    own.redis.execute_command("ACL", "SETUSER", "u", "on", ">p", "~*", "+@all", "-hmget")
    error = own.run("publish", "x", "-u", own.url.replace("//", "//u:p@"), code=1).err
    assert "denied permission" in error


def test_the_replicas_flag_is_refused_before_writing_if_wait_is_disabled(box):
    with Rig(box.server("--rename-command", "WAIT", "").url) as rig:
        assert "Nothing was written" in rig.run("publish", "x", "--replicas", 1, code=1).err
        assert rig.counts() == {}


def test_a_worker_reads_a_rotated_password(own, tmp_path):
    def rotate(password):
        own.redis.execute_command(
            "ACL", "SETUSER", "w", "reset", "on", f">{password}", "~*", "+@all"
        )
        own.redis.client_kill_filter(user="w")

    rotate("first")
    (file := tmp_path / "password").write_text("first\n")
    worker = own.work("true", "-u", own.url.replace("//", "//w@"), "--password-file", file)
    own.fill("a")
    worker.wait_for("acked")
    rotate("second")
    worker.wait_for("outage")
    file.write_text("second\n")
    own.fill("b")
    worker.wait_for("acked", 2)
    worker.signal(signal.SIGTERM)
    worker.wait()


def create_queues_on_all_shards(url):
    """Create twelve queues, each with an expired claim, and return their names."""
    client, names = library.connect(url, namespace="qctl"), [f"q{n:02}" for n in range(12)]
    with client:
        for name in names:
            client.queue(name).publish("x")
            claim_until_expired(client.queue(name))
    return names


@pytest.mark.parametrize("limitation", ["no HELLO", "unknown-endpoint"])
def test_a_cluster_without_hello_or_node_addresses_is_fully_discovered(box, limitation):
    if limitation == "no HELLO":
        box.cluster("--rename-command", "HELLO", "")
    else:
        box.cluster()
    if limitation == "unknown-endpoint" and servers.version(box.servers[0]) >= (7, 0):
        for server in box.servers:
            server.command("CONFIG", "SET", "cluster-preferred-endpoint-type", limitation)
    url = box.servers[0].url
    names = create_queues_on_all_shards(url)
    assert [r["queue"] for r in qctl("inspect", "--json", "-u", url).records] == names
    records = qctl("doctor", "--json", "-u", url, code=8).records
    assert len({record["subject"] for record in records if record["topic"] == "eviction"}) == 3


def test_commands_report_a_dead_shard_and_still_cover_the_other_shards(box):
    url = box.cluster("--cluster-require-full-coverage", "no")
    dead = box.servers[0]
    names = create_queues_on_all_shards(url)
    alive = [
        n for n in names if servers.port_of_key(dead.port, f"qctl.queue.{n}".encode()) != dead.port
    ]
    assert 0 < len(alive) < len(names)
    dead.kill()

    def run(*command, code):
        return qctl(*command, "-u", url, "--timeout", "1s", code=code)

    drained = run("drain", "--all", "--json", code=6)
    for command in (["inspect", "--grep", "x"], ["log"], ["retry", "--match", "*", "--all"]):
        assert sorted(r["queue"] for r in run("--json", *command, code=6).records) == alive
    run("workers", code=6)
    assert {r["queue"]: r["reclaimed"] for r in drained.records} == dict.fromkeys(alive, 1)
    assert f":{dead.port}" in drained.err
    metrics = run("metrics", code=0).out
    assert re.findall(r'queue_readable\{queue="(\w+)".* 1.0', metrics) == alive
    assert "qctl_up 0.0" in metrics and "qctl_shards_down 1.0" in metrics
    assert [r["queue"] for r in run("inspect", "--json", code=6).records] == alive
    assert f":{dead.port}" in run("check", code=3).out
    assert run("check", *names, "--unreachable", "critical", code=2).out.count("_pending'") == len(
        alive
    )
    assert "down" in [r["topic"] for r in run("doctor", "--json", code=8).records]


def test_a_sentinel_that_answers_with_an_error_is_skipped(box):
    primary = box.server()
    config = box.folder / "sentinel.conf"
    config.write_text(f"sentinel monitor main {HOST} {primary.port} 1\n")
    sentinel, locked = box.server(str(config), "--sentinel"), box.server("--requirepass", "other")

    def publish(*listed_servers, code):
        hosts = ",".join(f"{HOST}:{server.port}" for server in listed_servers)
        return qctl("publish", "jobs", "x", "-u", f"redis+sentinel://{hosts}/main", code=code)

    publish(primary, locked, sentinel, code=0)
    assert "refused" in publish(primary, locked, code=1).err


@pytest.mark.parametrize("cause", ["MISCONF", "min-replicas-to-write", "maxmemory"])
def test_check_is_critical_while_the_server_refuses_writes(box, cause):
    server = box.server()
    with Rig(server.url) as rig:
        rig.fill("a")
        before = rig.snapshot(), rig.redis.dbsize()
        assert "QCTL OK" in rig.qctl("check").out
        assert (rig.snapshot(), rig.redis.dbsize()) == before
        if cause == "MISCONF":
            (server.folder / "dump.rdb").mkdir()
            rig.redis.config_set("save", "3600 1")
            rig.redis.bgsave()
            wait_until(lambda: rig.redis.info()["rdb_last_bgsave_status"] == "err", "the failure")
        else:
            rig.redis.config_set(cause, 1)
        assert re.match(
            f"QCTL CRITICAL - server: Redis refuses writes.*{cause}", rig.qctl("check", code=2).out
        )
        assert "writes" in [r["topic"] for r in rig.qctl("doctor", "--json", code=8).records]


def test_check_passes_a_healthy_replica_and_not_a_stale_one(box):
    primary, replica = servers.replicated(box)
    qctl("publish", "jobs", "x", "--replicas", 1, "-u", primary.url)
    assert "QCTL OK" in qctl("check", "-u", replica.url).out
    primary.kill()
    wait_until(lambda: servers.info(replica)["master_link_status"] == "down", "the link to fail")
    assert "stale" in qctl("check", "-u", replica.url, code=3).out
    check_dead_primary = ("check", "-u", primary.url, "--timeout", "50ms")
    assert qctl(*check_dead_primary, code=3).out.startswith("QCTL UNKNOWN")
    assert qctl(*check_dead_primary, "--unreachable", "critical", code=2).out.startswith(
        "QCTL CRITICAL"
    )


def test_check_detects_a_full_server_as_a_read_only_user_since_redis_7(own, server):
    own.fill("a")
    rights = "+@read", "+@scripting", "+@connection", "+time"
    own.redis.execute_command("ACL", "SETUSER", "r", "on", ">p", "~*", *rights)
    own.redis.config_set("maxmemory", 1)
    result = own.qctl("check", "-u", own.url.replace("//", "//r:p@"), code=None)
    assert result.code == (2 if servers.version(server) >= (7, 0) else 3)
