import pytest

from qctl import Worker


def keys_of(rig):
    return set(rig.redis.keys(f"*{rig.namespace}.queue.jobs*"))


def use_many_redis_keys(rig):
    rig.queue.config(max_attempts=3, track=True)
    Worker(rig.queue, print, until_empty=True).run()
    rig.queue.ack(*rig.claimed("g"), result="r")
    rig.failed("f")
    rig.claimed("cx")
    rig.queue.cancel("x")
    rig.fill("d", delay=3600)
    rig.fill("p")
    rig.redis.hset(rig.store.keys.part("utopia-seen"), "pid", "1 1")


@pytest.mark.parametrize("with_backup", [False, True])
def test_delete_removes_every_redis_key_of_the_queue_and_no_other_key(rig, tmp_path, with_backup):
    use_many_redis_keys(rig)
    other = rig.sibling("job")
    flags = ["--backup", tmp_path / "file"] if with_backup else []
    other.fill("a")
    assert "Add --yes" in rig.run("delete", code=2).err
    assert rig.run("delete", "--dry-run").record["purged"] == 4
    assert len(keys_of(rig)) > 12
    assert rig.run("delete", "-y", *flags).record.items() >= {("deleted", True), ("purged", 4)}
    assert (keys_of(rig), other.ids(), rig.client.queues()) == (set(), ["a"], ["job"])
    rig.run("delete", "-y", code=3)
    if with_backup:
        assert rig.queue.import_(tmp_path / "file").imported == 4
        assert (rig.queue.knows("g"), rig.queue.config().max_attempts) == (True, 3)


def test_delete_asks_for_confirmation_on_a_terminal(solo):
    solo.fill("ab")
    for answer, code, counts in (("n", 2, {"pending": 2}), ("y", 0, {})):
        terminal = solo.terminal("delete", "jobs")
        terminal.expect("Delete the queue jobs, with 2 messages, with no backup?")
        terminal.type(f"{answer}\n")
        terminal.wait(code)
        assert solo.counts() == counts


def test_the_queue_is_kept_if_a_message_arrives_that_is_not_in_the_backup(solo, tmp_path):
    solo.fill("a")
    result = solo.queue.delete(backup=tmp_path / "file", confirm=lambda _: not solo.fill("b"))
    assert (result.deleted, result.purged, result.remaining, solo.ids()) == (False, 1, 1, ["b"])


def test_delete_is_refused_while_php_workers_hold_messages(solo):
    solo.fill("a")
    solo.redis.lpush(f"{solo.namespace}.processing.jobs", "pid")
    assert "PHP workers hold 1" in solo.run("delete", "-y", code=1).err
    assert solo.ids() == ["a"]
