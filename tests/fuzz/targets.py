"""The fuzz targets. Each one passes arbitrary bytes to a parser, and checks the result."""

import gzip
import io
import itertools
import json
import math
from contextlib import suppress
from functools import cache

from qctl import Claim, InvalidInput, Job
from qctl.cli.filters import FilterOptions
from qctl.foreign import json_text, kombu
from qctl.format import checks, envelope, igbinary
from qctl.input import durations, rates, sizes, thresholds, times, timing, values
from qctl.input.stream import InputStream
from qctl.input.table.options import TableOptions
from qctl.input.table.reader import TableReader
from qctl.storage.filters import build_filter
from qctl.testing.sandbox import Sandbox
from qctl.worker import consumer
from qctl.worker.children.answers import Answer
from qctl.worker.children.child import BadAnswer
from tests.support import systems

TARGETS = {}  # by name, the target's function and its sample inputs


def target(*samples):
    def register(function):
        TARGETS[function.__name__] = function, samples
        return function

    return register


def _text(data):
    return data.decode(errors="surrogateescape")  # as Python decodes command-line arguments


def _read_records(read, data):
    """Return the records that `read` finds, with an error's cause in place of each bad record.

    If an error stops the reading, its cause is the last item.
    """
    found = []
    try:
        for records in read(InputStream(io.BytesIO(data))):
            found += (each if isinstance(each, bytes) else each.cause for *_, each in records)
    except InvalidInput as error:
        found.append(error.cause)
    return found


def _read_json_values(data):
    return _read_records(lambda stream: values.read_records(stream, checks.MAX_PAYLOAD_BYTES), data)


def _parse_json_exactly(data):
    """Parse JSON, and keep each number as its original text. Return None for invalid JSON."""
    with suppress(ValueError, RecursionError):
        return json.loads(data.decode(), parse_int=str, parse_float=str, parse_constant=int)
    return None


@target(b'[{"a":[1,"]"]},\r\n {"b":"\\"}"}]', b'{"a":1}\n{\n  "b": [2]\n}\n', b"\xff\xfe[\0]\0")
def arrays(data):
    found, expected = _read_json_values(data), _parse_json_exactly(data)
    if isinstance(expected, list) and all(isinstance(each, dict) for each in expected):
        assert [_parse_json_exactly(each) for each in found] == expected


@target(b'id,name\r\n1,"a,""b""\nc"\r\n2,\xc3\xa9\r\n', b"Report\n\nid;n\n1;2,5\n", b"id\tn\n1\t2")
def csv(data):
    table = TableReader(TableOptions(), [], lambda *note: None)
    rows = [
        json.loads(row) for row in _read_records(table.read_records, data) if isinstance(row, bytes)
    ]
    # All rows have the same columns, except that a row may omit a column that has no name.
    assert len({tuple(filter(None, row)) for row in rows}) <= 1
    assert all(isinstance(cell, str) for row in rows for cell in row.values())


@target(gzip.compress(b'{"a":1}\n' * 99, mtime=0) * 2, b'{"a":1}\n')
def gzips(data):
    found = _read_json_values(data)
    if not data.startswith(b"\x1f\x8b"):
        assert _read_json_values(gzip.compress(data, 1)) == found


@target(
    b"2026-12-25T14:05:00.5+01:00",
    b"Fri, 25 Dec 2026 14:05:00 GMT",
    b"12/25/2026 2:05 PM",
    b"[25/Dec/2026:14:05:00 +0100]",
    b"@1798207500",
    b"Dec 25 14:05",
    b"2027-03-28 02:30 Europe/Berlin",
    b"1h 30m",
    b"PT5M",
    b"4.5/s",
)
def times_and_rates(data):
    for ahead in (False, True):
        with suppress(InvalidInput):
            assert times.parse(_text(data), ahead).utcoffset() is not None
    with suppress(InvalidInput):
        assert 0 <= durations.parse(_text(data)) <= checks.MAX_DURATION_SECONDS
    with suppress(InvalidInput):
        assert min(rates.parse(_text(data))) > 0


