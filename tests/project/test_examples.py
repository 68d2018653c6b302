"""Runs each example of the manual that no other file tests. An example without a test fails."""

import contextlib
import json
import re
import signal
import sys

import pytest
import trustme

from qctl.testing.sandbox import free_port, wait_until
from tests.support import systems
from tests.support.docs import code, examples, text_of
from tests.support.processes import ROOT, Background, Terminal, run
from tests.support.rig import Rig, envelope

EXAMPLES = examples()
TESTED_ELSEWHERE = (
    r"tutorial\.md",  # test_tutorial.py
    r"commands\.md: [a-z]+$",  # test_command_examples.py
    r"(children|child-protocol|frameworks|from-celery-or-rq)\.md",  # test_child_examples.py
    r"runbook\.md",  # test_runbook.py
    r"python\.md|recipes\.md: (A (deploy|backfill|claim|cron)|.* systemd)",  # test_docs.py
    r"recipes\.md: (Migrations|Calls to an API|A pipeline)",  # test_recipes_under_kills.py
    r".*: Minimal ACL permissions|appwrite\.md: Recover .* 2$",  # the tests that call acl_rules
)
NEED_CONTAINERS = r"docker\.md|appwrite\.md: Recover .*Appwrite$|recipes\.md: Long jobs under Kub"
_tested_here = set()


def example(name):
    """Return the code of an example, and record that this file tests the example."""
    _tested_here.add(name)
    return EXAMPLES[name]


def with_example(argument, *names):
    """Decorate a test, to pass it the joined code of the named examples as `argument`."""
    return pytest.mark.parametrize(argument, ["".join(map(example, names))], ids=["as written"])


@pytest.fixture
def site(server):
    """A `Site` on a private server."""
    site = systems.Site(server.url)
    with site.client:
        yield site


@pytest.fixture
def shell(site, tmp_path):
    """A function that runs a bash script against `site`, in `tmp_path`, and returns its stdout."""

    def run_script(script, **variables):
        return run(["bash", "-ec", script], {"QCTL_URL": site.url} | variables, cwd=tmp_path).out

    return run_script


def write_script(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@with_example("script", "health.md: Health checks and alerts")
def test_the_health_example_checks_two_queues_in_one_command(shell, site, script):
    site.client.queue("nightly").publish("x")
    last_line = shell(f"{script.strip()} || [ $? = 2 ]").splitlines()[-1]
    assert last_line.startswith("QCTL CRITICAL - payments: 0 workers, fewer than 2 |")


@with_example("script", "replace.md: Debounce or reschedule a message")
def test_the_later_of_two_publishes_wins(shell, site, script):
    assert shell(script).startswith("enqueued doc-42\nreplaced doc-42\nsearch doc-42: delayed\n")
    (message,) = site.client.queue("search").messages(payloads=True)
    assert message.json()["version"] == 2


@with_example("text", "README.md: Install")
def test_the_readme_names_targets_that_exist(text):
    run(["make", "--dry-run", *re.findall(r"^make (\S+)", text, re.M)], cwd=ROOT)
    assert "[fast]" in text and "\nfast = " in (ROOT / "pyproject.toml").read_text()


@pytest.mark.parametrize(
    "script",
    [
        example("README.md: Rescue what is stuck on any Redis"),
        example("foreign.md: Rescue stuck jobs of other queue systems"),
    ],
    ids=["README", "foreign"],
)
def test_the_survey_and_rescue_example_requeues_a_stuck_job(site, script):
    queue = systems.RQ(site)
    queue.add_stuck("a")
    command = ["sh", "-ec", script.replace("redis://any-redis", site.url)]
    with contextlib.closing(Terminal(command)) as terminal:
        terminal.expect("Requeue 1 stuck job of rq mail")
        terminal.type("y\n")
        assert "rescue rq mail" in terminal.wait()
    assert queue.queued() == ["a"]


@with_example("script", "foreign.md: Keep watching")
def test_the_watcher_example_requeues_a_job_after_its_full_wait(site, script):
    queue = systems.Sidekiq(site, "default")
    queue.add_stuck("a")
    command = ["sh", "-c", f"exec {script}"]
    with contextlib.closing(Background(command, {"QCTL_URL": site.url})) as watcher:
        wait_until(lambda: "ids: a" in watcher.out, "the rescue")
        watcher.signal(signal.SIGTERM)
        watcher.wait(0)
    assert queue.queued() == ["a"]


@with_example("script", "foreign.md: Back up and restore")
def test_the_backup_example_restores_a_lost_job(site, script, tmp_path):
    queue = systems.RQ(site)
    queue.add_stuck("a")
    rescue, restore = script.splitlines()
    run(["sh", "-c", rescue], {"QCTL_URL": site.url}, cwd=tmp_path)
    site.on_each("FLUSHALL")
    run(["sh", "-c", restore], {"QCTL_URL": site.url}, cwd=tmp_path)
    assert queue.queued() == ["a"]


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        (
            example("README.md: qctl") + example("README.md: When a job fails"),
            code(text_of("README.md"), "text")[0],
        ),
        (example("order.md: Run messages in order"), 'ada {"deposit":5}\nada {"withdraw":5}\n'),
        (
            example("limits.md: Set a rate limit or a concurrency limit"),
            "max-running off, rate off\n",
        ),
        (example("pipelines.md: Chain queues into a pipeline"), "PAGE ONE"),
        (example("input.md: CSV") + "qctl claim dunning", '{"id":"007","owes":"1,50"}'),
        (example("README.md: Schedules and batches"), "batch may is complete: 2 of 2 done"),
        (example("batches.md: Know when many messages are done"), '"total":2,"done":2,'),
        (
            example("schedules.md: Run a job on a schedule")
            + example("schedules.md: Check on a schedule"),
            "removed nightly",
        ),
    ],
    ids=["README", "order", "limits", "pipelines", "input", "README 2", "batches", "schedules"],
)
def test_an_example_that_needs_only_a_server_prints_the_expected_text(shell, script, printed):
    assert printed in shell(script)


