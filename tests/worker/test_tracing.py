"""A traceparent travels from a publish to its job, and through a hand-on."""

import sys

import pytest

from qctl import Status, Worker
from tests.support.processes import run
from tests.support.rig import envelope

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
FIRST = f"00-{TRACE_ID}-b7ad6b7169203331-01"
SECOND = f"00-{'2' * 32}-{'3' * 16}-00"


@pytest.fixture
def traced(monkeypatch):
    """A function that calls a function while the variable TRACEPARENT is set."""

    def call(traceparent, function, *arguments, **options):
        with monkeypatch.context() as patch:
            patch.setenv("TRACEPARENT", traceparent)
            return function(*arguments, **options)

    return call


@pytest.mark.parametrize("payload", ['{"a":1}', "text", b"\xff"])
@pytest.mark.parametrize("key", [None, "k"])
def test_the_traceparent_does_not_count_in_deduplication(rig, traced, payload, key):
    traced(FIRST, rig.queue.publish, payload, id="a", key=key)
    assert traced(SECOND, rig.queue.publish, payload, id="a", key=key).status is Status.EXISTING
    assert rig.queue.publish(payload, id="a", key=key).status is Status.EXISTING
    assert [(claim.traceparent, claim.key) for claim in rig.consume()] == [(FIRST, key)]


@pytest.mark.parametrize(
    "value",
    [
        *("", "x", FIRST.upper(), f"ff{FIRST[2:]}", f"{FIRST}-1", f'{FIRST[:-1]}"'),
        *(f"00-{'0' * 32}-{'1' * 16}-01", f"00-{'1' * 32}-{'0' * 16}-01"),
    ],
)
def test_an_invalid_traceparent_is_ignored(solo, traced, value):
    traced(value, solo.fill, "a")
    assert b"traceparent" not in solo.redis.lindex(solo.keys["pending"], 0)
    solo.push(envelope("b", traceparent=value))
    assert [claim.traceparent for claim in solo.consume()] == [None, None]


def test_the_traceparent_survives_every_change_of_its_message(rig, traced, tmp_path):
    rig.qctl(
        "publish",
        "jobs",
        "--lines",
        "--id-field=id",
        stdin='{"id":"a"}',
        env={"TRACEPARENT": FIRST},
    )
    rig.queue.reject(*rig.queue.claim(lease=60))
    rig.queue.edit("a", "edited")
    rig.queue.retry(all=True)
    rig.queue.move("moved", state="pending")
    rig.sibling("moved").queue.export(tmp_path / "file")
    copy = rig.sibling("copy")
    copy.queue.import_(tmp_path / "file")
    record = copy.run("claim", "--lease", "1m").record
    assert (record["traceparent"], record["payload"]) == (FIRST, "edited")


def test_a_command_gets_the_traceparent_of_its_own_message_only(solo, traced):
    traced(FIRST, solo.fill, "a")
    solo.fill("b")
    script = 'echo "${TRACEPARENT-none}"'
    assert solo.run("work", "--until-empty", "--", "sh", "-c", script).out == f"{FIRST}\nnone\n"


def test_a_hand_on_passes_the_traceparent_along_with_any_ordering_key(rig, traced):
    keys = [..., None, "k", 'a","payload":', "\\", 'a",']

    def hand_on(job):
        for key in keys:
            job.then("next", {"traceparent": SECOND}, key=key)
            job.then("next", "text", key=key)

    traced(FIRST, rig.queue.publish, "x", id='a,"payload":', key="first")
    Worker(rig.queue, hand_on, until_empty=True).run()
    following = rig.sibling("next")
    assert set(following.ids_by_ordering_key()) == {"first", *keys[2:]}
    claims = following.consume()
    assert [claim.traceparent for claim in claims] == [FIRST] * 12
    assert {claim.key for claim in claims} == {"first", *keys[1:]}


def test_ack_then_passes_on_the_envelopes_traceparent_and_never_the_payloads(rig, traced):
    traced(FIRST, rig.queue.publish, "x")
    rig.queue.publish({"traceparent": SECOND, "more": 1})
    for claim in rig.queue.claim(lease=60, count=2):
        traced(SECOND, rig.queue.ack, claim, then="next", payload="y")
    assert [claim.traceparent for claim in rig.sibling("next").consume()] == [FIRST, None]


def test_without_opentelemetry_a_childs_publish_continues_the_trace(solo, traced, tmp_path):
    (tmp_path / "app.py").write_text(
        "import qctl\n"
        "def run(job): print(job.traceparent); qctl.connect().queue('next').publish('x')"
    )
    traced(FIRST, solo.fill, "a")
    solo.fill("b")
    command = [sys.executable, "-m", "qctl", "work", "jobs", "--until-empty", "--call", "app:run"]
    assert run(command, solo.env, cwd=tmp_path).out == f"{FIRST}\nNone\n"
    assert [claim.traceparent for claim in solo.sibling("next").consume()] == [FIRST, None]
