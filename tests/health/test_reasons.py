"""Failure reasons are summarized on one line, and grouped by their pattern."""

import random
import traceback
import uuid

import pytest

from qctl.format import reasons
from qctl.testing import run_jobs
from tests.support.rig import envelope


def reason_for(error):
    """Return the reason that a worker would store for `error`, with a chained traceback."""
    try:
        try:
            raise KeyError("the cause")
        except KeyError as cause:
            raise error from cause
    except Exception as caught:
        return f"exception {type(error).__name__}: {''.join(traceback.format_exception(caught))}"


@pytest.mark.parametrize(
    ("reason", "pattern"),
    [
        ("exit 1: SMTP timeout", None),
        ("exit 137", None),
        ("killed by signal 9", None),
        (
            "exit 22: curl: (22) The requested URL returned error: 503",
            "exit 22: curl: (<*>) The requested URL returned error: 503",
        ),
        ("HTTP 429 for /v1/users/77?page=2", "HTTP 429 for <*>?page=<*>"),
        (
            "HTTPError: 404 Client Error for url: https://a.example/x/1.",
            "HTTPError: 404 Client Error for url: <*>.",
        ),
        ("exit 1: 550 5.1.1 ada@example.org unknown", "exit 1: 550 5.1.1 <*> unknown"),
        ("user 404 not found", "user <*> not found"),
        ("order 6f1c2a9e-0b7d-4c55-9d0e-aaaaaaaaaaaa: no such row", "order <*>: no such row"),
        ("digest deadbeef and 0x7f3a differ", "digest <*> and <*> differ"),
        (
            "connect to 10.0.3.7:5432 and [2001:db8::1]:53 failed",
            "connect to <*> and [<*>]:<*> failed",
        ),
        ("mx.example.org gave up after 30.5s", "<*> gave up after <*>"),
        ("[Errno 2] No such file: '/srv/a b.pdf'", "[Errno 2] No such file: <*>"),
        ("can't read uploads/ada/cv.pdf, and I/O won't work", "can't read <*>, and I/O won't work"),
        (
            "psycopg2.errors.UniqueViolation at 2026-01-02 03:04:05",
            "psycopg2.errors.UniqueViolation at <*>",
        ),
        ("rows 1, 2, 3 are bad", "rows <*> are bad"),
        pytest.param("@." * 100_000, "<*>.", id="a long run of punctuation"),
        (
            '{"level":"error","msg":"card 42 declined here","at":"a"}',
            '{"level":<*>,"msg":"card <*> declined here","at":<*>}',
        ),
        (
            "Error('<Conn at 0x7f>: [Errno 111] Connection refused')",
            "Error('<Conn at <*>>: [Errno 111] Connection refused')",
        ),
        ("Key (username)=(ada) already exists.", "Key (username)=(<*>) already exists."),
        ("cannot open ada.png for cus_QXgPaZbLmKrTwe", "cannot open <*> for <*>"),
        ("Mon Dec 28 10:00:00 2026 upload failed", "<*> upload failed"),
        ("\x1b[31mERROR\x1b[0m An error occurred (403)", "ERROR An error occurred (403)"),
        ("", "(no reason known)"),
    ],
)
def test_a_pattern_replaces_the_variable_parts_of_a_reason(reason, pattern):
    """A `pattern` of None means that the reason is its own pattern."""
    assert reasons.pattern(reason) == (pattern or reason)
    assert reasons.matches(reasons.pattern(reason), reason)


NODE = """exit 1: /app/job.js:3
    throw new TypeError("no such\\nuser");
    ^

TypeError: no such
user
    at send (/app/job.js:3:11)
    at main (/app/job.js:9:1)

Node.js v22.1.0"""
JAVA = """exit 1: Exception in thread "main" java.lang.IllegalStateException: boom
\tat Job.main(Job.java:3)
Caused by: java.io.IOException: disk full
\tat Job.write(Job.java:9)
\t... 1 more"""


