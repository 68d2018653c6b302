"""Operations stay correct when other clients change the queue between any two of their reads."""

import contextlib
import io
import json
import random
from collections import Counter
from datetime import UTC, datetime

import pytest

from qctl import ClaimLost, NotFound
from tests.support.rig import envelope

OLD = 1_700_000_000


class OtherClients:
    """Producers, consumers and operators that change a pending list at random on each call.

    `touched` has the id of each message that they have claimed, edited or removed.
    """

    def __init__(self, rig, seed, count=5000):
        self.rig, self.queue, self.random = rig, rig.connect(), random.Random(seed)
        self.ids = [f"m{n}" for n in range(count)]
        self.touched, self.published_count = set(), 0
        rig.push(*(envelope(id, timestamp=OLD + n) for n, id in enumerate(self.ids)))
        rig.external_pushes = None

    def __call__(self):
        moves = [self.consume, self.release, self.publish, self.remove, self.pop_as_php]
        for move in self.random.sample(moves, self.random.randint(1, 3)):
            move(self.random.choice([1, 7, 90, 250]))

    def claim(self, count):
        claims = self.queue.claim(lease=60, count=count)
        self.touched |= {claim.id for claim in claims}
        return claims

    def consume(self, count):
        self.queue.ack(*self.claim(count))

    def release(self, count):
        self.queue.release(*self.claim(count), front=self.random.random() < 0.3)

    def publish(self, count):
        pairs = [(f"new{self.published_count + n}", "x") for n in range(count)]
        self.published_count += count
        self.queue.publish_many(pairs, priority=self.random.random() < 0.3)

    def remove(self, count):
        start = self.random.choice([len(self.ids) - 1, self.random.randrange(len(self.ids))])
        self.touched |= set(ids := self.ids[start : start + count])
        with contextlib.suppress(NotFound):
            self.random.choice(
                [
                    lambda: self.queue.purge("pending", ids=ids),
                    lambda: self.queue.cancel(*ids),
                    lambda: self.queue.move("other", ids=ids),
                    lambda: self.queue.edit(ids[0], f"edit {self.random.random()}"),
                ]
            )()

    def pop_as_php(self, count):
        popped = self.rig.redis.rpop(self.rig.keys["pending"], count) or []
        self.touched |= {json.loads(data)["pid"] for data in popped}

    def untouched(self):
        untouched = [id for id in self.ids if id not in self.touched]
        assert len(untouched) > 200
        return untouched


def exported(queue, **options):
    queue.export(file := io.BytesIO(), **options)
    records = map(json.loads, file.getvalue().splitlines())
    return [record["id"] for record in records if record["type"] == "message"]


@pytest.mark.parametrize("seed", range(6))
def test_a_listing_and_an_export_have_every_untouched_pending_message(
    solo, change_after_each_read, seed
):
    others = OtherClients(solo, seed)
    with change_after_each_read(others):
        found = exported(solo.queue) if seed % 2 else solo.ids()
    assert [id for id in found if id[0] == "m" and id not in others.touched] == others.untouched()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("since", [None, 2000])
def test_a_purge_removes_and_backs_up_every_untouched_message_that_matches(
    solo, change_after_each_read, tmp_path, since, seed
):
    others = OtherClients(solo, seed)
    until = datetime.fromtimestamp(OLD + 4500, UTC) if seed % 2 else None
    window = {"since": since and datetime.fromtimestamp(OLD + since, UTC), "until": until}
    with change_after_each_read(others):
        solo.queue.purge("pending", backup=tmp_path / "backup", **window)
    copy = solo.sibling("copy")
    copy.queue.import_(tmp_path / "backup")
    untouched = set(others.untouched())
    chosen = {id for id in untouched if (since or 0) <= int(id[1:]) <= (4500 if until else 5000)}
    assert (untouched & set(solo.ids()), untouched & set(copy.ids())) == (
        untouched - chosen,
        chosen,
    )


@pytest.mark.parametrize("lease", [10, 7200])
def test_a_lookup_finds_a_message_that_is_released_and_claimed_again_after_every_read(
    solo, change_after_each_read, lease
):
    solo.claimed(range(1200), lease=3600)
    held = solo.claimed(["again"], lease=lease)

    def claim_anew():
        solo.queue.release(*held)
        held[:] = solo.queue.claim(lease=lease)

    with change_after_each_read(claim_anew):
        assert [m.state for m in solo.queue.messages(id="again")] == ["claimed"]


