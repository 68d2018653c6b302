"""`qctl survey`, across all supported queue systems."""

import itertools
import json
import os
import random
import shlex
import sys

import pytest

import qctl
from qctl.connection.transport import Transport
from tests.support import processes, servers
from tests.support.docs import acl_rules
from tests.support.rig import claim_until_expired, envelope
from tests.support.systems import (
    RQ,
    Asynq,
    Bull,
    BullMQ,
    Celery,
    Dramatiq,
    Laravel,
    Sidekiq,
    Site,
    Stream,
)
from tests.support.systems.base import IMPATIENT_QCTL

FIGURES = ("pending", "delayed", "held", "stuck", "failed", "workers")
PID = "6b2dcd35189208.00000001"


def populate(site):
    """Give each system one pending job, one stuck job and, except for Utopia, one live job."""
    queues = Celery(site), RQ(site), BullMQ(site)
    for queue in queues:
        queue.add_stuck("lost")
        queue.hold("busy")
        queue.add_pending("next")
    queues[0].add_stuck("later", eta="2999-01-01T00:00:00+00:00")
    queues[1].worker("w2")
    queues[1].fail("bad")
    queues[2].fail("bad")
    stream = Stream(site, "orders")
    stream.add_stuck(1)
    stream.hold(2, consumer="w2")
    stream.add_pending(3)
    site.send(
        ("SET", f"app.v2.jobs.mail.{PID}", envelope(PID)),
        ("LPUSH", "app.v2.processing.mail", PID),
        ("LPUSH", "app.v2.queue.mail", envelope("6b2dcd35189208.00000002")),
    )
    with qctl.connect(site.url, namespace="team") as client:
        own = client.queue("mail")
        own.publish_many([(id, "x") for id in ("lost", "busy", "next")])
        claim_until_expired(own)
        own.claim(lease=600)
    return queues


def expected_figures(site):
    """Return the FIGURES of each system after `populate`. None marks a figure that is unknown."""
    (info,) = site.on_each("INFO", "server")[:1]
    lag = None if str(info["redis_version"]).startswith("6.") else 1
    return {
        "qctl": (1, 0, 2, 1, 0, 0),
        "utopia": (1, None, 1, 1, 0, None),
        "celery": (1, 1, 2, 1, None, None),
        "rq": (1, 0, 2, 1, 1, 1),
        "bullmq": (1, 0, 2, 1, 1, None),
        "streams": (lag, None, 2, 1, None, 2),
    }


def figures(result):
    """Return the FIGURES of each system in the output of `survey --json`."""
    return {record["system"]: tuple(record[n] for n in FIGURES) for record in result.records}


def test_a_survey_finds_every_system_and_writes_nothing(site):
    populate(site)
    before, found = site.dump(), site.qctl("survey", "--json")
    assert figures(found) == expected_figures(site)
    assert [(r["queue"], r["group"]) for r in found.records[-2:]] == [
        ("mail", None),
        ("orders", "billing"),
    ]
    listed = site.qctl("survey", "--stuck", "--json").records
    assert [(job["id"], job["task"], job["holder"]) for job in listed[1:]] == [
        (PID, None, None),
        ("lost", "mail.send", None),
        ("lost", "mail.send", "w1"),
        ("lost", "mail.send", "w1"),
        ("1-0", None, "w1"),
    ]
    assert all(7100 < job["age_seconds"] < 7300 for job in listed[2:])
    assert not any("payload" in job for job in listed)
    payloads = site.qctl("survey", "--stuck", "--payloads", "--json").records
    assert [job["payload"] for job in payloads] == [
        *("x", {"n": PID}, [["lost"], {}, {}], "mail.send('lost')", ["lost"], {"order": "1"})
    ]
    failed = site.qctl("survey", "--failed", "--json").records
    assert [(job["system"], job["id"]) for job in failed] == [("rq", "bad"), ("bullmq", "bad")]
    assert site.dump() == before