@target(
    b'a.b[0]=1e3\n2h ago\nx\n{"pid":"a","payload":{"a":{"b":[1000]},"x":null}}',
    b'$.n="\\u00e9"\n25.12.2026\n\xff\n{"pid":"a","encoding":"base64","payload":{"data":"/w=="}}',
)
def filters(data):
    where, since, grep, stored = [*data.split(b"\n", 3), b"", b"", b""][:4]
    with suppress(InvalidInput):
        options = FilterOptions(since=_text(since) or None, where=[_text(where)], grep=_text(grep))
        parsed_filters = options.parse()
        if build_filter(parsed_filters).payload.matches(stored):
            payload = envelope.parse(stored).payload
            assert grep in payload or b"\\" in payload


@target(
    b"\0\0\0\2\x14\x03\x11\x03pid\x11\x01a\x11\x01n\x06\x07\x11\x01p\x14\x01\x0e\x02\x17\x01C\x14\0"
)
def igbinaries(data):
    with suppress(envelope.UnreadableEnvelope):
        before = igbinary.parse_members(data)
        renamed = igbinary.with_pid(data, b"another pid")
        assert renamed.startswith(data[: before.pid_start])
        assert renamed.endswith(data[before.pid_end :])
        assert igbinary.parse_members(renamed).values[b"pid"] == b"another pid"


@target(
    b'[{"body":"e30=","headers":{"task":"t","id":"a","eta":"2026-12-25T14:05:00"},"properties":'
    b'{"delivery_info":{"redelivered":false},"priority":3,"body_encoding":"base64"}},"e","a.b"]',
    b"a.*.#\x06\x16^a\\..*$\x06\x16mail",
)
def celery(data):
    if binding := kombu.parse_binding(data):
        binding.matches("a.b.c")
    if kombu.parse_delivery(data):
        kombu.parse_body(data)
        before, after = (
            json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).raw_decode(text)[0]
            for text in (data.decode(), kombu.mark_redelivered(data).decode())
        )
        assert _without_redelivered(after) == _without_redelivered(before[0])


def _without_redelivered(value):
    if not isinstance(value, dict):
        return value
    return {
        name: _without_redelivered(each) for name, each in value.items() if name != "redelivered"
    }


@target(
    b'{"id":"a","status":"ok","result":{"n":1.10},"then":[{"queue":"b","payload":[9e99,"{"]},'
    b'{"queue":"b","id":"c","key":null,"encoding":"base64","payload":"/w=="}]}',
    b'\xef\xbb\xbf{"id":"a","status":"snooze","delay":"5m"}',
    b'{"id":"a","status":"retry","reason":"\\ud83d busy","delay":1.5}',
    b'{"progress":"half"}',
)
def child_answers(data):
    """Only a JSON object with the status "ok" and the job's id may lead to an ack."""
    job = Job(Claim("jobs", "a", "", 1, None, None, "json", b"{}"))
    job._is_tracked = len(data) % 2 == 0
    with suppress(BadAnswer):
        answer = Answer(data)
        answer.check_id("a")
        if answer.is_progress:
            return
        outcome = answer.outcome(job, "next", default_snooze=None)
        verb, *_ = consumer._to_settlement(job, outcome, b"")
        fields = json.loads(data.decode("utf-8-sig"), parse_int=float)
        assert fields["id"] == "a"
        assert outcome.kind in (fields["status"].replace("ok", "done"), "fail")
        if verb in ("none", "whole", "tail", "missing"):
            assert fields["status"] == "ok"


@target(
    b"30 2 * * *\nEurope/Berlin",
    b"*/15 1-3,22 L JAN-oct MON#2\nAustralia/Lord_Howe",
    b"0 0 29 2 5L\nUTC",
    b"@weekly\nAmerica/Sao_Paulo",
)
def cron_expressions(data):
    """The ticks rise across a change of the clocks, and looking back finds the same ticks."""
    expression, _, zone = _text(data).partition("\n")
    with suppress(InvalidInput):
        parsed = timing.parse(cron=expression, tz=zone or "UTC", every=None)
        assert timing.parse(cron=parsed.cron, tz=parsed.tz, every=None) == parsed
        for start in (1806194000, 1824938000):  # shortly before Europe's clocks change in 2027
            ticks = list(itertools.islice(parsed.ticks_after(start), 4))
            assert all(a < b for a, b in itertools.pairwise([start, *ticks]))
            assert not ticks or parsed.latest_ticks(ticks[0], ticks[-1], 3) == ticks[-3:]


