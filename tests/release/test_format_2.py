"""A recorded queue with every feature of format 2: tracking, ordering keys, limits and hand-ons."""

import json
from pathlib import Path

import pytest

from qctl import NoResult, NotDone
from tests.release import stored

FOLDER = Path(__file__).with_name("format-2")
LISTING = stored.records(FOLDER / "features-listing.jsonl")
IDS_BY_ORDERING_KEY = {
    "blocked": ["blocked-1", "blocked-2"],
    "later": ["later-1", "later-2"],
    "ready": ["ready-1", "ready-2"],
    "running": ["running-1", "running-2", "running-3"],
}


@pytest.fixture
def restored(empty_rig):
    """A rig whose server has the Redis keys of format-2/features-keys.json."""
    stored.restore(empty_rig, json.loads((FOLDER / "features-keys.json").read_text()))
    return empty_rig


def has_recorded_policy(queue):
    policy = queue.config()
    return (policy.track, policy.max_running, policy.rate, policy.burst) == (True, 50, "900/s", 900)


def test_the_messages_policy_and_journal_are_intact(restored):
    stored.assert_kept(LISTING, stored.listing(restored))
    journal = stored.records(FOLDER / "features-journal.jsonl")
    stored.assert_kept(journal, restored.run("log").records)
    assert has_recorded_policy(restored.queue)


def test_the_outcomes_are_intact(restored):
    queue = restored.queue
    assert queue.wait("result").result == b"\xff whole"
    assert queue.wait("handed-on").result == "Grüße".encode()
    with pytest.raises(NoResult, match="last 64 KiB"):
        queue.wait("truncated")
    truncated = queue.status("truncated")
    assert (truncated.state, truncated.result, truncated.truncated) == ("done", b"." * 65536, True)
    assert (queue.status("purged").purged, queue.status("moved").moved_to) == (True, "next")
    for id, reason in (("cancelled", "not wanted"), ("blocked-1", "it blocks its key")):
        with pytest.raises(NotDone, match=reason):
            queue.wait(id)


def test_the_outbox_is_delivered_once(restored):
    assert [restored.queue.drain().moved for _ in range(2)] == [2, 0]
    assert [(claim.id, claim.key) for claim in restored.sibling("next").consume()] == [
        ("handed-on", "ada"),
        ("moved", None),
        ("handing-on", None),
        ("moving", None),
    ]


def test_the_messages_of_each_ordering_key_can_be_finished_in_order(restored):
    queue = restored.queue
    assert restored.ids_by_ordering_key() == IDS_BY_ORDERING_KEY | {"held": ["held-1", "held-2"]}
    queue.release(next(queue.messages("claimed")).receipt)
    queue.retry(all=True)
    queue.retry(all=True, state="quarantined")
    restored.expire_key_locks()
    restored.make_due()
    queue.drain()
    ran = {}
    for claim in restored.consume():
        ran.setdefault(claim.key, []).append(claim.id)
    assert (ran, restored.counts()) == (IDS_BY_ORDERING_KEY | {"held": ["held-2"]}, {})


@pytest.mark.parametrize("file", ["export", "backup", "several"])
def test_the_exports_and_the_backup_are_imported_completely(empty_rig, file):
    result = empty_rig.run("import", "-f", FOLDER / f"features-{file}.jsonl")
    assert result.record["imported"] == len(LISTING) == 10
    assert stored.exported_fields(stored.listing(empty_rig)) == stored.exported_fields(LISTING)
    assert empty_rig.ids_by_ordering_key() == IDS_BY_ORDERING_KEY | {"held": ["held-2"]}
    assert has_recorded_policy(empty_rig.queue)
