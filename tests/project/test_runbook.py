"""Stages each incident of the runbook, and follows the runbook's commands to detect and fix it.

Each test is named after its heading in runbook.md. `test_every_incident_is_staged` depends on that.
"""

import re
import signal

import pytest

from qctl.testing.sandbox import wait_until
from tests.support import servers
from tests.support.docs import shell, text_of
from tests.support.rig import Rig, envelope

HOUR = 3600


@pytest.fixture
def mail(solo):
    """The queue named mail, which the runbook's commands use."""
    return solo.sibling("mail")


@pytest.fixture
def follow(mail, tmp_path):
    """A function that runs the commands under a runbook heading, and returns their stdout."""
    return lambda heading, **options: shell(mail, "runbook.md", heading, tmp_path, **options).out


def test_every_incident_is_staged():
    headings = re.findall(r"^## (.*)", text_of("runbook.md"), re.M)
    assert [h for h in headings if f"test_{h.lower().replace(' ', '_')}" not in globals()] == []


def test_nobody_is_working(mail, follow):
    worker = mail.work("true", "--lease", "600ms")
    wait_until(lambda: mail.queue.inspect().workers, "the worker")
    worker.signal(signal.SIGKILL)
    wait_until(lambda: not mail.queue.inspect().workers, "its death")
    mail.redis.zincrby(mail.keys["workers"], -600_000, mail.queue.workers()[0].worker)
    mail.push(envelope("a", timestamp=mail.now() // 1000 - 600))
    assert "! mail: nobody serves" in mail.qctl("inspect").out
    assert "mail: nobody serves its backlog of 1" in follow("Runbook", code=2)
    assert re.search(rf":{worker.pid} +dead", follow("Nobody is working"))


def test_a_job_hangs(mail, follow):
    mail.fill(["welcome-42"])
    worker = mail.work('echo rendering >"$QCTL_PROGRESS"; sleep 100', "--heartbeat", "100ms")
    wait_until(lambda: any(m.progress for m in mail.queue.messages("claimed")), "its progress")
    mail.qctl("check", "--max-job-time", "1ms", code=2)
    assert re.search(r"rendering \(\w+ ago\)", follow("A job hangs"))
    worker.wait_for("cancelled")
    assert follow("Runbook").startswith("QCTL OK")


def test_delayed_messages_are_overdue(mail, follow):
    mail.fill("a", delay=HOUR)
    mail.make_due()
    mail.fill("b", delay=HOUR)
    assert "! mail: 1 delayed message overdue" in mail.qctl("inspect").out
    assert "overdue" in follow("Runbook", code=2)
    follow("Delayed messages")
    assert mail.ids() == ["a", "b"]


def test_a_host_is_dead(mail, solo, follow):
    mail.claimed("a", owner="web-3:41")
    mail.claimed("b", owner="web-4:41")
    solo.claimed("c", owner="web-3:42", lease=None)
    assert "on web-3:42" in mail.qctl("inspect").out
    follow("A host is dead")
    assert (mail.ids(), mail.ids("claimed"), solo.ids()) == (["a"], ["b"], ["c"])


def test_a_message_kills_its_workers(mail, follow):
    mail.fill(["welcome-42"])
    for _ in range(2):
        mail.work("kill -KILL $PPID").wait(-signal.SIGKILL)
        mail.expire(*mail.queue.messages("claimed"))
        mail.queue.drain()
    assert "reclaimed   mail welcome-42 attempt 2" in follow("A message kills")
    assert [(c.attempt, c.json()) for c in mail.consume()] == [(1, {"to": "ada@example.org"})]


def test_one_tenant_has_stopped(mail, follow):
    mail.fill("ab", key="acme")
    mail.queue.reject(*mail.queue.claim(), reason="no such table")
    assert "qctl retry mail --key acme" in mail.qctl("inspect").out
    assert "blocked by its failed message a: no such table" in mail.qctl("check", code=2).out
    assert "no such table" in follow("One tenant")
    assert [claim.id for claim in mail.consume()] == ["a", "b"]


def test_many_messages_fail(mail, follow):
    mail.failed("ab", "exit 1: SMTP timeout")
    mail.failed("c", "exit 2: no address")
    assert "2  exit 1: SMTP timeout" in follow("Many messages")
    assert (mail.ids(), mail.ids("failed")) == (["a", "b"], ["c"])


def test_a_customer_asks(mail, solo, follow):
    for rig, id, customer in ((mail, "welcome-42", 42), (solo, "invoice", 42), (solo, "other", 7)):
        rig.queue.publish({"customer": {"id": customer}}, id=id)
    mail.queue.reject(*mail.queue.claim(), retry=True, reason="mailbox full")
    output = follow("A customer asks")
    assert [text in output for text in ("invoice", "other", "mailbox full")] == [True, False, True]


def test_one_customer_floods_a_queue(mail, follow):
    mail.queue.publish_many((str(n), {"customer": {"id": 42 if n else 7}}) for n in range(300))
    follow("One customer")
    assert (mail.ids(), mail.sibling("mail-bulk").ids()) == (["0"], [*map(str, range(1, 300))])


def test_redis_is_full(own, tmp_path):
    mail = own.sibling("mail")
    own.sibling("old-mail").fill("a")
    mail.redis.xadd(mail.keys["failed"], {"envelope": envelope("old"), "id": "old"}, id="1-0")
    mail.external_pushes = 1
    servers.fill_memory(own.redis)
    assert "out of memory" in mail.qctl("check", code=2).out
    shell(mail, "runbook.md", "Redis is full", tmp_path)
    assert (own.client.queues(), mail.counts(), len(list(tmp_path.glob("old-*")))) == (
        ["mail"],
        {},
        2,
    )


def test_a_redis_key_is_lost(mail, follow):
    mail.fill("abc")
    mail.redis.delete(mail.keys["pending"])
    mail.external_pushes = None
    assert "3 messages are missing" in follow("Runbook", code=2)
    follow("A Redis key is lost")
    assert follow("Runbook").startswith("QCTL OK")


def test_moving_a_queue(mail, cluster, follow):
    mail.failed("f")
    mail.claimed("c")
    mail.fill("p")
    with Rig(cluster, "mail", mail.namespace) as new:
        follow("Moving", variables={"OLD": mail.url, "NEW": cluster})
        assert (mail.ids(None), new.ids(None)) == ([], ["p", "c", "f"])
