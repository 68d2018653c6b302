"""What a survey and a rescue do that is specific to asynq."""

import json
import time

import pytest

from qctl.foreign import protobuf
from tests.support.systems import Asynq


@pytest.fixture
def asynq(site):
    """An empty asynq queue named mail."""
    return Asynq(site)


def test_a_task_becomes_pending_and_its_message_does_not_change(asynq):
    asynq.add_stuck("a")
    message = asynq.site.ask("HGET", asynq.key("t:a"), "msg")
    (job,) = asynq.site.client.stuck(payloads=True)
    assert (job.task, json.loads(job.payload)) == ("mail.send", ["a", "x" * 200])
    asynq.rescue()
    *fields, since = asynq.site.ask("HMGET", asynq.key("t:a"), "msg", "state", "pending_since")
    assert fields == [message, b"pending"] and abs(int(since) / 10**9 - time.time()) < 100
    assert asynq.site.ask("EXISTS", asynq.key("active"), asynq.key("lease")) == 0


def test_a_lease_that_has_only_just_expired_may_come_from_a_slow_clock(asynq):
    asynq.take(["a"], age=31)
    assert (asynq.site.rows("held", "stuck"), asynq.rescue().live) == ([(1, 0)], 1)


def test_only_the_live_servers_of_the_queue_are_its_workers(asynq):
    asynq.server("a", "other", "mail")
    asynq.server("b", "other")
    asynq.site.ask("DEL", asynq.server("expired", "mail"))
    assert asynq.site.rows("workers") == [(1,)]


def test_an_import_registers_the_queue(asynq, tmp_path):
    asynq.add_stuck("a")
    asynq.rescue(backup=tmp_path / "saved")
    asynq.site.on_each("FLUSHALL")
    asynq.site.client.queue("mail").import_(tmp_path / "saved")
    assert asynq.site.ask("SMEMBERS", "asynq:queues") == [b"mail"]


def test_a_version_without_leases_is_unknown(asynq):
    asynq.site.ask("ZADD", asynq.key("deadlines"), 1, "a")
    assert asynq.site.client.check(foreign=True).status == "unknown"


@pytest.mark.parametrize("damage", [b"\x0a", b"\xff" * 20, b"\x0b", b"\x1a\xff\xff\xff\x7f"])
def test_a_damaged_message_is_read_up_to_the_damage(damage):
    assert protobuf.read_string(b"\x09" + bytes(8) + b"\x12\x02hi" + damage, 2) == b"hi"