def test_a_purge_leaves_messages_that_become_pending_after_it_has_counted(solo):
    solo.failed(["retried"])
    solo.fill(range(10))

    def change_queue_and_confirm(count):
        solo.queue.ack(*solo.queue.claim(lease=60, count=5))
        solo.queue.quarantine(id="9")
        solo.fill(["first"], priority=True)
        solo.queue.retry(all=True)
        solo.fill(["last"])
        return True

    assert solo.queue.purge("pending", confirm=change_queue_and_confirm).purged == 4
    assert solo.ids() == ["first", "retried", "last"]


@pytest.mark.parametrize("since", [None, 3600])
def test_a_purge_removes_messages_with_future_timestamps_and_identical_envelopes(solo, since):
    now = solo.now() // 1000
    solo.fill(range(10), delay=60)
    solo.push(envelope("ahead", timestamp=now + 30), *[envelope("twin", timestamp=now)] * 1000)
    assert solo.queue.purge("all", since=since).purged == 1011


def test_a_backup_stays_in_order_when_the_last_message_of_a_page_is_removed(
    solo, change_after_each_read, tmp_path
):
    solo.fill(range(300))
    steps = iter([lambda: solo.queue.quarantine(id="63")])
    with contextlib.ExitStack() as later:

        def confirm(count):
            later.enter_context(change_after_each_read(lambda: next(steps, lambda: None)()))
            return True

        solo.queue.purge("pending", backup=tmp_path / "backup", confirm=confirm)
    solo.queue.import_(tmp_path / "backup")
    assert solo.ids() == [str(n) for n in range(300) if n != 63]


def test_a_listing_misses_no_untouched_message_when_earlier_messages_are_requeued(rig):
    rig.fill(range(3000))
    listing = rig.queue.messages("pending")
    found = [next(listing).id]
    rig.queue.release(*rig.queue.claim(lease=60, count=2000))
    found += (message.id for message in listing)
    assert [id for id in found if int(id) >= 2000] == [str(n) for n in range(2000, 3000)]


def test_identical_envelopes_are_each_counted(solo, change_after_each_read):
    solo.is_broken = True
    solo.push(*[envelope("same")] * 4000)
    solo.fill(range(50), delay=60)
    delayed = iter(solo.ids("delayed"))

    def consume_and_purge_elsewhere():
        solo.redis.rpop(solo.keys["pending"], 10)
        solo.queue.purge("delayed", ids=[next(delayed)])

    with change_after_each_read(consume_and_purge_elsewhere):
        count = len(solo.ids())
    assert solo.counts()["pending"] <= count <= 4000
    left = solo.counts()["pending"]
    assert solo.queue.purge("pending").purged == left


def test_a_listing_ends_even_if_publishers_are_faster_than_the_listing(
    solo, change_after_each_read
):
    for state, options in (("pending", {}), ("delayed", {"delay": 3600})):
        solo.fill((f"{state}{n}" for n in range(200)), **options)
        with change_after_each_read(
            lambda o=options: solo.queue.publish_many([(None, "x")] * 300, **o)
        ):
            assert len(solo.ids(state)) == 200


def test_claims_are_listed_once_whichever_way_renewals_move_them(rig, change_after_each_read):
    claims, rng = rig.claimed(range(1500), lease=3000), random.Random(1)
    unmoved = claims.copy()

    def renew():
        some = [unmoved.pop() for _ in range(50)] if len(unmoved) > 1300 else []
        rig.queue.renew(*some, lease=60)
        rig.queue.renew(*rng.sample(unmoved, 100), lease=6000)

    with change_after_each_read(renew):
        assert Counter(rig.ids("claimed")) == Counter(claim.id for claim in claims)


def test_two_interleaved_retries_requeue_every_failed_message(solo, change_after_each_read):
    solo.failed(range(3000))
    other = solo.connect()
    with change_after_each_read(lambda: other.retry(all=True, limit=100)):
        solo.queue.retry(all=True)
    assert solo.counts() == {"pending": 3000}


