"""A purge or a move that is interrupted leaves key locks, which a later command removes."""

import pytest

from tests.support.cut_short import cut_short

REMOVALS = {
    "purge by filter": lambda queue: queue.purge("all", grep="bad"),
    "purge by id": lambda queue: queue.purge("pending", ids=["bad-1", "bad-2"]),
    "move": lambda queue: queue.move("other", grep="bad"),
}


@pytest.mark.parametrize("removal", REMOVALS.values(), ids=REMOVALS)
def test_repeating_an_interrupted_removal_unlocks_its_ordering_keys(rig, monkeypatch, removal):
    rig.fill(["bad-1", "bad-2", "good"], key="k")
    rig.fill(["unrelated"], key="other")
    cut_short(monkeypatch, lambda: removal(rig.queue), "remove")
    rig.queue.cancel("unrelated")
    assert (rig.queue.inspect().held_keys, rig.queue.claim()) == (1, [])
    removal(rig.queue)
    assert [claim.id for claim in rig.consume()] == ["good"]


def test_purging_everything_unlocks_the_keys_of_any_interrupted_removal(solo, monkeypatch):
    solo.fill("ab", key="k")
    cut_short(monkeypatch, lambda: solo.queue.purge("all", key="k"), "remove")
    solo.queue.purge("all")
    assert solo.turns() == {}
