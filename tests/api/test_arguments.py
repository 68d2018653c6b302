"""How the Python API checks and converts its arguments."""

import asyncio
import io
import sys
import time
from datetime import date, datetime, timedelta
from types import MappingProxyType

import pytest

import qctl
from qctl.connection.transport import Transport
from qctl.input import thresholds
from qctl.ops.config import ThresholdKeywords
from qctl.storage.filters import MessageFilters, build_filter
from tests.support.processes import ROOT, run

MISTAKES = {
    "a payload for a pair": lambda q: q.publish_many([{"to": "ada", "n": 1}]),
    "a mapping for pairs": lambda q: q.publish_many({"id": "payload"}),
    "text for a lease": lambda q: q.claim(lease="30s"),
    "none for a wait": lambda q: q.claim(wait=None),
    "a word for priority": lambda q: q.publish("x", priority="low"),
    "a list of claims": lambda q: q.ack([]),
    "one backoff": lambda q: q.config(backoff=5),
    "a word for retention": lambda q: q.config(id_retention="forever"),
    "a number for an id": lambda q: q.messages(id=5),
    "numbers for ids": lambda q: q.retry(ids=[1]),
    "a date": lambda q: q.retry(all=True, since=date.today()),
    "a time without a zone": lambda q: q.messages(since=datetime.now()),
    "a unix time": lambda q: q.messages(until=time.time()),
    "a name for a queue": lambda q: qctl.Worker("jobs", print),
    "no lease for a worker": lambda q: qctl.Worker(q, print, lease=None),
    "a flag for a count": lambda q: q.claim(count=True),
    "a flag for a delay": lambda q: q.publish("x", delay=True),
    "a word for raw": lambda q: q.publish("x", raw="no"),
    "a word for dry_run": lambda q: q.reclaim(dry_run="no"),
    "a word for all": lambda q: q.retry(all="no"),
    "a word for retry": lambda q: q.reject(retry="no"),
    "a number for pairs": lambda q: q.publish_many(5),
    "one number for ids": lambda q: q.retry(ids=5),
    "a list for an id": lambda q: q.messages(id=["a"]),
    "a list for a state": lambda q: q.messages(["failed"]),
    "a negative timedelta": lambda q: q.publish("x", delay=timedelta(-1)),
    "no ids to purge": lambda q: q.purge("all", ids=[]),
    "a number for a backup": lambda q: q.purge("all", backup=1),
    "a word for a callback": lambda q: q.drain(on_progress="print"),
    "an async callback": lambda q: q.purge("all", confirm=asyncio.sleep),
    "a text file": lambda q: q.publish_lines(io.StringIO("{}")),
    "not a number": lambda q: q.publish({"n": float("nan")}),
    "a descriptor for a file": lambda q: q.import_(0),
    "a list for a field": lambda q: q.publish_lines(io.BytesIO(b"{}"), id_field=["a"]),
    "text for an age": lambda q: q.utopia.reclaim("15m"),
    "a number for a url": lambda q: qctl.connect(6379),
    "a number for a password": lambda q: qctl.connect(password=1234),
    "text for replicas": lambda q: qctl.connect(replicas="1"),
    "text for fsync": lambda q: qctl.connect(fsync="0"),
    "a word for a threshold": lambda q: qctl.connect().check(max_pending="five"),
    "a list of queues": lambda q: qctl.connect().inspect(["jobs"]),
    "a number among the queues": lambda q: qctl.Worker(q, print, also=[1]),
    "a word for on_outage": lambda q: qctl.Worker(q, print, on_outage="halt"),
    "a snooze for a function": lambda q: qctl.Worker(q, print, snooze=5),
    "an async listener": lambda q: qctl.Worker(q, print, on_event=asyncio.sleep),
    "text for a snooze": lambda q: qctl.Snooze("5m"),
    "text for a timeout": lambda q: qctl.connect(timeout="10"),
}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_an_argument_of_the_wrong_kind_is_invalid_input(solo, mistake):
    with pytest.raises(qctl.InvalidInput):
        mistake(solo.queue)
    assert not solo.queue.inspect().exists


UNKNOWN_KEYWORDS = {
    "messages": lambda client, queue, _: queue.messages(raeson="x"),
    "reasons": lambda client, queue, _: queue.reasons(payloads=True),
    "retry": lambda client, queue, _: queue.retry(all=True, owner="web"),
    "move": lambda client, queue, _: queue.move("other", state="all", id="a"),
    "export by ids": lambda client, queue, file: queue.export(file, ids=["a"]),
    "purge": lambda client, queue, file: queue.purge("all", backup=file, raeson="x"),
    "purge, with None": lambda client, queue, _: queue.purge("all", raeson=None),
    "purge by a field of Filter": lambda client, queue, _: queue.purge("all", excluded_ids={"a"}),
    "purge of a PHP list": lambda client, queue, _: queue.purge("utopia-failed", entries=["1-0"]),
    "messages of all queues": lambda client, queue, _: client.messages(id="a"),
    "config": lambda client, queue, _: queue.config(max_attempts=1, max_pendign=5),
    "check": lambda client, queue, _: client.check(max_pendign=5),
}


