"""Coalescing keys, igbinary, and jobs keys that no list has."""

import json
import random

import pytest

from qctl.connection import blocking
from qctl.foreign.utopia import bodies, move
from qctl.format.envelope import Unreadable
from tests.support.docs import acl_rules
from tests.support.rig import envelope

PID = "6b2e1dbf053de5.27122443"
HEAD = b"\0\0\0\2\x14\x05\x11\x03pid\x11\x17" + PID.encode()
# A timestamp, a coalescing key, and a payload whose member "pid" is a string that it knows already.
REST = (
    b"\x11\x05queue\x11\x04jobs\x11\x09timestamp\x0a\x6b\x2e\x1d\xbf"
    b"\x11\x07payload\x14\x02\x0e\x00\x06\x07\x11\x01f\x0c\x3f\xf8\0\0\0\0\0\0\x11\x03key\x11\x02p1"
)


@pytest.fixture
def marker(stock):
    """Of the coalescing key p1, which the pid `a` holds."""
    stock.send(("SET", stock.key("pending", "7031"), "a", "EX", 86400))
    return lambda: stock.send(("GET", stock.key("pending", "7031")))[0]


@pytest.mark.parametrize("source", ["processing", "failed", "orphan"])
def test_a_requeue_never_leaves_the_marker_with_the_old_pid(stock, marker, source):
    stock.strand("a", source, key="p1")
    utopia = stock.queue.utopia
    if source == "processing":
        stock.sweep()
    else:
        (utopia.retry if source == "failed" else utopia.requeue_orphans)(all=True)
    (body,) = stock.envelopes()["pending"]
    if blocking.run(move.in_one_slot(stock.store)):
        assert marker().decode() == json.loads(body)["pid"]
        assert 0 < stock.send(("TTL", stock.key("pending", "7031")))[0] <= 86400
    else:
        assert marker() is None


@pytest.mark.parametrize("holder", ["a", "other"])
@pytest.mark.parametrize("end", ["ack", "purge", "purge reserved", "delete orphan", "quarantine"])
def test_an_end_frees_the_marker_if_it_is_its_own(stock, marker, end, holder, tmp_path):
    stock.send(("SET", stock.key("pending", "7031"), holder))
    stock.queue.config(max_attempts=1)
    if end == "purge reserved":
        stock.reserve("a", key="p1")
    else:
        stock.strand("a", "orphan" if end == "delete orphan" else "processing", key="p1")
    {
        "ack": lambda: stock.queue.utopia.ack("a"),
        "purge": lambda: stock.queue.purge("utopia-processing"),
        "purge reserved": lambda: stock.queue.purge("utopia-reserved"),
        "delete orphan": lambda: stock.queue.utopia.delete_orphans(tmp_path / "saved", all=True),
        "quarantine": stock.sweep,
    }[end]()
    assert marker() == (None if holder == "a" else b"other")


def test_igbinary_is_rescued_with_only_its_pid_changed(stock, marker):
    stock.queue.config(max_attempts=1)
    stock.strand([PID, "damaged"])
    stock.send(
        ("SET", stock.key("jobs", PID), HEAD + REST),
        ("SET", stock.key("jobs", "damaged"), HEAD + REST[:20]),
        ("SET", stock.key("pending", "7031"), PID),
    )
    listed = stock.run("inspect", "--state", "utopia-processing").records[0]
    assert (listed["id"], listed["published_at"][:10]) == (PID, "2026-12-25")
    result = stock.sweep()
    assert (result.requeued, result.skipped, stock.listed()) == (1, 1, ["damaged"])
    (body,) = stock.envelopes()["pending"]
    pid = body[len(HEAD) - len(PID) : len(HEAD)]
    assert bodies.is_uniqid(pid) and pid != PID.encode() and marker() in (pid, None)
    assert body.replace(pid, PID.encode()) == HEAD + REST


def test_igbinary_whose_payload_repeats_the_pid_is_not_renamed():
    with pytest.raises(Unreadable, match="would change"):
        bodies.renamed(HEAD + REST.replace(b"\x06\x07", b"\x0e\x01"), "new", 1)


def test_damaged_igbinary_is_unreadable_or_keeps_its_other_bytes():
    chance, renamed = random.Random(1), 0
    for _ in range(3000):
        rest = bytearray(REST[: chance.choice([999, 999, chance.randrange(len(REST))])] or b"\0")
        rest[chance.randrange(len(rest))] = chance.choice([chance.randrange(0x29), 0xFF])
        try:
            assert (
                bodies.renamed(HEAD + rest, PID[::-1], 1) == HEAD[:-23] + PID[::-1].encode() + rest
            )
            renamed += 1
        except Unreadable:
            assert bodies.pid_of(HEAD + rest) is None
    assert 100 < renamed < 2900


def test_a_queue_of_only_orphans_is_found_and_has_a_size(appwrite):
    appwrite.send(("SET", appwrite.key("jobs", PID), envelope(PID, ["x" * 3_000_000])))
    record = appwrite.qctl("inspect", "--json").record
    assert (record["queue"], record["utopia_orphans"]) == ("v1-mails", 1)
    for command in (["inspect", "v1-mails"], ["survey"]):
        assert "utopia orphans v1-mails" in appwrite.qctl(*command, env={"COLUMNS": "200"}).out
    found = appwrite.qctl("doctor", "--json", code=None).records
    assert any(f["subject"] == "v1-mails" and "MB" in f["text"].replace("MiB", "MB") for f in found)
    assert "jobs key" in appwrite.run("delete", "--yes", code=1).err


def test_the_documented_user_can_follow_the_guide(appwrite, tmp_path):
    (rule,) = acl_rules("appwrite.md")
    appwrite.redis.execute_command(*rule)
    appwrite.strand("ab", key="p1")
    appwrite.strand("c", "failed")
    appwrite.strand([PID, "gone"], "orphan")
    appwrite.reserve("d")
    user = "-u", appwrite.url.replace("//", "//utopia-rescuer:PASSWORD@")
    assert appwrite.qctl("inspect", "--json", *user).record["utopia_expired"] == 1
    appwrite.run("utopia ack", "b", *user)
    appwrite.qctl("utopia", "reclaim", "--all", "--older-than", "0s", "--front", *user)
    appwrite.run("utopia retry", "--all", "--front", *user)
    appwrite.run("utopia orphans", "--requeue", "--id", PID, *user)
    appwrite.run("utopia orphans", "--delete", "--all", "--backup", tmp_path / "saved", *user)
    assert (appwrite.origins(), appwrite.jobs_keys()) == (["c", "a", "d", PID], [])


def test_a_backlog_has_the_age_of_its_igbinary_or_an_unknown_one(stock):
    stock.send(("LPUSH", stock.store.keys.pending, "no envelope"))
    assert "the oldest of unknown age" in stock.run("check", "--max-age", "1h", code=3).out
    old = REST.replace(b"\x6b\x2e\x1d\xbf", (10**9).to_bytes(4))
    stock.send(("LPUSH", stock.store.keys.pending, HEAD + old))
    stock.run("check", "--max-age", "1h", code=2)
