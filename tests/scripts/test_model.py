"""Drives every operation against a real server and a reference model, and compares each step."""

from collections import Counter
from dataclasses import dataclass, replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from qctl import ClaimLost, NotFound
from tests.support.rig import Rig

HOUR = 3600  # nothing expires or falls due but by backdating
ids = st.sampled_from("abcdefghijkl")
picks = st.integers(0, 5)


@dataclass(frozen=True)
class Message:
    id: str
    payload: bytes
    spent: int = 0
    front: bool = False  # when its delay ends


class Machine(RuleBasedStateMachine):
    def __init__(self, url):
        super().__init__()
        self.rig = Rig(url)
        self.queue = self.rig.queue
        self.queue.config(max_attempts=2, backoff=(HOUR, HOUR))
        self.max_attempts, self.paused = 2, False
        self.pending, self.delayed, self.due = [], [], False
        self.parked = {"failed": [], "quarantined": []}
        self.claimed, self.expired, self.settled, self.receipts = {}, [], {}, []
        self.published, self.counters = {}, Counter()

    def teardown(self):
        self.rig.__exit__(None)

    def place(self, message, front=False, delay=False):
        if delay:
            self.delayed.append(replace(message, front=front))
        else:
            self.pending.insert(0 if front else len(self.pending), message)

    def promote(self):
        for message in self.delayed[: self.due]:
            self.place(message, message.front)
        self.delayed, self.due = self.delayed[self.due :], 0

    def park(self, state, message):
        self.parked[state].append(message)
        self.counters[state] += 1

    def end_claim(self, receipt):
        self.expired = [other for other in self.expired if other != receipt]
        return self.claimed.pop(receipt)

    @rule(
        batch=st.lists(
            st.tuples(ids, st.sampled_from([b"[1.10]", b"\xff"])), min_size=1, max_size=4
        ),
        priority=st.booleans(),
        delay=st.booleans(),
    )
    def publish(self, batch, priority, delay):
        results = self.queue.publish_many(batch, priority=priority, delay=HOUR * delay)
        for (id, payload), result in zip(batch, results, strict=True):
            if id in self.published:
                is_same = self.published[id] == (payload, priority)
                assert result.status == ("existing" if is_same else "conflict")
            else:
                assert result.status == "enqueued"
                self.published[id] = payload, priority
                self.counters["published"] += 1
                self.place(Message(id, payload), priority, delay)

    @rule(count=st.integers(1, 3))
    def claim(self, count):
        expected = []
        if not self.paused:
            self.promote()
        while self.pending and len(expected) < count and not self.paused:
            is_last = 0 < self.pending[0].spent >= self.max_attempts - 1
            if not (is_last and expected):
                expected.append(self.pending.pop(0))
            if is_last:
                break
        claims = self.queue.claim(lease=HOUR, count=count)
        assert [Message(c.id, c.payload, c.attempt - 1) for c in claims] == [
            replace(message, front=False) for message in expected
        ]
        for claim, message in zip(claims, expected, strict=True):
            self.claimed[claim.receipt] = message
            self.receipts.insert(0, claim.receipt)
        self.counters["claimed"] += len(claims)

    def attempt(self, pick, call, verb):
        """Settle a recent receipt. Returns its status and its message, if it held one."""
        receipt = self.receipts[pick % len(self.receipts)]
        try:
            status = call(receipt)
        except ClaimLost:
            status = "lost"
        if receipt not in self.claimed:
            assert status == ("already" if self.settled.get(receipt) == verb else "lost")
            return None
        self.settled[receipt] = verb
        return status, self.end_claim(receipt)

    @precondition(lambda self: self.receipts)
    @rule(pick=picks)
    def ack(self, pick):
        if won := self.attempt(pick, lambda receipt: self.queue.ack(receipt)[0], "ack"):
            assert won[0] == "acked"
            self.counters["acked"] += 1

    @precondition(lambda self: self.receipts)
    @rule(pick=picks, retry=st.booleans())
    def reject(self, pick, retry):
        if won := self.attempt(pick, lambda r: self.queue.reject(r, retry=retry)[0], ("no", retry)):
            status, message = won
            if retry and message.spent + 1 < self.max_attempts:
                assert status == "retrying"
                self.place(replace(message, spent=message.spent + 1), delay=True)
                self.counters["rescheduled"] += 1
            else:
                assert status == "failed"
                self.park("failed", message)

    @precondition(lambda self: self.receipts)
    @rule(pick=picks, front=st.booleans(), delay=st.booleans())
    def release(self, pick, front, delay):
        def release(receipt):
            return self.queue.release(receipt, front=front, delay=HOUR * delay)[0]

        if won := self.attempt(pick, release, "release"):
            assert won[0] == "released"
            self.place(won[1], front, delay)
            self.counters["released"] += 1

    @precondition(lambda self: self.receipts)
    @rule(pick=picks)
    def renew(self, pick):
        receipt = self.receipts[pick % len(self.receipts)]
        try:
            self.queue.renew(receipt)
        except ClaimLost:
            assert receipt not in self.claimed
        else:
            self.claimed[receipt] = self.end_claim(receipt)

    @precondition(lambda self: self.claimed)
    @rule(newest_first=st.booleans())
    def expire(self, newest_first):
        self.expired = sorted(self.claimed, reverse=newest_first)
        self.rig.redis.zadd(self.rig.keys["leases"], {r: n for n, r in enumerate(self.expired, 1)})

    @precondition(lambda self: self.delayed)
    @rule()
    def fall_due(self):
        self.rig.make_due()
        self.due = len(self.delayed)

    @rule(limit=st.integers(1, 3), drain=st.booleans())
    def reclaim(self, limit, drain):
        result = self.queue.drain(batch=limit) if drain else self.queue.reclaim(limit=limit)
        self.promote()
        before = self.counters.copy()
        for receipt in self.expired[: None if drain else limit]:
            message = self.end_claim(receipt)
            if message.spent + 1 >= self.max_attempts:
                self.park("quarantined", message)
            else:
                self.place(replace(message, spent=message.spent + 1))
                self.counters["reclaimed"] += 1
        done = self.counters - before
        assert (result.reclaimed, result.quarantined) == (done["reclaimed"], done["quarantined"])
        assert result.remaining == len(self.expired)

    @rule(id=ids)
    def quarantine(self, id):
        try:
            status = self.queue.quarantine(id=id)
        except NotFound:
            status = None
        live = [m for m in (*self.claimed.values(), *self.delayed, *self.pending) if m.id == id]
        if not live:
            assert status == (
                "already" if id in [m.id for m in self.parked["quarantined"]] else None
            )
            return
        assert status == "quarantined"
        for receipt in [r for r, message in self.claimed.items() if message.id == id]:
            self.end_claim(receipt)
        self.due -= live[0] in self.delayed[: self.due]
        self.delayed = [message for message in self.delayed if message.id != id]
        self.pending = [message for message in self.pending if message.id != id]
        self.park("quarantined", live[0])

    @rule(state=st.sampled_from(["failed", "quarantined"]), limit=st.integers(1, 3))
    def retry(self, state, limit):
        moved, self.parked[state] = self.parked[state][:limit], self.parked[state][limit:]
        result = self.queue.retry(all=True, state=state, limit=limit)
        assert (result.retried, result.remaining) == (len(moved), len(self.parked[state]))
        self.pending += [replace(message, spent=0) for message in moved]
        self.counters["retried"] += len(moved)

    @rule(state=st.sampled_from(["pending", "failed", "quarantined"]), forget=st.booleans())
    def purge(self, state, forget):
        doomed = self.parked.get(state, self.pending)
        self.queue.resume() if not self.queue.inspect().exists else None
        assert self.queue.purge(state, forget_ids=forget).purged == len(doomed)
        self.counters["purged"] += len(doomed)
        for message in doomed if forget else ():
            del self.published[message.id]
        doomed.clear()

    @rule(paused=st.sampled_from([False, False, True]), max_attempts=st.integers(1, 3))
    def configure(self, paused, max_attempts):
        self.queue.pause() if paused else self.queue.resume()
        self.queue.config(max_attempts=max_attempts)
        self.paused, self.max_attempts = paused, max_attempts

    @invariant()
    def agrees(self):
        for state, messages in {
            "pending": self.pending,
            "delayed": self.delayed,
            **self.parked,
        }.items():
            found = self.queue.messages(state, payloads=True)
            assert [(m.id, m.payload) for m in found] == [(m.id, m.payload) for m in messages], (
                state
            )
        claims = {m.receipt: (m.id, m.attempt) for m in self.queue.messages("claimed")}
        assert claims == {r: (m.id, m.spent + 1) for r, m in self.claimed.items()}
        assert [message.receipt for message in self.queue.messages("expired")] == self.expired
        summary = self.queue.inspect()
        assert Counter(summary.counters) == self.counters
        assert (summary.ids, summary.paused) == (len(self.published), self.paused)


def test_every_operation_agrees_with_the_model(url):
    run_state_machine_as_test(
        lambda: Machine(url), settings=settings(max_examples=60, stateful_step_count=50)
    )