@pytest.mark.parametrize("call", UNKNOWN_KEYWORDS.values(), ids=UNKNOWN_KEYWORDS)
def test_an_unknown_keyword_is_a_type_error_before_any_io(solo, call, monkeypatch, tmp_path):
    def fail(*arguments, **options):
        pytest.fail("a command was sent")

    with monkeypatch.context() as patch, pytest.raises(TypeError, match="unexpected keyword"):
        patch.setattr(Transport, "run", fail)
        call(solo.client, solo.queue, tmp_path / "file")
    assert not (tmp_path / "file").exists()


@pytest.mark.parametrize("keyword", MessageFilters.__annotations__)
def test_every_declared_filter_is_validated_and_none_means_no_filter(keyword):
    assert build_filter({keyword: None}) == build_filter({})
    with pytest.raises(qctl.InvalidInput):
        build_filter({keyword: object()})


def test_every_threshold_has_a_keyword():
    assert list(ThresholdKeywords.__annotations__) == list(thresholds.METRIC_BY_PARAMETER)


def test_an_exception_is_accepted_as_a_reason(solo):
    solo.queue.reject(*solo.claimed("a"), reason=OSError("disk full"))
    assert [message.reason for message in solo.queue.messages()] == ["disk full"]


def test_a_timedelta_is_accepted_for_every_duration(solo):
    hour, queue = timedelta(hours=1), solo.connect(timeout=timedelta(seconds=5))
    policy = queue.config(backoff=(hour, 2 * hour), id_retention=24 * hour)
    assert (policy.backoff, policy.id_retention) == ((3600, 7200), 86400)
    solo.fill("a")
    (claim,) = queue.claim(lease=hour, wait=hour)
    (claimed,) = queue.messages("claimed", since=hour)
    assert claimed.lease_until - claimed.claimed_at == hour
    assert queue.drain(max_time=hour, older_than=hour).reclaimed == 0
    queue.renew(claim, lease=2 * hour)
    queue.release(claim, delay=hour)
    queue.publish("x", delay=hour)
    assert [round((m.due_at - queue.now()) / hour) for m in queue.messages("delayed")] == [1, 1]
    assert list(queue.messages(until=hour)) == []


BINARY = [b"{\x93\x01\xff", b"[\x00\x01", b' {"a":"\xe9"}', b"\xff\xfe{\x00\x00", b"{\0}\0"]


@pytest.mark.parametrize("data", BINARY)
def test_binary_data_that_resembles_json_is_accepted_by_the_api_but_needs_raw_in_the_cli(
    solo, data
):
    solo.queue.publish(data)
    solo.queue.publish_many([("many", data)])
    assert [claim.payload for claim in solo.consume()] == [data, data]
    assert "--raw" in solo.run("publish", stdin=data, code=2).err


@pytest.mark.parametrize("text", [b'{"cut": ', '{"a":\x00}', "[1,".encode("utf-16")])
def test_text_that_is_bad_json_is_still_refused(solo, text):
    with pytest.raises(qctl.InvalidInput, match="not valid JSON"):
        solo.queue.publish(text)


def test_any_mapping_is_a_payload(solo):
    solo.queue.publish(MappingProxyType({"to": "ada"}))
    assert solo.consume()[0].payload == b'{"to":"ada"}'


@pytest.mark.parametrize("error", [OSError("the cursor broke"), qctl.NotFound("gone")])
def test_publish_many_says_what_it_had_published_when_its_source_fails(solo, error):
    def source():
        yield from ((str(n), "x") for n in range(1500))
        raise error

    with pytest.raises(type(error)) as caught:
        solo.queue.publish_many(source())
    assert [result.id for result in caught.value.partial] == solo.ids() == [*map(str, range(1500))]


def test_publish_many_says_what_it_had_published_when_it_is_interrupted(solo):
    def source():
        yield from ((str(n), "x") for n in range(1500))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        solo.queue.publish_many(source())
    assert [result.id for result in caught.value.partial] == solo.ids() == [*map(str, range(1000))]


TYPED = """
from datetime import timedelta
from typing import TypedDict

import qctl

class Mail(TypedDict):
    to: str

mail: Mail = {"to": "ada"}
queue = qctl.connect().queue("mail")
published: qctl.Published = queue.publish(mail, delay=timedelta(hours=1))
queue.publish_many([("a", mail)])
queue.publish(mail, delay="1h")
count: str = queue.purge("failed").purged

async def main() -> None:
    queue = qctl.aio.connect().queue("mail")
    await queue.publish(mail)
    async for message in queue.messages():
        message.nothing
"""


@pytest.mark.long
def test_mypy_accepts_a_typed_dict_payload_and_checks_the_blocking_and_asyncio_apis(tmp_path):
    (tmp_path / "app.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "app.py"]
    report = run(command, {"MYPYPATH": str(ROOT)}, cwd=tmp_path, code=1).out
    codes = [line.rpartition("[")[2] for line in report.splitlines() if ": error:" in line]
    assert codes == ["arg-type]", "assignment]", "attr-defined]"], report