@pytest.mark.parametrize(
    ("reason", "summary"),
    [
        (reason_for(ValueError("bad")), "exception ValueError: ... ValueError: bad"),
        (
            reason_for(ValueError("2 errors in User\nname\n  Field required\n\n(See docs)")),
            "exception ValueError: ... ValueError: 2 errors in User name Field required (See docs)",
        ),
        (reason_for(StopIteration("a\nb")), "exception StopIteration: ... StopIteration: a b"),
        (
            reason_for(ExceptionGroup("tasks", [OSError("disk\nfull")])),
            "exception ExceptionGroup: ... OSError: disk full",
        ),
        (NODE, "exit 1: ... TypeError: no such user"),
        (JAVA, "exit 1: ... Caused by: java.io.IOException: disk full"),
        (
            "exit 1: ERROR: no table\nLINE 1: SELECT\n   ^\nHINT: look",
            "exit 1: ... ERROR: no table",
        ),
        ("exit 3: starting\nno route\n", "exit 3: ... no route"),
    ],
    ids=["plain", "lines", "any name", "group", "node", "java", "psql", "no exception"],
)
def test_a_summary_shows_the_exception(reason, summary):
    assert reasons.summary(reason) == summary


def test_an_exception_that_is_too_long_for_a_reason_keeps_the_start_of_its_text(solo):
    def handler(job):
        raise ValueError("the query failed\n" + "a long line of SQL\n" * 500)

    solo.queue.config(max_attempts=1)
    solo.fill("a")
    run_jobs(solo.queue, handler)
    ((pattern, _),) = solo.queue.reasons()
    assert pattern.startswith("exception ValueError: ... ValueError: the query failed a long line")


def test_many_reasons_of_three_causes_make_three_groups_that_can_be_retried(rig):
    rng = random.Random(3)
    causes = [
        lambda: f"exit 1: no mailbox user{rng.randrange(999)}@example.org",
        lambda: f"exit 1: order {uuid.UUID(int=rng.getrandbits(128))} took {rng.random():.2f}s",
        lambda: reason_for(
            ConnectionError(f"10.0.0.{rng.randrange(255)}:5432\nrefused '{rng.random()}'")
        ),
    ]
    for n, claim in enumerate(rig.claimed(range(71))):
        rig.queue.reject(claim, reason=causes[n % 4 % 3]())
    groups = rig.run("inspect", "--by-reason").records
    assert [group["count"] for group in groups] == [35, 18, 18]
    assert all("<*>" not in g["example"] and g["first_at"] < g["last_at"] for g in groups)
    shown = rig.qctl("inspect", "jobs", "--by-reason").out.splitlines()
    assert shown[0].split(maxsplit=1) == ["35", "exit 1: no mailbox <*>"]
    assert shown[1].strip() == f"example: {groups[0]['example']}" and "ago" in shown[2]
    for group in groups:
        retried = rig.run("retry", "--all", "--reason", group["reason"]).record["retried"]
        assert retried == group["count"]


def test_a_pattern_does_not_select_messages_of_a_longer_pattern(solo):
    solo.failed("a", "no user 7")
    solo.failed("b", "no user 8 in the directory")
    solo.failed("c", "")
    for pattern, ids in (
        ("no user <*>", ["a"]),
        ("(no reason known)", ["c"]),
        ("no user", ["a", "b"]),
    ):
        assert [message.id for message in solo.queue.messages(reason=pattern)] == ids


def test_the_finding_of_a_blocked_key_has_the_reason_of_its_failure(rig):
    rig.redis.xadd(
        rig.keys["failed"], {"envelope": "old", "id": "a", "reason": "an old one"}, id="1-0"
    )
    rig.external_pushes = None
    rig.fill("ab", key="acme")
    rig.queue.reject(*rig.queue.claim(), reason=reason_for(ValueError("no such table")))
    expected = (
        "blocked by its failed message a: exception ValueError: ... ValueError: no such table"
    )
    assert expected in rig.qctl("check", code=2).out


def test_a_group_of_delayed_retries_shows_the_times_of_the_failures(solo):
    solo.queue.config(backoff=(3600, 3600))
    solo.push(envelope("published long ago"))
    began = solo.queue.now()
    solo.queue.reject(*solo.queue.claim(), retry=True, reason="db down")
    (group,) = solo.queue.reasons("delayed")
    assert group == ("db down", 1) and began <= group.first_at == group.last_at <= solo.queue.now()
