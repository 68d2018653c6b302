import pytest

from qctl import Refused
from tests.support.script_failures import fail_after_script


def existing_keys(rig):
    return [part for part, key in rig.keys.items() if rig.redis.exists(key)]


@pytest.mark.parametrize("last_script", ["outbox.receive", "outbox.remove_delivered"])
def test_a_deleted_queue_has_no_redis_keys_once_moves_into_it_have_finished(
    rig, monkeypatch, last_script
):
    target = rig.far_sibling()
    rig.fill("a")
    try:
        fail_after_script(
            monkeypatch, lambda: rig.queue.move(target.name, state="all"), last_script
        )
    finally:
        target.queue.delete()
    assert existing_keys(target) == (["arrived"] if last_script == "outbox.receive" else [])
    rig.queue.drain()
    assert existing_keys(target) == []


def test_a_dry_run_predicts_the_counts_and_errors_of_the_real_delete(rig, monkeypatch, tmp_path):
    target = rig.sibling("next")
    rig.fill("abc")
    fail_after_script(monkeypatch, lambda: rig.queue.move("next", ids=["a"]), "remove")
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
