"""What large queues, interruptions and dead shards have shown."""

import pytest

from qctl import Refused, Unavailable
from qctl.connection.store import Store
from qctl.storage import outbox
from qctl.testing.sandbox import wait_until
from tests.support import servers
from tests.support.costs import counted
from tests.support.rig import Rig


def test_open_claims_are_no_obstacle_to_a_first_limit_or_key(solo):
    solo.claimed(range(12_000))
    solo.queue.config(max_running=5)
    assert solo.queue.publish("x", key="k").status == "enqueued"


def cut_short(monkeypatch, call, after_script, runs=1):
    """Makes the script that follows so many runs of that one fail, and all after it."""
    run, make, names, left = Store.run, Store.call, {}, [runs]

    def naming(store, script, *arguments, **options):
        made = make(store, script, *arguments, **options)
        names[made.command[1]] = script
        return made

    async def failing(store, made, *arguments):
        if not left[0]:
            raise Unavailable("cut short")
        left[0] -= names.get(made.command[1]) == after_script
        return await run(store, made, *arguments)

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(Store, "call", naming)
        patch.setattr(Store, "run", failing)
        call()


REMOVALS = {
    "purge by filter": lambda queue: queue.purge("all", grep="bad"),
    "purge by id": lambda queue: queue.purge("pending", ids=["bad-1", "bad-2"]),
    "move": lambda queue: queue.move("other", grep="bad"),
}


@pytest.mark.parametrize("removal", REMOVALS.values(), ids=REMOVALS)
def test_a_repeat_frees_the_keys_that_an_interrupted_removal_holds(rig, monkeypatch, removal):
    rig.fill(["bad-1", "bad-2", "good"], key="k")
    rig.fill(["unrelated"], key="other")
    cut_short(monkeypatch, lambda: removal(rig.queue), "remove")
    rig.queue.cancel("unrelated")
    assert (rig.queue.inspect().held_keys, rig.queue.claim()) == (1, [])
    removal(rig.queue)
    assert [claim.id for claim in rig.consume()] == ["good"]


def test_a_purge_of_everything_frees_what_any_removal_holds(solo, monkeypatch):
    solo.fill("ab", key="k")
    cut_short(monkeypatch, lambda: solo.queue.purge("all", key="k"), "remove")
    solo.queue.purge("all")
    assert solo.turns() == {}


def test_many_ids_are_quarantined_in_few_scripts(solo, monkeypatch):
    solo.fill(range(6000))
    with counted(solo, monkeypatch) as runs:
        solo.queue.quarantine_many(map(str, range(1000, 6000, 2)))
    assert (solo.counts(), len(runs) < 40) == ({"pending": 3500, "quarantined": 2500}, True)


def test_a_next_queue_that_hangs_does_not_hold_up_the_others(box):
    cluster = servers.Cluster(box)
    with Rig(cluster.url) as rig:
        siblings = [rig.sibling(f"to-{n}") for n in range(12)]
        down = next(each for each in siblings if each.port != rig.port)
        up = next(each for each in siblings if each.port == rig.port and each.name > down.name)
        server = cluster.owner(down.keys["pending"])
        handler = """if 1:
            import qctl
            queue = qctl.connect(timeout=600).queue("jobs")
            qctl.Worker(queue, lambda job: job.then(job.payload.decode(), "x")).run()"""
        server.command("CLIENT", "PAUSE", 600_000, "WRITE")
        try:
            rig.queue.publish_many([("a", down.name), ("b", up.name)])
            with rig.python(handler):
                wait_until(lambda: up.ids() == ["b"], "the first delivery")
                rig.queue.publish(up.name, id="c")
                wait_until(lambda: up.ids() == ["b", "c"], "the second delivery")
                server.command("CLIENT", "UNPAUSE")
                wait_until(lambda: not rig.queue.inspect().moving, "the late delivery")
        finally:
            server.command("CLIENT", "UNPAUSE")
        assert down.ids() == ["a"]


def test_a_delivery_reads_nothing_that_waits_for_another_queue(solo, monkeypatch):
    async def no_delivery(*arguments):
        return 0, 0, 0

    with monkeypatch.context() as patch:
        patch.setattr(outbox, "_deliver", no_delivery)
        for claim in solo.claimed(range(100)):
            solo.queue.ack(claim, then="down", payload="x")
    (claim,), before = solo.claimed("a"), solo.redis.info("stats")["total_net_output_bytes"]
    solo.queue.ack(claim, then="up", payload="x")
    assert solo.redis.info("stats")["total_net_output_bytes"] - before < 4000
    assert solo.sibling("up").ids() == ["a"]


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