class MovingMessage:
    """Each call moves the message "moving" between states, while many other messages stay put."""

    def __init__(self, rig, seed, lease=3600):
        self.queue, self.random, self.claim = rig.connect(), random.Random(seed), None
        self.queue.config(max_attempts=10**6, backoff=(0, 0))
        rig.failed([f"failed{n}" for n in range(1200)])
        rig.claimed([f"held{n}" for n in range(500)], lease=lease)
        rig.fill([f"later{n}" for n in range(1200)], delay=3600)
        rig.fill(["moving"])

    def __call__(self):
        for _ in range(self.random.randrange(4)):
            claim, self.claim = self.claim, None
            with contextlib.suppress(ClaimLost):
                if not claim:
                    (self.claim,) = self.queue.claim(lease=60) or [None]
                    if not self.claim:
                        self.queue.retry(ids=["moving"])
                elif (roll := self.random.random()) < 0.7:
                    self.queue.reject(claim, retry=roll < 0.6)
                else:
                    self.queue.release(claim, front=roll < 0.85)


@pytest.mark.parametrize("lease", [30, 3600])
def test_a_search_finds_a_message_that_keeps_moving_exactly_once(
    rig, change_after_each_read, lease
):
    with change_after_each_read(MovingMessage(rig, 1, lease)):
        found = [[m.state for m in rig.queue.messages(id="moving")] for _ in range(15)]
        assert list(rig.queue.messages(id="absent")) == []
    assert {len(states) for states in found} == {1}
    assert len({states[0] for states in found}) > 2


@pytest.mark.parametrize("seed", range(3))
def test_purge_catches_a_message_that_keeps_moving(solo, change_after_each_read, seed):
    with change_after_each_read(MovingMessage(solo, seed)):
        assert solo.queue.purge("all", ids=["moving"]).purged == 1


def test_quarantine_catches_a_message_that_keeps_moving(solo, change_after_each_read):
    solo.queue.config(backoff=(0, 0))
    solo.fill("a")
    steps = iter(range(7))

    def fail():
        if next(steps, None) is not None:
            solo.queue.reject(*solo.queue.claim(lease=60), retry=True)

    with change_after_each_read(fail):
        assert solo.queue.quarantine(id="a") == "quarantined"
    with pytest.raises(NotFound):
        solo.queue.quarantine(id="b")


def test_an_import_does_not_double_a_message_that_keeps_moving(
    solo, change_after_each_read, tmp_path
):
    moving_message = MovingMessage(solo, 2)
    solo.queue.export(tmp_path / "file", state="pending")
    with change_after_each_read(moving_message):
        for _ in range(5):
            assert solo.queue.import_(tmp_path / "file", again=True).live == 1


def test_two_messages_with_the_same_id_are_both_found(solo):
    solo.is_broken = True
    solo.failed("a")
    solo.push(envelope("a"), envelope("a"))
    assert [m.state for m in solo.queue.messages(id="a")] == ["pending", "pending", "failed"]


def test_a_lookup_and_an_import_finish_while_consumers_keep_requeueing_messages(
    solo, change_after_each_read
):
    solo.fill(range(500))

    def turn_over():
        solo.queue.release(*solo.queue.claim(lease=60, count=400))

    solo.queue.export(file := io.BytesIO())
    with change_after_each_read(turn_over):
        assert list(solo.queue.messages(id="absent")) == []
        assert solo.queue.import_(io.BytesIO(file.getvalue())).live == 500


def test_a_utopia_listing_has_every_unfinished_job_while_workers_finish_others(solo):
    key, pids = f"{solo.namespace}.processing.jobs", [f"p{n}" for n in range(5000)]
    solo.redis.lpush(key, *pids)
    finished, found, rng = set(), [], random.Random(1)
    for message in solo.queue.messages("utopia-processing"):
        found.append(message.id)
        if len(found) % 1000 == 1:
            for pid in [*rng.sample(pids, 300), *pids[len(found) + 990 : len(found) + 1010]]:
                finished.add(pid)
                solo.redis.lrem(key, -1, pid)
    assert [pid for pid in found if pid not in finished] == [p for p in pids if p not in finished]
