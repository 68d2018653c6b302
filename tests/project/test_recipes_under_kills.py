"""Runs the recipes for ordering keys, limits and pipelines while their workers are killed."""

import contextlib
import itertools
import json
import os
import signal

import pytest

from qctl.format.receipts import claim_time_ms
from qctl.testing.sandbox import wait_until
from tests.support.docs import code, section
from tests.support.processes import Background, is_running

pytestmark = pytest.mark.long


@pytest.fixture
def run_recipe(rig, tmp_path):
    """A function that runs a recipe of recipes.md on three hosts, which are process groups here.

    `jobs` has the shell script of each program that the recipe calls. The jobs append lines to the
    file `log`, each beginning with the job's pid. Whenever the log reaches a line count in
    `kills_at`, all hosts are killed and restarted. The last three hosts must exit with 0. The
    function returns the words of each log line, without the pid.
    """

    def run(heading, queues, jobs, kills_at):
        for name, script in jobs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        (log := tmp_path / "log").touch()
        command = ["sh", "-ec", "".join(code(section("recipes.md", heading)))]

        def start():
            host = Background(command, rig.env, cwd=tmp_path, start_new_session=True)
            rig.cleanup.callback(host.close)
            rig.cleanup.callback(kill, host)
            return host

        def kill(host):
            if host.process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(host.pid, signal.SIGKILL)
                host.process.wait()

        for line_count in kills_at:
            hosts = [start() for _ in range(3)]
            wait_until(lambda n=line_count: log.read_text().count("\n") >= n, "the jobs", 120)
            for host in hosts:
                kill(host)
            pids = {line.split()[0] for line in log.read_text().splitlines()[-40:]}
            wait_until(lambda pids=pids: not any(map(is_running, pids)), "their jobs to end")
            for queue in queues:  # expire the leases, instead of waiting for that
                if claims := list(queue.queue.messages("claimed")):
                    queue.expire(*claims)
        for host in [start() for _ in range(3)]:
            host.wait()
        return [line.split()[1:] for line in log.read_text().splitlines()]

    return run


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def test_each_tenants_migrations_run_in_order(rig, run_recipe, tmp_path):
    queue = rig.sibling("migrations")
    queue.queue.config(backoff=(0.01, 0.05))
    steps = [{"id": f"{key}{step}", "tenant": key} for step in range(30) for key in "abcde"]
    write_lines(tmp_path / "steps.jsonl", steps)
    migrate = """step=$(tr -dc 0-9)
        echo $$ $QCTL_KEY $step begin >>log
        case $step/$QCTL_ATTEMPT in *0/1) exit 1;; esac
        sleep 0.01
        echo $$ $QCTL_KEY $step end >>log"""
    log = run_recipe("Migrations", [queue], {"migrate": migrate}, kills_at=(40, 120))
    for tenant in "abcde":
        marks = [(int(step), mark) for key, step, mark in log if key == tenant]
        assert [step for step, _ in marks] == sorted(step for step, _ in marks)
        last_marks = dict(marks)
        assert last_marks == dict.fromkeys(range(30), "end")
    assert queue.queue.inspect().counters["reclaimed"] > 0


def test_the_api_never_gets_more_than_five_calls_a_second(rig, run_recipe, tmp_path):
    queue = rig.sibling("api-calls")
    write_lines(tmp_path / "calls.jsonl", ({"id": n} for n in range(12)))
    call = "echo $$ $QCTL_ID >>log; [ $(wc -l <log) -gt 4 ] || sleep 100"
    log = run_recipe("Calls to an API", [queue], {"call-api": call}, kills_at=(4,))
    assert {id for (id,) in log} == {*map(str, range(12))}
    acks = queue.redis.zrange(queue.keys["settled"], 0, -1)
    times = sorted(claim_time_ms(member.decode().partition(":")[0]) for member in acks)
    assert len(times) == 12 and min(b - a for a, b in itertools.pairwise(times)) >= 222
    assert queue.queue.inspect().counters["reclaimed"] >= 4


def test_each_scan_reaches_the_second_stage_once(rig, run_recipe, tmp_path):
    scans, index = rig.sibling("scans"), rig.sibling("index")
    write_lines(tmp_path / "scans.jsonl", ({"id": n} for n in range(200)))
    jobs = {
        "extract": 'echo $$ extract $QCTL_ID $$ >>log; echo "run $$"; sleep 0.02',
        "store": "read word pid; echo $$ store $QCTL_ID $pid >>log",
    }
    log = run_recipe("A pipeline", [scans, index], jobs, kills_at=(30, 70, 110))
    extracted, stored = ([rest for stage, *rest in log if stage == name] for name in jobs)
    assert sorted(stored) == sorted(map(list, dict(extracted).items()))
    assert (len(stored), len(extracted) > 200, scans.counts(), index.counts()) == (
        200,
        True,
        {},
        {},
    )
