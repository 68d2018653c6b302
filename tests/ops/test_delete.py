import pytest

from qctl import Refused
from tests.support.cut_short import cut_short


def keys_of(rig):
    return [part for part, key in rig.keys.items() if rig.redis.exists(key)]


@pytest.mark.parametrize("last_script", ["outbox.receive", "outbox.remove_delivered"])
def test_a_deleted_queue_leaves_no_key_once_its_senders_are_through(rig, monkeypatch, last_script):
    target = rig.far_sibling()
    rig.fill("a")
    try:
        cut_short(monkeypatch, lambda: rig.queue.move(target.name, state="all"), last_script)
    finally:
        target.queue.delete()
    assert keys_of(target) == (["arrived"] if last_script == "outbox.receive" else [])
    rig.queue.drain()
    assert keys_of(target) == []


def test_the_dry_run_of_a_delete_says_what_the_delete_then_does(rig, monkeypatch, tmp_path):
    target = rig.sibling("next")
    rig.fill("abc")
    cut_short(monkeypatch, lambda: rig.queue.move("next", ids=["a"]), "remove")
    (tmp_path / "taken").touch()
    target.redis.set(target.keys["pending"], "wrong")
    for dry_run in (True, False):
        with pytest.raises(Refused, match="cannot deliver"):
            rig.queue.delete(dry_run=dry_run)
    target.redis.delete(target.keys["pending"])
    for flag in ("--dry-run", "--yes"):
        assert "exists" in rig.run("delete", flag, "--backup", tmp_path / "taken", code=2).err
        assert "No such" in rig.run("delete", flag, "--backup", tmp_path / "no/f", code=2).err
    predicted = rig.queue.delete(dry_run=True)
    assert (predicted.purged, predicted.moved, rig.queue.delete()) == (2, 1, predicted)