def test_the_table_gives_the_evidence_for_stuck_jobs_and_commands_that_rescue_them(site):
    populate(site)
    shown = site.qctl("survey", env={"COLUMNS": "200"}).out
    assert shown.partition("\n\n")[0].count("\n! ") == 6
    assert "lock has run out" in shown and "held for over 1h" in shown
    fixes = [
        finding["fix"]
        for record in site.qctl("survey", "--json").records
        for finding in record["findings"]
        if finding["topic"] in ("stuck", "expired")
    ]
    assert all(fix in shown for fix in fixes)
    for fix in fixes:
        command = fix
        if "rescue" in fix:
            command += " --yes"
        if " utopia " in fix:  # a Utopia job's age counts from the first rescue that sees the job
            command += " --older-than 0s"
        processes.run(["sh", "-c", command])
    assert site.rows("stuck") == [(0,)] * 6


def test_a_survey_scans_once(private_site):
    populate(private_site)
    private_site.on_each("CONFIG", "RESETSTAT")
    private_site.client.survey()
    stats = private_site.on_each("INFO", "commandstats")[0]
    assert stats["cmdstat_scan"]["calls"] <= 3  # two more find the page's streams and lists
    assert "cmdstat_keys" not in stats


def test_a_survey_runs_no_script_where_qctl_has_no_queue(private_site):
    RQ(private_site).add_stuck("a")
    private_site.on_each("CONFIG", "RESETSTAT")
    assert private_site.rows("stuck") == [(1,)]
    assert not [name for name in private_site.on_each("INFO", "commandstats")[0] if "eval" in name]


def test_a_survey_of_a_large_database_reports_progress(solo_site):
    solo_site.ask("MSET", *(x for n in range(30_000) for x in (f"cache:{n}", "")))
    RQ(solo_site).add_stuck("a")
    progress = []
    found = solo_site.client.survey(on_progress=lambda *counts: progress.append(counts))
    assert len(progress) > 2 and progress[-1] == (30_003, 30_003)
    assert (found.keys, [row.stuck for row in found.queues]) == (30_003, [1])


@pytest.mark.parametrize("layout", ["standalone", "cluster"])
def test_the_documented_acl_users_can_survey_and_rescue(box, layout):
    site = Site(getattr(box, layout)())
    with site.client:
        populate(site)
        for rule in [
            *acl_rules("foreign.md"),
            ["ACL", "SETUSER", "bare", "on", "nopass", "~*", "+@read"],
        ]:
            site.on_each(*rule)

        def run(user, *arguments, **options):
            url = site.url.replace("//", f"//{user}:PASSWORD@")
            return processes.qctl("-u", url, "--json", *arguments, **options)

        found = run("surveyor", "survey")
        assert (figures(found), found.err) == (expected_figures(site), "")
        assert len(run("surveyor", "survey", "--stuck", "--payloads").records) == 6
        assert run("surveyor", "check", "--foreign", code=2).out.count('"critical","topic') == 6
        before = site.dump()
        assert "denied" in run("surveyor", "rescue", "rq", "mail", "--yes", code=1).err
        assert site.dump() == before
        if layout == "standalone":
            found = run("bare", "survey", code=1)  # qctl's own queue is read by a script
            assert figures(found) == expected_figures(site) | {"qctl": (None,) * 6}
            assert "INFO is denied" in found.err and "evalsha" in found.err
        for system in ("qctl", "utopia", "celery", "rq", "bullmq"):
            age = ["--older-than", "0s"] if system == "utopia" else []
            assert run("rescuer", "rescue", system, "mail", "-y", *age).record["requeued"] == 1
        site.on_each("ACL", "SETUSER", "surveyor", "+lpushx")
        run(
            "surveyor",
            "check",
            "--foreign",
            "--max-expired",
            9,
            "--max-failed",
            "off",
            "--max-age",
            "off",
        )
        assert (
            run("rescuer", "rescue", "streams", "orders", "-y", "--to", "w2").record["handed"] == 1
        )


