"""Drives every operation against a real server and a reference model, and compares each step."""

import contextlib
import io
import itertools
import math
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from qctl import ClaimLost, Conflict, InvalidInput, NotFound
from qctl.connection import blocking
from qctl.format.schedule_record import tick_id
from qctl.ops import fire
from qctl.storage.batches import COUNTS
from tests.storage.model import DEAD_LETTER_STATES, Batch, Message, Model
from tests.support.rig import RARELY, Rig

HOUR = 3600  # long enough that nothing expires or becomes due unless a rule backdates it
LATER = 10**6  # added to the rank of a delayed publish, which is due after any retry or release
ids = st.sampled_from("abcdefghijklmnopqrst")
keys = st.sampled_from([None, "k", "k", 'k "/é'])
picks = st.integers(0, 5)
limits = st.sampled_from([0, 0, 2, 3])
has_features = precondition(lambda self: self.has_features)


class Machine(RuleBasedStateMachine):
    def __init__(self, url, has_features):
        super().__init__()
        self.has_features = has_features
        self.rig, self.model = Rig(url), Model()
        self.queue, self.next = self.rig.queue, self.rig.sibling("next")
        self.queue.config(max_attempts=2, backoff=(HOUR, HOUR))
        self.reports = self.rig.sibling("reports")
        self.overridable = {}  # the id of each cancelled claim, while an ack would make it done
        self.receipts, self.settled, self.cancelled = [], {}, set()
        self.published, self.handed_on = {}, {}
        self.may_lack_endings = False  # formats 1 and 2 do not store how a message has ended
        self.ranks, self.later = itertools.count(1), datetime.now(UTC) + timedelta(days=1)

    def teardown(self):
        self.rig.__exit__(None)

    @initialize(
        order=st.permutations("abcdefghijkl"),
        max_running=limits,
        burst=limits,
        skip=st.booleans(),
        is_old=st.booleans(),
    )
    def start_with_a_busy_queue(self, order, max_running, burst, skip, is_old):
        """Publish and claim some messages, because random steps alone would rarely get this far."""
        chunk = zip(order, itertools.repeat(b"[]"), itertools.cycle(["k", 'k "/é', None, "k", "l"]))
        if self.has_features and not is_old:
            self.publish_batch("may", count=3, key=None, is_killed=skip)
        self.publish(list(chunk), priority=False, delay=False)
        if self.has_features:
            self.limit(max_running, 2 * burst, skip)
        self.claim(2)
        if is_old:
            self.downgrade()

    @precondition(lambda self: self.fits_an_old_format())
    @rule()
    def downgrade(self):
        """Every later rule then meets a queue whose migration has not begun, or not ended."""
        self.rig.downgrade(2 if self.has_features else 1)
        self.may_lack_endings = True

    def fits_an_old_format(self):
        model = self.model
        has_replaced_claim = any(message.replacement for message in model.claimed.values())
        return not (model.batches or model.recent_ticks or has_replaced_claim)

    @precondition(lambda self: self.may_lack_endings)
    @rule()
    def migration_step(self):
        blocking.run(self.rig.store.write("migrate"))

    @rule(
        chunk=st.lists(
            st.tuples(ids, st.sampled_from([b"[1.10]", b"\xff"]), keys), min_size=1, max_size=6
        ),
        priority=st.booleans(),
        delay=st.sampled_from([False, False, True]),
    )
    def publish(self, chunk, priority, delay):
        chunk = [(id, payload, key if self.has_features else None) for id, payload, key in chunk]
        rank = next(self.ranks)
        at = self.later + timedelta(seconds=rank) if delay else None
        results = self.queue.publish_many(chunk, priority=priority, at=at)
        for (id, payload, key), result in zip(chunk, results, strict=True):
            if id in self.published:
                is_same = self.published[id] == (payload, key, priority)
                assert result.status == ("existing" if is_same else "conflict")
            else:
                assert result.status == "enqueued"
                self.published[id] = payload, key, priority
                self.model.counters["published"] += 1
                due = LATER + rank if delay else 0
                self.model.enqueue(Message(id, payload, key, 0, priority, due))

    @has_features
    @rule(
        name=st.sampled_from(["may", "june", "july"]),
        count=st.integers(0, 3),
        key=keys,
        is_killed=st.booleans(),
    )
    def publish_batch(self, name, count, key, is_killed):
        """Publish the first rows of a batch, in a first run or in a repeat."""
        batch = self.model.batches.setdefault(name, Batch())
        rows = [(f"{name}{n}", b"[]", key) for n in range(count)]
        has_failed = is_killed
        for id, payload, _ in rows:
            if id in self.published:
                is_done = not self.model.find(id)[0] and self.model.endings[id] == "done"
                has_failed |= self.published[id] != (payload, key, False)
                has_failed |= batch.is_open and id not in batch.ids and not is_done
            elif batch.is_open:
                self.join_batch(batch, Message(id, payload, key))
            else:
                has_failed = True
                break
        with pytest.raises((Conflict, InvalidInput)) if has_failed else contextlib.nullcontext():
            self.queue.publish_many(rows + ["bad"] * is_killed, batch=name, then="reports")
        batch.is_open = batch.is_open and has_failed

    def join_batch(self, batch, message):
        batch.ids.add(message.id)
        self.published[message.id] = message.payload, message.key, False
        self.model.counters["published"] += 1
        self.model.enqueue(message)

    @has_features
    @rule(pick=picks)
    def add_to_own_batch(self, pick):
        model = self.model
        receipts = [r for r, each in model.claimed.items() if model.unfinished_batch_of(each.id)]
        if receipts:
            receipt, id = receipts[pick % len(receipts)], f"added{next(self.ranks)}"
            self.queue.ack(receipt, then=self.rig.name, payload=b"[]", id=id)
            self.settled[receipt] = "then"
            message = model.end_claim(receipt)
            self.join_batch(model.unfinished_batch_of(message.id), Message(id, b"[]", message.key))
            model.finish(message)

    @has_features
    @rule(overlap=st.sampled_from(["skip", "allow"]), is_paused=st.sampled_from([0, 0, 0, 1]))
    def tick(self, overlap, is_paused):
        model, schedule = self.model, self.queue.schedule
        schedule.set("s", b"[]", every=RARELY, overlap=overlap)
        (schedule.pause if is_paused else schedule.resume)("s")
        tick = 2 * RARELY + next(self.ranks)
        self.rig.set_next_tick("s", tick)
        fired = blocking.run(fire.fire_due(self.rig.store))
        live_ids = {message.id for message in model.live()}
        is_skipped = overlap == "skip" and not live_ids.isdisjoint(model.recent_ticks)
        expected = (0, 0) if is_paused else (0, 1) if is_skipped else (1, 0)
        assert (fired.published, fired.skipped) == expected
        if fired.published:
            id = tick_id("s", tick)
            model.recent_ticks.append(id)
            self.published[id] = "tick"
            model.counters["published"] += 1
            model.enqueue(Message(id, b"[]"))
            if len(model.recent_ticks) > 10:
                self.published.pop(model.recent_ticks.pop(0), None)

    @rule(pick=picks, id=ids, key=keys, priority=st.booleans(), delay=st.booleans())
    def publish_with_replace(self, pick, id, key, priority, delay):
        model, rank = self.model, next(self.ranks)
        candidates = (
            [*model.claimed.values()],
            *model.dead_letters.values(),
            model.live(),
            [],
            [],
        )[pick]
        id, key = (candidates[-1].id, candidates[-1].key) if candidates else (id, key)
        key, payload = key if self.has_features else None, b"[%d]" % rank
        at = self.later + timedelta(seconds=rank) if delay else None
        (result,) = self.queue.publish_many(
            [(id, payload, key)], priority=priority, at=at, replace=True
        )
        state, old = model.find(id)
        expected = "enqueued" if not old else "replaced" if old.key == key else "conflict"
        assert (result.status, result.state) == (expected, state)
        new = Message(id, payload, key, 0, priority, LATER + rank if delay else 0)
        if expected == "enqueued":
            model.forget(id)
            model.counters["published"] += 1
            model.enqueue(new)
        elif expected == "replaced":
            model.replace(state, old, new)
        if expected != "conflict":
            self.published[id] = payload, key, priority

    @rule(id=ids)
    def status(self, id):
        if state := self.model.find(id)[0]:
            assert self.queue.status(id).state == state
        elif id in self.published:
            endings = "done", "cancelled", "purged", *["gone"] * self.may_lack_endings
            assert self.queue.status(id).state in endings

    @rule(count=st.integers(1, 3))
    def claim(self, count):
        expected, claims = self.model.take(count), self.queue.claim(lease=HOUR, count=count)
        assert [Message(c.id, c.payload, c.key, c.attempt - 1) for c in claims] == expected
        for claim, message in zip(claims, expected, strict=True):
            self.model.claimed[claim.receipt] = message
            self.receipts.insert(0, claim.receipt)

    def settle(self, pick, call, verb):
        """Settle an open claim or a recent receipt with `call`.

        Returns the status and the message if the claim was open, and otherwise None.
        """
        if pick % 3 < 2:
            self.claim(1)
        receipts = (pick % 3 < 2 and [*self.model.claimed]) or self.receipts
        receipt = receipts[pick % len(receipts)]
        try:
            (status,) = call(receipt)
        except ClaimLost as error:
            (status,) = error.partial
        if receipt in self.model.claimed:
            self.settled[receipt] = verb
            return status, self.model.end_claim(receipt)
        locked_keys = [key for key, each in self.model.key_locks.items() if each == receipt]
        for key in locked_keys:
            self.model.advance_key(key)
        if self.settled.get(receipt) == verb or receipt not in self.cancelled:
            assert status == ("already" if self.settled.get(receipt) == verb else "lost")
            return None
        assert status == ("acked" if verb == "ack" else "cancelled")
        if verb == "ack":
            self.settled[receipt] = verb
            self.cancelled.remove(receipt)
            if id := self.overridable.pop(receipt, None):
                self.model.record_ending(id, "done")
        return None

    @rule(pick=picks)
    def ack(self, pick):
        if settled := self.settle(pick, self.queue.ack, "ack"):
            assert settled[0] == "acked"
            self.model.finish(settled[1])

    @has_features
    @rule(pick=picks, output=st.sampled_from([b"[2.0]", b"text"]))
    def hand_on(self, pick, output):
        arrived, conflicts = [], []
        if settled := self.settle(
            pick, lambda receipt: self.queue.ack(receipt, then="next", payload=output), "then"
        ):
            status, message = settled
            assert status == "acked"
            self.model.finish(message)
            sent = message.id, output, message.key
            if message.id not in self.handed_on:
                self.handed_on[message.id], arrived = sent, [sent]
            elif self.handed_on[message.id] != sent:
                conflicts = [message.id]
        assert [(c.id, c.payload, c.key) for c in self.next.consume()] == arrived
        assert self.next.ids("quarantined") == conflicts
        self.next.queue.cancel(*conflicts)

    @rule(pick=picks, retry=st.booleans())
    def reject(self, pick, retry):
        model = self.model
        if settled := self.settle(pick, lambda r: self.queue.reject(r, retry=retry), ("no", retry)):
            status, message = settled
            if message.replacement:
                assert status == "retrying"
                model.place(message.replacement)
                model.counters["rescheduled"] += 1
            elif retry and message.attempts_used + 1 < model.max_attempts:
                assert status == "retrying"
                attempts_used = message.attempts_used + 1
                rejected_attempt = attempts_used if attempts_used + 1 == model.max_attempts else 0
                model.place(
                    replace(
                        message,
                        attempts_used=attempts_used,
                        rejected_attempt=rejected_attempt,
                        due=next(self.ranks),
                    )
                )
                model.counters["rescheduled"] += 1
            else:
                assert status == "failed"
                model.add_dead_letter("failed", message)

    @rule(pick=picks, front=st.booleans(), delay=st.booleans())
    def release(self, pick, front, delay):
        def release(receipt):
            return self.queue.release(receipt, front=front, delay=HOUR if delay else 0)

        if settled := self.settle(pick, release, "release"):
            assert settled[0] == "released"
            rank = next(self.ranks)
            released = replace(settled[1], front=front, due=rank if delay else 0)
            self.model.place(settled[1].replacement or released)
            self.model.counters["released"] += 1

    @rule(pick=picks)
    def renew(self, pick):
        receipt = self.receipts[pick % len(self.receipts)]
        try:
            self.queue.renew(receipt)
        except ClaimLost:
            assert receipt not in self.model.claimed
        else:
            self.model.claimed[receipt] = self.model.end_claim(receipt)

    @precondition(lambda self: self.model.claimed)
    @rule(newest_first=st.booleans())
    def expire(self, newest_first):
        expired = self.model.expired = sorted(self.model.claimed, reverse=newest_first)
        self.rig.redis.zadd(self.rig.keys["leases"], {r: n for n, r in enumerate(expired, 1)})

    @precondition(lambda self: self.model.delayed or self.model.rate_used)
    @rule()
    def pass_time(self):
        if self.model.delayed:
            self.rig.make_due()
        self.rig.redis.hdel(self.rig.keys["meta"], "rate_at")
        self.model.due_count, self.model.rate_used = len(self.model.delayed), 0

    @rule(limit=st.integers(1, 3), drain=st.booleans(), locks_expire=st.booleans())
    def reclaim(self, limit, drain, locks_expire):
        model, before = self.model, self.model.counters.copy()
        if locks_expire:
            self.rig.expire_key_locks()
        result = self.queue.drain(batch=limit) if drain else self.queue.reclaim(limit=limit)
        model.reclaim(limit)
        for key in sorted(model.key_locks) if locks_expire else ():
            model.advance_key(key)
        while drain and model.expired:
            model.reclaim(limit)
        done = model.counters - before
        assert (result.reclaimed, result.quarantined) == (done["reclaimed"], done["quarantined"])
        assert (result.remaining, result.freed_keys) == (len(model.expired), 0)

    @rule(id=ids)
    def quarantine(self, id):
        try:
            status = self.queue.quarantine(id=id)
        except NotFound:
            status = None
        if message := next((each for each in self.model.live() if each.id == id), None):
            assert status == "quarantined"
            self.model.lock_key(message.key, self.model.remove(message))
            self.model.add_dead_letter("quarantined", replace(message, replacement=None))
        else:
            is_there = id in [each.id for each in self.model.dead_letters["quarantined"]]
            assert status == ("already" if is_there else None)

    @precondition(lambda self: self.model.live() or any(self.model.dead_letters.values()))
    @rule(pick=picks)
    def cancel(self, pick):
        model = self.model
        places = [*model.claimed.values()], *model.dead_letters.values(), model.live()
        messages = places[pick % 4] or model.live() or next(filter(None, places))
        message = messages[-pick % len(messages)]
        assert self.queue.cancel(message.id) == {message.id: "cancelled"}
        if receipt := model.remove(message):
            self.cancelled.add(receipt)
            self.overridable[receipt] = None if message.replacement else message.id
        model.record_ending(message.id, "cancelled")
        model.lock_key(message.key, receipt)
        model.leave_key(message)
        model.counters["cancelled"] += 1

    @precondition(lambda self: self.model.successors)
    @rule(pick=picks)
    def edit(self, pick):
        successors, payload = self.model.successors, b"[%d]" % next(self.ranks)
        id = sorted(successors)[pick % len(successors)]
        assert self.queue.edit(id, payload)
        successors[id] = replace(successors[id], payload=payload)
        self.model.counters["edited"] += 1

    @rule(state=st.sampled_from(DEAD_LETTER_STATES), limit=st.integers(1, 3))
    def retry(self, state, limit):
        dead_letters = self.model.dead_letters
        moved, dead_letters[state] = dead_letters[state][:limit], dead_letters[state][limit:]
        result = self.queue.retry(all=True, state=state, limit=limit)
        assert (result.retried, result.remaining) == (len(moved), len(dead_letters[state]))
        for message in moved:
            self.model.retry(message)

    @rule(state=st.sampled_from(["pending", *DEAD_LETTER_STATES]), key=keys, forget=st.booleans())
    def purge(self, state, key, forget):
        found = self.model.dead_letters.get(state, self.model.listed_as_pending()[::-1])
        to_purge = [message for message in found if key in (None, message.key)]
        assert self.queue.purge(state, key=key, forget_ids=forget).purged == len(to_purge)
        self.model.counters["purged"] += len(to_purge)
        for message in to_purge:
            self.model.remove(message)
            self.model.leave_key(message)
            self.model.record_ending(message.id, "purged")
            if forget:
                self.model.forget(message.id)
                self.published.pop(message.id, None)

    @rule(paused=st.sampled_from([False, False, False, True]), max_attempts=st.integers(1, 3))
    def configure(self, paused, max_attempts):
        if paused:
            self.queue.pause()
        else:
            self.queue.resume()
        self.queue.config(max_attempts=max_attempts)
        self.model.paused, self.model.max_attempts = paused, max_attempts

    @has_features
    @rule(max_running=limits, burst=limits, skip=st.booleans())
    def limit(self, max_running, burst, skip):
        self.queue.config(
            max_running=max_running or "off",
            rate="1/h" if burst else "off",
            burst=burst or None,
            on_key_failure="skip" if skip else "block",
        )
        self.model.max_running, self.model.burst = max_running or math.inf, burst or math.inf
        self.model.skips_failures = skip
        if skip:
            self.model.skip_failures()

    @precondition(lambda self: self.model.successors)
    @rule()
    def export_and_import(self):
        file, copy = io.BytesIO(), self.rig.sibling(f"copy-{next(self.ranks)}")
        self.queue.export(file)
        copy.queue.import_(io.BytesIO(file.getvalue()))
        assert copy.ids_by_ordering_key() == {
            key: kept for key, ids in self.model.key_order.items() if (kept := [*filter(None, ids)])
        }
        for original, imported in zip(self.queue.batches(), copy.queue.batches(), strict=True):
            for name in ("state", "remaining", "failed", "quarantined", "completion_id"):
                assert getattr(imported, name) == getattr(original, name)

    @invariant()
    def batches_agree_with_model(self):
        expected_completions = []
        for name, batch in self.model.batches.items():
            counts, actual = self.model.count_batch(batch), self.queue.batch(name)
            assert Counter({each: getattr(actual, each) for each in COUNTS}) == counts
            is_complete = batch.final_counts is not None
            state = "complete" if is_complete else "open" if batch.is_open else "closed"
            assert (actual.state, actual.total) == (state, counts.total())
            if is_complete:
                expected_completions.append((name, counts.total(), counts["done"]))
        arrived = (message.json() for message in self.reports.queue.messages(payloads=True))
        completions = [(each["batch"], each["total"], each["done"]) for each in arrived]
        assert sorted(completions) == sorted(expected_completions)

    @invariant()
    def queue_agrees_with_model(self):
        model = self.model
        listed = {
            "pending": model.listed_as_pending(),
            "delayed": model.delayed,
            **model.dead_letters,
        }
        for state, messages in listed.items():
            found = self.queue.messages(state, payloads=True)
            assert [(m.id, m.payload, m.key) for m in found] == [
                (m.id, m.payload, m.key) for m in messages
            ], state
        claims = {m.receipt: (m.id, m.attempt, m.key) for m in self.queue.messages("claimed")}
        assert claims == {r: (m.id, m.attempts_used + 1, m.key) for r, m in model.claimed.items()}
        assert [message.receipt for message in self.queue.messages("expired")] == model.expired
        summary = self.queue.inspect()
        assert Counter(summary.counters) == model.counters
        assert (summary.ids, summary.paused) == (len(self.published), model.paused)
        assert (summary.pending, summary.behind) == (
            len(model.listed_as_pending()),
            len(model.successors),
        )
        assert (summary.held_keys, summary.stranded_keys, summary.moving) == (
            len(model.key_locks),
            0,
            0,
        )
        blockers = {
            (m.key, m.id, s)
            for s in DEAD_LETTER_STATES
            for m in model.dead_letters[s]
            if model.blocks(m)
        }
        assert {(b.key, b.id, b.state) for b in summary.blocked} == blockers
        assert summary.blocked_keys == len(blockers)
        assert self.has_features or not self.queue.config().features


@pytest.mark.parametrize(
    "has_features",
    [False, pytest.param(True, marks=pytest.mark.long)],
    ids=["plain", "all features"],
)
def test_every_operation_agrees_with_the_model(url, has_features):
    # A cluster gets fewer examples, because they repeat the examples of the standalone server.
    count = (40 if has_features else 12) // (4 if "cluster" in url else 1)
    run_state_machine_as_test(
        lambda: Machine(url, has_features),
        settings=settings(max_examples=count, stateful_step_count=60),
    )
