"""The commands that present a queue's health: check, metrics and doctor."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from qctl.connection.transport import Transport
from qctl.health import exporter
from qctl.ops import discover
from qctl.testing.sandbox import wait_until
from tests.support import servers
from tests.support.metrics import samples, scrape, series
from tests.support.processes import ROOT, qctl, run
from tests.support.rig import Rig


def doctor_findings(rig, code, *flags):
    return {r["topic"]: r for r in rig.qctl("doctor", "--json", *flags, code=code).records}


def test_check_prints_the_format_of_a_monitoring_plugin(rig):
    rig.fill("a")
    (line,) = rig.qctl("check", "--max-pending", 1).out.splitlines()
    summary, performance_data = line.split(" | ")
    assert summary == "QCTL OK - 1 queue within bounds"
    assert all(re.fullmatch(r"'[^'=]+'=\d+s?;\d*;\d*;0", item) for item in performance_data.split())
    assert "'jobs_pending'=1;;1;0" in performance_data
    assert re.findall(r"jobs_(\w+)", performance_data) == [
        "pending",
        "age",
        "expired",
        "failed",
        "quarantined",
    ]
    rig.expire(*rig.queue.claim(lease=60))
    assert "CRITICAL - jobs: 1 lease expired" in rig.qctl("check", code=2).out
    assert "; not counted: jobs expired |" in rig.qctl("check", "--max-expired", "off").out


def test_check_reports_unknown_when_it_cannot_check(solo):
    assert "no queues" in solo.qctl("check", code=3).out
    assert "typo: no such queue" in solo.qctl("check", "typo", code=3).out
    assert solo.qctl("check", "--bogus", code=3).out.startswith("QCTL UNKNOWN")
    assert "unreachable" in qctl("check", "--timeout", "50ms", code=3).out


def test_metrics_count_messages_expired_claims_and_events(rig):
    rig.failed("a")
    rig.expired("bc")
    found = samples(rig.qctl("metrics").out)
    assert found["qctl_up",] == 1
    assert found["qctl_messages", "jobs", "failed"] == 1
    assert found["qctl_expired_claims", "jobs"] == 2
    assert found["qctl_events_total", "published", "jobs"] == 3


def test_metrics_show_a_queue_that_is_not_served(solo):
    solo.age(*solo.claimed("c", lease=None), seconds=7200)
    solo.fill("d", delay=3600)
    solo.make_due()
    found = {name: value for (name, *_), value in samples(solo.qctl("metrics").out).items()}
    assert [found[f"qctl_{name}"] for name in ("unserved", "workers", "due_messages")] == [1, 0, 1]
    assert found["qctl_oldest_claim_seconds"] >= 7200 < found["qctl_oldest_due_seconds"]
    solo.queue.pause()
    solo.work("true")
    wait_until(lambda: samples(solo.client.metrics())["qctl_workers", "jobs"] == 1, "a worker")


def test_metrics_listens_on_loopback_and_reports_an_outage(own, server):
    own.fill("a")
    exporter_process = own.start("metrics", "--listen", 0)
    wait_until(lambda: exporter_process.err, "the exporter to listen")
    (address,) = re.findall(r"127\.0\.0\.1:\d+", exporter_process.err)
    assert scrape(address)["qctl_messages", "jobs", "pending"] == 1
    assert "cannot listen" in own.qctl("metrics", "--listen", address, code=2).err
    server.kill()
    assert scrape(address) == {("qctl_up",): 0}
    server.start()


def test_a_replica_that_has_lost_its_primary_is_not_up(box):
    primary, replica = servers.replicated(box)
    qctl("publish", "jobs", "x", "--replicas", 1, "-u", primary.url)
    assert samples(qctl("metrics", "-u", replica.url).out)["qctl_up",] == 1
    primary.kill()
    wait_until(lambda: servers.info(replica)["master_link_status"] == "down", "the link to fail")
    found = samples(qctl("metrics", "-u", replica.url).out)
    assert (found["qctl_up",], found["qctl_finding", "stale-replica", "unknown", "server"]) == (
        0,
        1,
    )


def test_promtool_accepts_the_metrics_and_no_label_clashes_with_a_target_label(solo):
    solo.failed("a")
    solo.redis.xgroup_create("orders", "billing", mkstream=True)
    text = solo.qctl("metrics", "--foreign").out
    run(["promtool", "check", "metrics"], stdin=text.encode())
    labels = {label for each in series(text) for label in each.labels}
    target_labels = {
        "job",
        "instance",
        "group",
        "namespace",
        "pod",
        "container",
        "service",
        "endpoint",
    }
    assert "consumer_group" in labels and not labels & target_labels


def test_the_alert_rules_pass_their_tests():
    assert "SUCCESS" in run(["promtool", "test", "rules", ROOT / "examples/alerts.test.yml"]).out


def test_doctor_passes_a_safe_server(box):
    primary, _ = servers.replicated(box, *servers.AOF, "--maxmemory", "100mb")
    with Rig(primary.url) as rig:
        rig.queue.publish("x" * 300_000, delay=3600)
        found = doctor_findings(rig, 0)
    assert {finding["level"] for finding in found.values()} == {"ok"}
    assert set(found) >= {"version", "eviction", "evicted", "persistence", "memory", "replicas"}
    assert re.search(r"\d{3}\.\d KiB", found["bytes"]["text"])


def test_doctor_names_each_danger_with_its_fix(box):
    server = box.server("--maxmemory-policy", "volatile-lru")
    with Rig(server.url) as rig:
        rig.claimed("u", lease=None)
        rig.fill("d", delay=3600)
        rig.redis.delete(rig.keys["delayed"])
        rig.redis.hset(rig.keys["meta"], "retried", "many")
        rig.redis.set("cache", "x", ex=3600)
        rig.redis.config_set("maxmemory", 1)
        rig.redis.ping()
        assert doctor_findings(rig, 8)["memory"]["level"] == "warning"
        rig.redis.config_set("maxmemory", 0)
        rig.redis.config_set("maxmemory-policy", "allkeys-lru")
        found = doctor_findings(rig, 8)
        problems = {t: f["level"] for t, f in found.items() if f["level"] not in ("ok", "note")}
        warnings = "eviction", "evicted", "persistence", "counter"
        assert problems == dict.fromkeys(warnings, "warning") | {"inconsistent": "critical"}
        assert "with 2 id records" in found["bytes"]["text"]
        assert all(finding["fix"] for finding in found.values() if finding["level"] != "ok")
        assert "loses every message" in rig.qctl("doctor", code=8).out
        rig.queue.drain()


def test_doctor_works_where_config_is_denied(own):
    own.redis.execute_command("ACL", "SETUSER", "op", "on", ">secret", "~*", "+@all", "-config")
    found = doctor_findings(own, 0, "--url", own.url.replace("//", "//op:secret@"))
    assert "CONFIG is denied" in found["persistence"]["text"]
    assert found["eviction"]["level"] == "ok"


def test_doctor_examines_every_primary(cluster):
    records = qctl("doctor", "--json", "-u", cluster, "-n", "none", code=8).records
    assert len({record["subject"] for record in records if record["topic"] == "eviction"}) == 3


@pytest.mark.parametrize(
    ("setting", "value"), [("appendfsync", "no"), ("no-appendfsync-on-rewrite", "yes")]
)
def test_doctor_warns_of_an_append_only_file_that_is_not_synced(own, setting, value):
    for each in ({"appendfsync": "always"} | {setting: value}).items():
        own.redis.config_set(*each)
    found = doctor_findings(own, 8)["persistence"]
    assert (found["level"], setting in found["fix"]) == ("warning", True)
    assert "--fsync" not in found["fix"]


def test_doctor_reports_unknown_for_facts_that_info_and_config_leave_out(own, monkeypatch):
    run = Transport.run

    async def without_facts(transport, call, *more):
        if call.command[0] in ("INFO", "CONFIG"):
            return b"# Server\r\n" if call.command[0] == "INFO" else []
        return await run(transport, call, *more)

    monkeypatch.setattr(Transport, "run", without_facts)
    found = own.client.doctor()
    assert len(found) == 6
    assert [f.topic for f in found if f.level == "ok" or "unknown" not in f.text] == []


def test_concurrent_scrapes_share_one_scan_and_do_not_wait_for_the_next_scan(own, monkeypatch):
    own.fill("a")
    scans, may_end, find_queues = [], threading.Semaphore(0), discover.find_queues

    async def slow_scan(transport, **options):
        scans.append(transport)
        may_end.acquire()
        return await find_queues(transport, **options)

    monkeypatch.setattr(discover, "find_queues", slow_scan)
    monkeypatch.setattr(exporter, "_SCAN_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(exporter, "_SCAN_REUSE_FACTOR", 0)
    address = f"127.0.0.1:{own.client.serve_metrics(0)}"
    with ThreadPoolExecutor(8) as pool:
        first = pool.map(scrape, [address] * 8)
        may_end.release()
        assert {found["qctl_messages", "jobs", "pending"] for found in first} == {1}
        own.fill("b")
        later = pool.map(scrape, [address] * 16)
        assert {found["qctl_messages", "jobs", "pending"] for found in later} == {2}
    assert len(scans) == 2
    may_end.release()


def test_listing_queues_takes_one_scan_and_obeys_max_time(own):
    own.fill("a")
    own.redis.lpush(f"{own.namespace}.failed.php", "pid")
    own.redis.set(f"{own.namespace}.failed.not-a-list", "x")
    own.redis.config_resetstat()
    assert own.client.queues() == ["jobs", "php"]
    assert own.client.queues(max_time=0) == []
    assert own.redis.info("commandstats")["cmdstat_scan"]["calls"] == 1
