import pytest

from qctl import NotFound, Status
from tests.support.costs import counted


def test_a_claimed_delayed_or_pending_message_can_be_quarantined_by_id(rig):
    rig.claimed(["claimed"])
    rig.fill(["delayed"], delay=3600)
    rig.fill([*range(1500), "pending", "after"])
    for id in ("claimed", "delayed", "pending"):
        assert rig.queue.quarantine(id=id, reason=f"bad {id}") == Status.QUARANTINED
    found = [(message.id, message.reason) for message in rig.queue.messages("quarantined")]
    assert found == [(id, f"bad {id}") for id in ("claimed", "delayed", "pending")]
    assert rig.ids() == [*map(str, range(1500)), "after"]


def test_a_repeat_returns_already_and_an_unknown_id_raises_not_found(rig):
    rig.fill("a")
    assert [rig.queue.quarantine(id="a") for _ in range(2)] == ["quarantined", "already"]
    with pytest.raises(NotFound):
        rig.queue.quarantine(id="b")


def test_an_owner_that_quarantines_after_an_operator_did_gets_lost_and_unlocks_the_key(rig):
    rig.fill("ab", key="k")
    (claim,) = rig.queue.claim(lease=60)
    rig.queue.quarantine(id="a")
    assert rig.queue.inspect().held_keys == 1
    assert rig.run("quarantine", "--receipt", claim.receipt, code=5).record["status"] == "lost"
    assert (rig.queue.inspect().held_keys, rig.queue.quarantine(id="a")) == (0, "already")


def test_many_ids_are_quarantined_in_few_scripts(solo, monkeypatch):
    solo.fill(range(6000))
    with counted(solo, monkeypatch) as runs:
        solo.queue.quarantine_many(map(str, range(1000, 6000, 2)))
    assert (solo.counts(), len(runs) < 40) == ({"pending": 3500, "quarantined": 2500}, True)
