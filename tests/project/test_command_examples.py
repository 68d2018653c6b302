"""Runs the example that each entry of the command reference begins with."""

import contextlib

import pytest

import qctl
from tests.support import systems
from tests.support.commands import every_command
from tests.support.docs import examples
from tests.support.processes import Terminal, run
from tests.support.rig import Rig, envelope

EXAMPLES = examples()
# For each command, a piece of text that its example must print.
EXPECTED_OUTPUT = {
    "publish": "enqueued welcome-44",
    "work": '{"n":"welcome-43"}',
    "inspect": "no address",
    "survey": "stuck-job",
    "rescue": "1 requeued",
    "utopia": "1 retried",
    "status": "no address",
    "wait": "12 pages",
    "log": "no address",
    "workers": "stopped",
    "check": "QCTL OK",
    "metrics": 'queue="mail"',
    "doctor": "something needs attention",
    "retry": "1 retried",
    "cancel": "cancelled welcome-43",
    "edit": "edited welcome-42",
    "move": "1 moved",
    "quarantine": "quarantined welcome-43",
    "drain": "1 reclaimed",
    "reclaim": "1 reclaimed",
    "config": "max-attempts 5",
    "schedule": "created nightly",
    "pause": "paused",
    "resume": "resumed",
    "export": '"messages":3',
    "import": "3 imported",
    "purge": "1 purged",
    "delete": "deleted",
    "claim": '"id":"welcome-43"',
    "ack": "acked",
    "reject": "retrying",
    "release": "released",
    "renew": "renewed",
    "sandbox": "enqueued first",
}


@pytest.fixture
def environment(server):
    """Environment variables for a server with the queues and messages that the examples name."""
    with Rig(server.url, "mail", "qctl") as mail:
        mail.external_pushes = None
        mail.failed(["welcome-42"], "no address")
        mail.expired(["welcome-41"])
        mail.fill(["welcome-43"])
        reports = mail.client.queue("reports")
        reports.publish("May", id="may", track=True)
        qctl.Worker(reports, lambda job: "12 pages", until_empty=True).run()
        site = systems.Site(server.url)
        with site.client:
            systems.RQ(site).add_stuck("stuck-job")
            site.ask("SET", "utopia-queue.jobs.v1-mails.a", envelope("a"))
            site.ask("LPUSH", "utopia-queue.failed.v1-mails", "a")
        yield {"QCTL_URL": server.url}


@pytest.mark.parametrize("command", EXPECTED_OUTPUT)
def test_the_example_works(environment, tmp_path, command):
    script = EXAMPLES[f"commands.md: {command}"]
    result = run(["bash", "-eo", "pipefail", "-c", script], environment, cwd=tmp_path)
    assert EXPECTED_OUTPUT[command] in result.out + result.err


def test_the_example_of_top_works(environment):
    command = ["sh", "-ec", EXAMPLES["commands.md: top"]]
    with contextlib.closing(Terminal(command, environment)) as terminal:
        terminal.expect("reports")
        terminal.type("q")
        terminal.wait()


def test_every_command_has_an_example():
    tested_separately = {"top", "completion"}
    assert {
        name.split()[0] for name in every_command()
    } == EXPECTED_OUTPUT.keys() | tested_separately
