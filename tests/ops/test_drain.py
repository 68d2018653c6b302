from concurrent.futures import ThreadPoolExecutor

from qctl import Reclaimed
from qctl.testing.sandbox import wait_until


def test_a_forced_drain_reclaims_one_hosts_claims_in_every_queue(rig):
    other = rig.sibling("other")
    rig.claimed(range(1200), owner="web-3:1")
    rig.claimed("k", owner="web-30:1")
    other.claimed("u", lease=None, owner="web-3:2")
    assert "see --force" in rig.qctl("drain", "--all", "--owner", "web-3").err
    rig.qctl("drain", "--all", "--force", code=2)
    flags = "--json", "drain", "--all", "--owner", "web-3", "--force"
    for more in (["--dry-run"], []):
        assert [r["reclaimed"] for r in rig.qctl(*flags, *more).records] == [1200, 1]
    assert (rig.ids("claimed"), rig.ids(), other.ids()) == (["k"], [*map(str, range(1200))], ["u"])
    assert next(rig.queue.log(ids=["0"])).reason.startswith("forced by ")


def test_concurrent_drains_requeue_each_message_once_and_in_order(rig):
    rig.expired(range(600))
    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(lambda _: rig.queue.drain(batch=7).reclaimed, range(6))) == 600
    assert rig.ids() == list(map(str, range(600)))


def test_a_drain_takes_only_what_had_expired_when_it_began(rig):
    *early, late = rig.claimed("abc")
    rig.expire(*early)

    def expire_the_last(done, total):
        now = rig.now()
        wait_until(lambda: rig.now() > now, "the next millisecond")
        rig.expire(late, ago=0)

    rig.queue.drain(batch=1, on_progress=expire_the_last)
    assert (rig.ids(), rig.ids("claimed")) == (["a", "b"], ["c"])


def test_a_drain_stops_at_its_limit_and_at_its_max_time(rig):
    rig.expired(range(10))
    assert rig.queue.drain(batch=2, limit=3) == Reclaimed(3, remaining=7)
    assert rig.queue.drain(batch=2, max_time=0) == Reclaimed(2, remaining=5)


def test_a_drain_prunes_every_expired_id_without_needing_a_publish(rig):
    rig.queue.config(id_retention=3600)
    rig.fill(["young"])
    rig.redis.hset(rig.keys["ids"], mapping={f"old{n}": "1nX 1" for n in range(6000)})
    assert rig.queue.drain() == Reclaimed()
    assert list(rig.records()) == [b"young"]
