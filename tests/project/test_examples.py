"""Runs each example of the manual that no other test does. A new one has to be given a place."""

import contextlib
import json
import re
import signal
import sys

import pytest
import trustme

from qctl.testing.sandbox import free_port, wait_until
from tests.support import systems
from tests.support.docs import examples
from tests.support.processes import ROOT, Background, Terminal, run
from tests.support.rig import Rig, envelope

EXAMPLES = examples()
ELSEWHERE = (
    r"tutorial\.md",  # test_tutorial.py
    r"commands\.md: [a-z]+$",  # test_command_examples.py
    r"runbook\.md",  # test_runbook.py
    r"python\.md|recipes\.md: (A (deploy|backfill|claim|cron)|.* systemd)",  # test_docs.py
    r"recipes\.md: (Migrations|Calls to an API|A pipeline)",  # test_recipes_under_kills.py
    r".*: Minimal ACL permissions|appwrite\.md: Recover .* 2$",  # where acl_rules is called
)
NEED_CONTAINERS = r"docker\.md|appwrite\.md: Recover .*Appwrite$|recipes\.md: Long jobs under Kub"
_here = set()


def example(name):
    _here.add(name)
    return EXAMPLES[name]


def about(argument, *names):
    return pytest.mark.parametrize(argument, ["".join(map(example, names))], ids=["as written"])


@pytest.fixture
def site(server):
    site = systems.Site(server.url)
    with site.client:
        yield site


@pytest.fixture
def shell(site, tmp_path):
    def follow(script, **variables):
        return run(["bash", "-ec", script], {"QCTL_URL": site.url} | variables, cwd=tmp_path).out

    return follow


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@about("script", "health.md: Health checks and alerts")
def test_two_queues_share_one_probe(shell, site, script):
    site.client.queue("nightly").publish("x")
    said = shell(f"{script.strip()} || [ $? = 2 ]").splitlines()[-1]
    assert said.startswith("QCTL CRITICAL - payments: 0 workers, fewer than 2 |")


@about("script", "replace.md: Debounce or reschedule a message")
def test_the_later_of_two_publishes_wins(shell, site, script):
    assert shell(script).startswith("enqueued doc-42\nreplaced doc-42\nsearch doc-42: delayed\n")
    (message,) = site.client.queue("search").messages(payloads=True)
    assert message.json()["version"] == 2


@about("text", "README.md: qctl")
def test_the_readme_names_targets_that_exist(text):
    run(["make", "--dry-run", *re.findall(r"^make (\S+)", text, re.M)], cwd=ROOT)
    assert "[fast]" in text and "\nfast = " in (ROOT / "pyproject.toml").read_text()


@pytest.mark.parametrize(
    "script",
    [
        example("README.md: Rescue what is stuck on any Redis"),
        example("foreign.md: Rescue stuck jobs of Celery, RQ, BullMQ or Redis Streams"),
    ],
    ids=["README", "foreign"],
)
def test_a_survey_and_a_rescue(site, script):
    queue = systems.RQ(site)
    queue.strand("a")
    command = ["sh", "-ec", script.replace("redis://any-redis", site.url)]
    with contextlib.closing(Terminal(command)) as terminal:
        terminal.expect("Requeue 1 stuck job of rq mail")
        terminal.type("y\n")
        assert "rescue rq mail" in terminal.wait()
    assert queue.queued() == ["a"]


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        (
            example("README.md: Run reliable jobs from a shell"),
            'enqueued welcome-42\nexisting welcome-42\n{"to":"ada"}',
        ),
        (example("order.md: Run messages in order"), 'ada {"deposit":5}\nada {"withdraw":5}\n'),
        (
            example("limits.md: Set a rate limit or a concurrency limit"),
            "max-running off, rate off\n",
        ),
        (example("pipelines.md: Chain queues into a pipeline"), "PAGE ONE"),
        (example("input.md: CSV") + "qctl claim dunning", '{"id":"007","owes":"1,50"}'),
    ],
    ids=["README", "order", "limits", "pipelines", "input"],
)
def test_one_that_needs_nothing_but_a_server(shell, script, printed):
    assert printed in shell(script)


