"""Coalescing keys, igbinary, and jobs keys that are in no list."""

import json
import random

import pytest

from qctl.connection import blocking
from qctl.foreign.utopia import bodies, move
from qctl.format.envelope import UnreadableEnvelope
from tests.support.docs import acl_rules
from tests.support.rig import envelope

PID = "6b2e1dbf053de5.27122443"
# An igbinary envelope, up to the end of its pid.
IGBINARY_HEAD = b"\0\0\0\2\x14\x05\x11\x03pid\x11\x17" + PID.encode()
# A timestamp, a coalescing key, and a payload whose member name "pid" is a back-reference.
IGBINARY_REST = (
    b"\x11\x05queue\x11\x04jobs\x11\x09timestamp\x0a\x6b\x2e\x1d\xbf"
    b"\x11\x07payload\x14\x02\x0e\x00\x06\x07\x11\x01f\x0c\x3f\xf8\0\0\0\0\0\0\x11\x03key\x11\x02p1"
)


@pytest.fixture
def marker(php):
    """Set the marker of the coalescing key p1 to the pid `a`, and return a function to read it.

    The marker's Redis key ends in 7031, which is p1 in hexadecimal.
    """
    php.send(("SET", php.key("pending", "7031"), "a", "EX", 86400))
    return lambda: php.send(("GET", php.key("pending", "7031")))[0]


@pytest.mark.parametrize("source", ["processing", "failed", "orphan"])
def test_a_requeue_never_leaves_the_marker_with_the_old_pid(php, marker, source):
    php.add_stuck("a", source, key="p1")
    utopia = php.queue.utopia
    if source == "processing":
        php.reclaim_now()
    else:
        (utopia.retry if source == "failed" else utopia.requeue_orphans)(all=True)
    (body,) = php.envelopes()["pending"]
    if blocking.run(move.in_one_slot(php.store)):
        assert marker().decode() == json.loads(body)["pid"]
        assert 0 < php.send(("TTL", php.key("pending", "7031")))[0] <= 86400
    else:
        assert marker() is None


@pytest.mark.parametrize("marker_pid", ["a", "other"])
@pytest.mark.parametrize(
    "removal", ["ack", "purge", "purge reserved", "delete orphan", "quarantine"]
)
def test_removing_a_job_deletes_the_marker_only_if_it_has_the_jobs_pid(
    php, marker, removal, marker_pid, tmp_path
):
    php.send(("SET", php.key("pending", "7031"), marker_pid))
    php.queue.config(max_attempts=1)
    if removal == "purge reserved":
        php.reserve("a", key="p1")
    else:
        php.add_stuck("a", "orphan" if removal == "delete orphan" else "processing", key="p1")
    {
        "ack": lambda: php.queue.utopia.ack("a"),
        "purge": lambda: php.queue.purge("utopia-processing"),
        "purge reserved": lambda: php.queue.purge("utopia-reserved"),
        "delete orphan": lambda: php.queue.utopia.delete_orphans(tmp_path / "saved", all=True),
        "quarantine": php.reclaim_now,
    }[removal]()
    assert marker() == (None if marker_pid == "a" else b"other")


def test_igbinary_is_rescued_with_only_its_pid_changed(php, marker):
    php.queue.config(max_attempts=1)
    php.add_stuck([PID, "damaged"])
    php.send(
        ("SET", php.key("jobs", PID), IGBINARY_HEAD + IGBINARY_REST),
        ("SET", php.key("jobs", "damaged"), IGBINARY_HEAD + IGBINARY_REST[:20]),
        ("SET", php.key("pending", "7031"), PID),
    )
    listed = php.run("inspect", "--state", "utopia-processing").records[0]
    assert (listed["id"], listed["published_at"][:10]) == (PID, "2026-12-25")
    result = php.reclaim_now()
    assert (result.requeued, result.skipped, php.listed()) == (1, 1, ["damaged"])
    (body,) = php.envelopes()["pending"]
    pid = body[len(IGBINARY_HEAD) - len(PID) : len(IGBINARY_HEAD)]
    assert bodies.is_uniqid(pid) and pid != PID.encode() and marker() in (pid, None)
    assert body.replace(pid, PID.encode()) == IGBINARY_HEAD + IGBINARY_REST


def test_igbinary_whose_payload_refers_to_the_pid_cannot_get_a_new_pid():
    with pytest.raises(UnreadableEnvelope, match="would change"):
        bodies.with_new_pid(
            IGBINARY_HEAD + IGBINARY_REST.replace(b"\x06\x07", b"\x0e\x01"), "new", 1
        )


def test_damaged_igbinary_is_unreadable_or_keeps_its_other_bytes():
    rng, renamed = random.Random(1), 0
    for _ in range(3000):
        rest = bytearray(
            IGBINARY_REST[: rng.choice([999, 999, rng.randrange(len(IGBINARY_REST))])] or b"\0"
        )
        rest[rng.randrange(len(rest))] = rng.choice([rng.randrange(0x29), 0xFF])
        try:
            assert (
                bodies.with_new_pid(IGBINARY_HEAD + rest, PID[::-1], 1)
                == IGBINARY_HEAD[:-23] + PID[::-1].encode() + rest
            )
            renamed += 1
        except UnreadableEnvelope:
            assert bodies.pid_of(IGBINARY_HEAD + rest) is None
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


def test_the_documented_acl_user_can_run_the_commands_of_the_appwrite_guide(appwrite, tmp_path):
    (rule,) = acl_rules("appwrite.md")
    appwrite.redis.execute_command(*rule)
    appwrite.add_stuck("ab", key="p1")
    appwrite.add_stuck("c", "failed")
    appwrite.add_stuck([PID, "gone"], "orphan")
    appwrite.reserve("d")
    user = "-u", appwrite.url.replace("//", "//utopia-rescuer:PASSWORD@")
    assert appwrite.qctl("inspect", "--json", *user).record["utopia_expired"] == 1
    appwrite.run("utopia ack", "b", *user)
    appwrite.qctl("utopia", "reclaim", "--all", "--older-than", "0s", "--front", *user)
    appwrite.run("utopia retry", "--all", "--front", *user)
    appwrite.run("utopia orphans", "--requeue", "--id", PID, *user)
    appwrite.run("utopia orphans", "--delete", "--all", "--backup", tmp_path / "saved", *user)
    assert (appwrite.original_pids(), appwrite.jobs_keys()) == (["c", "a", "d", PID], [])


def test_the_age_of_a_backlog_is_read_from_igbinary_or_is_unknown(php):
    php.send(("LPUSH", php.store.keys.pending, "no envelope"))
    assert "the oldest of unknown age" in php.run("check", "--max-age", "1h", code=3).out
    old = IGBINARY_REST.replace(b"\x6b\x2e\x1d\xbf", (10**9).to_bytes(4))
    php.send(("LPUSH", php.store.keys.pending, IGBINARY_HEAD + old))
    php.run("check", "--max-age", "1h", code=2)
