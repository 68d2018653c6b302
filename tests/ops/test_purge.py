"""A purge or a move that is interrupted leaves key locks, which a later command removes."""

from datetime import timedelta

import pytest

from tests.support.script_failures import fail_after_script

HOUR = timedelta(hours=1)
REMOVALS = {
    "purge by filter": lambda queue: queue.purge("all", grep="bad"),
    "purge by id": lambda queue: queue.purge("pending", ids=["bad-1", "bad-2"]),
    "move": lambda queue: queue.move("other", grep="bad"),
    # The command line turns `--since 1h` into a time, which is later on each run.
    "purge since": lambda queue: queue.purge("all", grep="bad", since=queue.now() - HOUR),
    "move until": lambda queue: queue.move("other", grep="bad", until=queue.now() + HOUR),
}


@pytest.mark.parametrize("removal", REMOVALS.values(), ids=REMOVALS)
def test_repeating_an_interrupted_removal_unlocks_its_ordering_keys(rig, monkeypatch, removal):
    rig.fill(["bad-1", "bad-2", "good"], key="k")
    rig.fill(["unrelated"], key="other")
    fail_after_script(monkeypatch, lambda: removal(rig.queue), "remove")
    rig.queue.cancel("unrelated")
    assert (rig.queue.inspect().held_keys, rig.queue.claim()) == (1, [])
    removal(rig.queue)
    assert [claim.id for claim in rig.consume()] == ["good"]


def test_purging_everything_unlocks_the_keys_of_any_interrupted_removal(solo, monkeypatch):
    solo.fill("ab", key="k")
    fail_after_script(monkeypatch, lambda: solo.queue.purge("all", key="k"), "remove")
    solo.queue.purge("all")
    assert solo.ids_by_ordering_key() == {}