@with_example("script", "input.md: Publish from a file or a pipe")
def test_publishing_the_same_lines_twice_adds_nothing(shell, site, script):
    shell(script)
    shell(script)
    assert [message.id for message in site.client.queue("mail").messages()] == ["a", "b"]


@pytest.mark.parametrize(
    ("program", "printed"),
    [
        (example("README.md: Use it from Python"), "sending to bob\n"),
        (example("batches.md: Add messages from a job"), "4\n"),
        (example("schedules.md: From Python"), r"created \S+ 0[01]:[03]0:00\+00:00\n"),
    ],
    ids=["README", "batches", "schedules"],
)
def test_a_python_example_prints_the_expected_text(site, program, printed):
    assert re.fullmatch(printed, run([sys.executable, "-c", program], {"QCTL_URL": site.url}).out)


@pytest.mark.parametrize(
    ("script", "names"),
    [
        (example("workers.md: Run jobs with a worker"), ["thumbnails"]),
        (example("workers.md: Several queues"), ["urgent", "normal", "bulk"]),
    ],
    ids=["one queue", "several"],
)
@with_example("job", "workers.md: Worker status and job progress")
def test_the_worker_examples_report_the_progress_of_their_jobs(site, tmp_path, script, names, job):
    queues = [site.client.queue(name) for name in names]
    for name in ("resize.sh", "run.sh"):
        write_script(tmp_path / name, f"n=1 total=2\n{job}until [ -e go ]; do sleep 0.05; done")
    for queue in queues:
        queue.publish("x")

    def reported_progress():
        return [message.progress for queue in queues for message in queue.messages()]

    command = ["sh", "-c", f"exec {script}"]
    with contextlib.closing(Background(command, {"QCTL_URL": site.url}, cwd=tmp_path)) as worker:
        wait_until(lambda: reported_progress() == ["frame 1 of 2"] * len(names), "their progress")
        (tmp_path / "go").touch()
        worker.signal(signal.SIGTERM)
        worker.wait()
    assert reported_progress() == []


@with_example("text", "history.md: Find out what happened to a message")
def test_the_history_example_shows_a_failure_reason_and_saves_a_result(site, shell, tmp_path, text):
    with Rig(site.url, "mail", "qctl") as mail:
        mail.failed(["welcome-42"], "no address")
        mail.start("work", "reports", "--", "echo", "1,2")
        assert shell(text).count("no address") >= 2
    assert (tmp_path / "may.csv").read_text() == "1,2\n"