def test_denied_keys_are_an_error_and_not_an_empty_result(private_site):
    populate(private_site)
    private_site.on_each(
        *["ACL", "SETUSER", "part", "on", "nopass", "~rq:*", "+@read", "+time", "+info"]
    )
    result = processes.qctl(
        "-u", private_site.url.replace("//", "//part:x@"), "survey", "--json", code=1
    )
    assert figures(result)["rq"] == expected_figures(private_site)["rq"]
    assert "could not be read" in result.err


def test_a_replica_can_be_surveyed_until_it_loses_its_primary(box):
    primary, replica = servers.replicated(box)
    site = Site(primary.url)
    with site.client:
        populate(site)
        servers.wait_for_sync(primary, replica)
        assert figures(processes.qctl("survey", "--json", "-u", replica.url)) == expected_figures(
            site
        )
    primary.kill()
    servers.wait_until(lambda: servers.info(replica)["master_link_status"] == "down", "the loss")
    assert "stale" in processes.qctl("survey", "-u", replica.url, code=6).err


def test_a_dead_shard_is_named_and_the_others_are_surveyed(box):
    site = Site(box.cluster("--cluster-require-full-coverage", "no"))
    with site.client:
        owners = {}
        for prefix in ("{a}", "{b}", "{c}"):
            BullMQ(site, prefix=prefix).add_stuck("lost")
            owners[servers.port_of_key(site.ports[0], prefix.encode())] = prefix
    dead = box.servers[-1]
    dead.kill()
    result = site.qctl("survey", "--json", "--timeout", "2s", code=6)
    assert {r["prefix"] for r in result.records} == set(owners.values()) - {owners[dead.port]}
    assert str(dead.port) in result.err


def test_other_databases_that_have_keys_are_mentioned(solo_site):
    with qctl.connect(f"{solo_site.url}/3") as other:
        other.queue("mail").publish("x")
    for flags in ([], ["--stuck"]):
        output = solo_site.qctl("survey", *flags).err
        assert "database 3 holds" in output and "no queue in this database" in output
    assert "database 3 holds" in solo_site.qctl("rescue", "rq", "mail", "-y", code=3).err
    assert "database 3 holds" in solo_site.qctl("check", "--foreign", code=3).out
    assert "qctl survey" in solo_site.qctl("inspect").err
    assert "database" not in processes.qctl("survey", "-u", f"{solo_site.url}/3").err


def test_keys_that_only_look_like_queues_are_ignored(site):
    site.send(
        *(("RPUSH", key, "plain") for key in ("celery", "rq:queue:a", "bull:a:wait", "x:y:active")),
        *(("RPUSH", key, '{"n":1}') for key in ("print.queue.a", "mail.failed.b", "a.dead.c")),
        *(("HSET", key, "a", "b") for key in ("unacked", "user:1:meta", "bull:b:meta")),
        *(("SET", key, "1") for key in ("rq:queues", "_kombu.binding.x", "site.jobs.open.7")),
        *(("SADD", key, "a") for key in ("my:queues", "my_kombu.binding.y", "rq:wip:b")),
        *(("ZADD", key, 1, "a") for key in ("shop:1:failed", "rq:failed:c", "a.reservations.b")),
        ("SET", "site.stats.visits.total", 5),
        ("XADD", "audit", "*", "a", "b"),
        *(("RPUSH", key, '{"n":1}') for key in ("queue:a", "app:queues:a", "a:b.msgs", "h:1:work")),
        *(("SADD", key, "a") for key in ("processes", "queues")),
        *(("ZADD", key, 1, "a") for key in ("dead", "my:retry", "queues:b:reserved")),
        *(("SET", key, "1") for key in ("bulletin:posts:id", "asynq:queues", "arq:queue")),
    )
    found = site.client.survey()
    assert (found.queues, found.errors, found.keys) == ([], [], 33)
    assert "no queue among 33 keys" in site.qctl("survey").err