@about("script", "input.md: Publish from a file or a pipe")
def test_publishing_the_same_lines_twice_adds_nothing(shell, site, script):
    shell(script)
    shell(script)
    assert [message.id for message in site.client.queue("mail").messages()] == ["a", "b"]


@about("text", "README.md: Use it from Python")
def test_the_readmes_worker(site, text):
    assert run([sys.executable, "-c", text], {"QCTL_URL": site.url}).out == "sending to bob\n"


@pytest.mark.parametrize(
    ("script", "names"),
    [
        (example("workers.md: Run jobs with a worker"), ["thumbnails"]),
        (example("workers.md: Several queues"), ["urgent", "normal", "bulk"]),
    ],
    ids=["one queue", "several"],
)
@about("job", "workers.md: Worker status and job progress")
def test_a_worker_whose_jobs_tell_of_progress(site, tmp_path, script, names, job):
    queues = [site.client.queue(name) for name in names]
    for name in ("resize.sh", "run.sh"):
        program(tmp_path / name, f"n=1 total=2\n{job}until [ -e go ]; do sleep 0.05; done")
    for queue in queues:
        queue.publish("x")

    def told():
        return [message.progress for queue in queues for message in queue.messages()]

    command = ["sh", "-c", f"exec {script}"]
    with contextlib.closing(Background(command, {"QCTL_URL": site.url}, cwd=tmp_path)) as worker:
        wait_until(lambda: told() == ["frame 1 of 2"] * len(names), "their progress")
        (tmp_path / "go").touch()
        worker.signal(signal.SIGTERM)
        worker.wait()
    assert told() == []


@about("text", "history.md: Find out what happened to a message")
def test_a_story_and_a_result(site, shell, tmp_path, text):
    with Rig(site.url, "mail", "qctl") as mail:
        mail.failed(["welcome-42"], "no address")
        mail.start("work", "reports", "--", "echo", "1,2")
        assert shell(text).count("no address") >= 2
    assert (tmp_path / "may.csv").read_text() == "1,2\n"


@about("text", "commands.md: Ids and receipts from stdin")
def test_a_listing_piped_into_a_retry(site, shell, text):
    with Rig(site.url, "mail", "qctl") as mail:
        for id, owner in (("a", "web-3:1"), ("b", "web-4:1")):
            mail.queue.reject(*mail.claimed([id], owner=owner))
        shell(text)
        assert (mail.ids(), mail.ids("failed")) == (["a"], ["b"])


@about("text", "commands.md: completion")
def test_installing_completion(tmp_path, text):
    (tmp_path / ".config/fish/completions").mkdir(parents=True)
    bash, zsh, fish = text.splitlines()
    home = {"HOME": str(tmp_path)}
    assert "qctl" in run(["bash", "-ec", f"{bash}; complete -p qctl"], home).out
    run(["zsh", "-ec", f"fpath=($HOME); {zsh}"], home)
    run(["fish", "-c", fish], home)
    for name, folder in (("_qctl", "."), ("qctl.fish", ".config/fish/completions")):
        assert (tmp_path / folder / name).read_text() == (ROOT / "completions" / name).read_text()


@about("text", "connections.md: URLs")
def test_tls_with_a_client_certificate(box, tmp_path, text):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    own = authority.issue_cert("localhost").private_key_and_cert_chain_pem
    own.write_to_path(tmp_path / "client.pem")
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


@about("steps", *(f"appwrite.md: Recover a self-hosted Appwrite {n}" for n in range(3, 8)))
def test_the_appwrite_guide(site, shell, tmp_path, steps):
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


@about("text", "format.md: The pending list and the envelope")
def test_the_envelopes_can_be_claimed(solo, text):
    solo.push(*text.splitlines())
    claims = [(claim.payload, claim.attempt) for claim in solo.consume()]
    assert claims == [(b'{"to":"ada"}', 1), (b"hello", 3)]


def test_every_example_has_its_place():
    others = re.compile("|".join([*ELSEWHERE, NEED_CONTAINERS]))
    assert [name for name in EXAMPLES if name not in _here and not others.match(name)] == []