@target(b"512M", b"1.5 GiB", b"5m,1h", b"off,1000\x1c")
def sizes_and_thresholds(data):
    with suppress(InvalidInput):
        assert sizes.parse(_text(data)) >= 0
    for parameter in thresholds.METRIC_BY_PARAMETER:
        with suppress(InvalidInput):
            bound = thresholds.parse(parameter, _text(data)).first_bound
            assert bound is None or 0 <= bound < math.inf


@cache
def _shared_server():
    """Start one Redis server for all inputs. The server stops when this process ends."""
    sandbox = Sandbox()
    return sandbox, systems.Site(sandbox.standalone())


@target(
    b"started_at=2026-12-25T14:05:00.1Z\nlast_heartbeat=\ntimeout=180\nstatus=started\nretries_left=1",
    b'processedOn=1798207500000\nopts={"attempts":3}\npriority=5\nparent={"id":"1"}\nstc=1\nats=2',
)
def job_hashes(data):
    """Whatever fields a stuck job has, a rescue requeues the job once or leaves it in flight."""
    site = _shared_server()[1]
    site.on_each("FLUSHALL")
    fields = [part for line in data.split(b"\n") for part in line.partition(b"=")[::2]]
    rq, bullmq = systems.RQ(site), systems.BullMQ(site)
    for queue, key in ((rq, rq.key("job", "a")), (bullmq, bullmq.key("a"))):
        queue.add_stuck("a")
        site.ask("HSET", key, *fields)
    assert site.rows("error") == [(None,), (None,)]
    list(site.client.stuck(payloads=True))
    for queue, in_flight in (
        (rq, ("ZCARD", rq.key("wip"))),
        (bullmq, ("LLEN", bullmq.key("active"))),
    ):
        requeued = queue.rescue().requeued
        prioritized = site.ask("ZCARD", queue.key("prioritized"))
        assert len(queue.queued()) + prioritized == requeued <= 1 - site.ask(*in_flight)


@target(
    b'{"jid":"a","class":"A","queue":"mail","args":[9007199254740993,[]],"retry_count":2,'
    b'"enqueued_at":1798207500.5}',
    b'{"uuid":"a","job":"A","attempts":1,"timeout":null,"data":{"big":9007199254740993}}',
    b'{"message_id":"a","actor_name":"A","args":[[]],"options":{"eta":1,"traceback":"A\\nB"}}',
    b"\x0a\x01A\x12\x02[]\x1a\x01a\x28\x19\x3a\x04boom",
)
def job_bodies(data):
    """Whatever bytes a stuck or dead job has, a rescue requeues the job once or leaves it."""
    site = _shared_server()[1]
    site.on_each("FLUSHALL")
    sidekiq, laravel, dramatiq, asynq = (
        each(site) for each in (systems.Sidekiq, systems.Laravel, systems.Dramatiq, systems.Asynq)
    )
    dramatiq.add_stuck("a")
    asynq.add_stuck("a")
    site.send(
        ("ZADD", "dead", 1, data),
        ("ZADD", f"{laravel.pending_key}:reserved", 1, data),
        ("HSET", "dramatiq:mail.msgs", "r-a", data),
        ("HSET", asynq.key("t:a"), "msg", data),
    )
    assert not any(error for (error,) in site.rows("error"))
    for failed in (False, True):
        list(site.client.stuck(failed=failed, payloads=True))
    for queue in (sidekiq, laravel, dramatiq, asynq):
        requeued = queue.rescue(failed=queue is sidekiq).requeued
        assert site.ask("LLEN", queue.pending_key) == requeued <= 1
    for queue, source in ((sidekiq, "dead"), (laravel, f"{laravel.pending_key}:reserved")):
        pending = site.ask("LRANGE", queue.pending_key, 0, -1)
        assert len(pending) + site.ask("ZCARD", source) == 1
        assert all(
            json_text.member_text(job, name) == json_text.member_text(data, name)
            for job in pending
            for name in ("args", "data")
        )