@pytest.mark.parametrize("seed", range(3))
def test_damaged_keys_never_crash_a_survey(solo_site, seed):
    rng = random.Random(seed)
    populate(solo_site)
    for queue_class in (Sidekiq, Laravel, Bull, Dramatiq, Asynq):
        queue = queue_class(solo_site, "more")
        queue.add_stuck("lost")
        queue.add_pending("next")
        if queue_class is not Laravel:
            queue.fail("bad")
    snapshot = solo_site.dump()
    junk = [b"", b"\xff\x00", b"-1", b"1e999", b"nan", b"[]", b"[{},1,2]", b"{", b"9" * 400]
    for key in snapshot:
        value, is_hash = rng.choice(junk), solo_site.ask("TYPE", key) == b"hash"
        if is_hash and rng.random() < 0.8:
            for field in solo_site.ask("HKEYS", key):
                if rng.random() < 0.6:
                    solo_site.ask("HSET", key, field, rng.choice(junk))
        else:
            write = rng.choice([("SET",), ("RPUSH",), ("SADD",), ("ZADD", "inf"), ("HSET", "a")])
            solo_site.send(("DEL", key), (write[0], key, *write[1:], value))
        rows = solo_site.client.survey().queues
        assert len(rows) >= 10 and sum(row.error is not None for row in rows) <= 1
        for failed in (False, True):
            list(
                solo_site.client.stuck(failed=failed, payloads=True, on_problem=lambda error: None)
            )
        solo_site.ask("RESTORE", key, 0, snapshot[key], "REPLACE")


def test_a_name_with_special_characters_is_found_and_escaped(solo_site, queue_class):
    name = "a b\x1b[2J'$(x)[red]\udcff"
    is_in_json = queue_class in (Celery, Sidekiq)
    prefix = "asynq" if queue_class is Asynq else "my:app.v2"
    queue = queue_class(solo_site, name.replace("\udcff", "é") if is_in_json else name, prefix)
    queue.add_stuck("lost")
    assert solo_site.rows("prefix", "queue", "stuck") == [(prefix, queue.name, 1)]
    for command in (["survey"], ["survey", "--stuck"], ["metrics", "--foreign"]):
        assert b"\x1b" not in solo_site.qctl(*command).stdout
    (finding, *_) = solo_site.qctl("survey", "--json").record["findings"]
    function = f'qctl() {{ {shlex.join(IMPATIENT_QCTL)} "$@"; }}'
    processes.run(["bash", "-c", f"{function}; {finding['fix']} --yes"])
    assert queue.queued() == ["lost"]


def test_older_than_applies_only_to_systems_that_judge_by_age(solo_site):
    populate(solo_site)
    stuck = {"0s": [1, 1, 2, 1, 1, 2], "3h": [1, 1, 0, 1, 1, 0]}
    for age, counts in stuck.items():
        found = solo_site.qctl("survey", "--json", "--older-than", age).records
        assert [record["stuck"] for record in found] == counts
    assert solo_site.rows("older_than_seconds") == [(n,) for n in (None, None, 3600) * 2]


def test_a_survey_can_be_narrowed(solo_site):
    populate(solo_site)
    assert solo_site.rows("system", match="ord*") == [("streams",)]
    assert solo_site.rows("queue", system="rq") == [("mail",)]
    assert len(solo_site.qctl("survey", "mail", "--json").records) == 5
    assert "--limit 0" in solo_site.qctl("survey", "--stuck", "--limit", 2).err
    for flags in ([], ["--stuck"]):
        solo_site.qctl("survey", "nosuch", *flags, code=3)
    assert "Use qctl, utopia, celery" in solo_site.qctl("survey", "--system", "sqs", code=2).err
    solo_site.qctl("survey", "--payloads", code=2)
    solo_site.qctl("survey", "--limit", 2, code=2)
    assert "held for over 1h" in solo_site.qctl("survey", "--stuck").err
    assert "held for over" not in solo_site.qctl("survey", "--stuck", "--system", "rq").err