@with_example("text", "commands.md: Ids and receipts from stdin")
def test_a_listing_can_be_piped_into_a_retry(site, shell, text):
    with Rig(site.url, "mail", "qctl") as mail:
        for id, owner in (("a", "web-3:1"), ("b", "web-4:1")):
            mail.queue.reject(*mail.claimed([id], owner=owner))
        shell(text)
        assert (mail.ids(), mail.ids("failed")) == (["a"], ["b"])


@with_example("text", "commands.md: completion")
def test_the_completion_example_installs_for_bash_zsh_and_fish(tmp_path, text):
    (tmp_path / ".config/fish/completions").mkdir(parents=True)
    bash, zsh, fish = text.splitlines()
    home = {"HOME": str(tmp_path)}
    assert "qctl" in run(["bash", "-ec", f"{bash}; complete -p qctl"], home).out
    run(["zsh", "-ec", f"fpath=($HOME); {zsh}"], home)
    run(["fish", "-c", fish], home)
    for name, folder in (("_qctl", "."), ("qctl.fish", ".config/fish/completions")):
        assert (tmp_path / folder / name).read_text() == (ROOT / "completions" / name).read_text()


@with_example("text", "connections.md: URLs")
def test_tls_with_a_client_certificate(box, tmp_path, text):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    certificate = authority.issue_cert("localhost").private_key_and_cert_chain_pem
    certificate.write_to_path(tmp_path / "client.pem")
    files = {"ca-cert": "ca.pem", "cert": "client.pem", "key": "client.pem"}
    flags = [
        x for kind, name in files.items() for x in (f"--tls-{kind}-file", f"{tmp_path}/{name}")
    ]
    server = box.server("--tls-port", str(port), *flags)
    server.command("ACL", "SETUSER", "worker", "on", ">secret", "~*", "+@all")
    server.command("LPUSH", "qctl.queue.mail", envelope("a"))
    (tmp_path / "redis").write_text("secret\n")
    script = text.replace("redis.internal", f"localhost:{port}").replace("/run/secrets/", "")
    assert "mail" in run(["sh", "-ec", script], cwd=tmp_path).out


@with_example("steps", *(f"appwrite.md: Recover a self-hosted Appwrite {n}" for n in range(3, 8)))
def test_the_appwrite_guide_recovers_stuck_failed_and_orphaned_jobs(site, shell, tmp_path, steps):
    acked, orphan = re.findall(r"\b[0-9a-f]{14}\.[0-9]{8}\b", steps)
    for name, part, pid in (
        ("v1-mails", "processing", acked),
        ("v1-mails", "failed", "failed"),
        ("v1-mails", None, orphan),
        ("v1-mails", None, "left-over"),
        ("database_db_main", "processing", "stranded"),
    ):
        site.ask("SET", f"utopia-queue.jobs.{name}.{pid}", envelope(pid))
        if part:
            site.ask("LPUSH", f"utopia-queue.{part}.{name}", pid)
    assert acked in shell(steps, QCTL_NAMESPACE="utopia-queue")
    for name, pids in (("v1-mails", [orphan, "failed"]), ("database_db_main", ["stranded"])):
        pending = site.ask("LRANGE", f"utopia-queue.queue.{name}", 0, -1)
        assert [json.loads(each)["recovered_from"] for each in pending] == pids
    assert "left-over" in (tmp_path / "orphans.jsonl").read_text()


@with_example("text", "format.md: The pending list and the envelope")
def test_the_documented_envelopes_can_be_claimed(solo, text):
    solo.push(*text.splitlines())
    claims = [(claim.payload, claim.attempt) for claim in solo.consume()]
    assert claims == [(b'{"to":"ada"}', 1), (b"hello", 3)]


def test_every_example_is_tested_or_needs_containers():
    others = re.compile("|".join([*TESTED_ELSEWHERE, NEED_CONTAINERS]))
    assert [name for name in EXAMPLES if name not in _tested_here and not others.match(name)] == []