def test_no_foreign_library_and_no_pickle_is_loaded(solo_site):
    populate(solo_site)
    program = """if True:
        import json, sys, qctl
        sys.addaudithook(lambda event, _: event == "pickle.find_class" and sys.exit(event))
        client = qctl.connect()
        list(client.stuck(payloads=True))
        [client.rescue(system, "mail") for system in ("celery", "rq", "bullmq")]
        print(json.dumps(list(sys.modules)))
    """
    result = processes.run(
        [sys.executable, "-c", program], os.environ | {"QCTL_URL": solo_site.url}
    )
    assert not {"celery", "kombu", "rq"} & set(json.loads(result.out))
    # Only a worker and its own children exchange pickles. Nothing from Redis is ever unpickled.
    sources = (processes.ROOT / "qctl").rglob("*.py")
    folders = {path.parent for path in sources if "import pickle" in path.read_text()}
    assert folders == {processes.ROOT / "qctl" / "worker" / "children" / "python"}


@pytest.mark.parametrize("prefix", ["app:queue", "app:failed:eu", "a:wip"])
def test_an_rq_prefix_may_contain_the_words_of_rqs_own_keys(solo_site, prefix):
    RQ(solo_site, prefix=prefix).add_stuck("a")
    for _ in ("by its set of queues", "by its job"):
        assert solo_site.rows("prefix", "queue", "stuck") == [(prefix, "mail", 1)]
        solo_site.ask("DEL", f"{prefix}:queues")


def test_a_suggested_fix_targets_the_namespace_of_its_own_row(solo_site):
    for namespace in ("qctl", "team"):
        with qctl.connect(solo_site.url, namespace=namespace) as client:
            client.queue("mail").publish("x")
            claim_until_expired(client.queue("mail"))
    fix = solo_site.qctl("-n", "team", "survey", "--json").records[0]["findings"][0]["fix"]
    processes.run(["sh", "-c", fix])
    assert solo_site.rows("prefix", "stuck") == [("qctl", 0), ("team", 1)]


def test_the_fix_for_utopia_repeats_older_than_and_a_rescue_explains_how_age_counts(solo_site):
    populate(solo_site)
    found = solo_site.qctl("survey", "--json", "--system", "utopia", "--older-than", "0s").record
    assert found["findings"][0]["fix"].endswith("--older-than 0s")
    assert "first saw a job" in solo_site.qctl("rescue", "utopia", "mail", "--yes").err


def test_qctls_own_failed_messages_are_listed_with_their_reason(solo_site):
    queue = solo_site.client.queue("mail")
    queue.publish("x")
    queue.reject(queue.claim()[0], reason="no such user")
    assert [job.reason for job in solo_site.client.stuck(failed=True)] == ["no such user"]


def test_a_list_and_a_stream_are_found_while_the_keyspace_changes(solo_site, monkeypatch):
    run, numbers = Transport.run, itertools.count()

    async def add_keys_and_run(transport, call, *more):
        if call.command[0] == "SCAN":
            solo_site.ask("MSET", *(x for _ in range(50) for x in (f"k{next(numbers)}", "")))
        return await run(transport, call, *more)

    solo_site.ask("MSET", *(x for n in range(6000) for x in (f"cache:{n}", "")))
    for n in range(30):
        Stream(solo_site, f"s{n}")
        solo_site.ask("RPUSH", f"resque:queue:q{n}", '{"class":"A","args":[]}')
    monkeypatch.setattr(Transport, "run", add_keys_and_run)
    assert len(solo_site.rows("queue")) == 60
