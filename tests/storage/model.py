"""A reference model of a queue, in plain lists. test_model.py compares a real queue with it."""

import bisect
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

DEAD_LETTER_STATES = ("failed", "quarantined")


@dataclass(frozen=True)
class Message:
    id: str
    payload: bytes
    key: str | None = None
    attempts_used: int = 0
    front: bool = False  # goes to the front of pending when its delay ends or its turn comes
    due: int = 0  # a rank that orders the delayed messages, not a time; 0 means no delay
    # The attempt that is known to have ended in a reject, and so did not kill its worker.
    rejected_attempt: int = field(default=0, compare=False)
    # The message to run next, if this message was replaced while it was claimed.
    replacement: "Message | None" = field(default=None, compare=False)


@dataclass
class Batch:
    """`endings` has how each message ended. `forgotten` counts the endings of deleted ids."""

    is_open: bool = True
    ids: set = field(default_factory=set)
    forgotten: Counter = field(default_factory=Counter)
    final_counts: Counter | None = None  # set once the batch is complete


class Model:
    def __init__(self):
        self.max_attempts, self.paused, self.skips_failures = 2, False, False
        self.max_running = self.burst = math.inf
        self.rate_used = 0  # the rate is so low that only the rule `pass_time` resets this count
        self.pending, self.delayed = [], []
        self.due_count = 0  # how many messages at the start of `delayed` are due
        self.dead_letters = {state: [] for state in DEAD_LETTER_STATES}
        self.claimed, self.expired = {}, []
        self.key_order = defaultdict(list)  # each key's ids in order; None is a key lock
        self.successors = {}
        self.key_locks = {}  # ordering key -> the receipt of its head, removed while claimed
        self.counters = Counter()
        self.batches = {}
        self.endings = {}  # how each id's latest message has ended
        self.recent_ticks = []

    def place(self, message):
        """Add the message to the delayed list or the pending list, ignoring its ordering key."""
        if message.due:
            bisect.insort(self.delayed, message, lo=self.due_count, key=lambda each: each.due)
        else:
            self.pending.insert(0 if message.front else len(self.pending), message)

    def enqueue(self, message):
        """Add the message to the end of its ordering key, and place it unless it is a successor."""
        if message.key:
            self.key_order[message.key].append(message.id)
        if len(self.key_order[message.key]) > 1:
            self.successors[message.id] = message
        else:
            self.place(message)

    def lock_key(self, key, receipt):
        if key and receipt:
            self.key_locks[key] = receipt
            self.key_order[key].insert(0, None)

    def leave_key(self, message):
        key_order = self.key_order[message.key]
        if message.id in key_order:
            if key_order[0] == message.id:
                self.advance_key(message.key)
            else:
                key_order.remove(message.id)

    def advance_key(self, key):
        """Drop the key's head or key lock, and place the next successor."""
        self.key_locks.pop(key, None)
        del self.key_order[key][0]
        if self.key_order[key] and self.key_order[key][0] in self.successors:
            self.place(self.successors.pop(self.key_order[key][0]))

    def promote_due(self):
        due, self.delayed = self.delayed[: self.due_count], self.delayed[self.due_count :]
        self.due_count = 0
        for message in due:
            self.place(replace(message, due=0))

    def take(self, count):
        if self.paused:
            return []
        self.promote_due()
        self.rate_used = min(self.rate_used, self.burst)
        count = min(count, self.max_running - len(self.claimed), self.burst - self.rate_used)
        taken = []
        while self.pending and len(taken) < count:
            used = self.pending[0].attempts_used
            was_rejected = self.pending[0].rejected_attempt == used
            # A last attempt is claimed alone, unless the attempt before it ended in a reject.
            runs_alone = used > 0 and used >= self.max_attempts - 1 and not was_rejected
            if not (runs_alone and taken):
                taken.append(replace(self.pending.pop(0), front=False))
            if runs_alone:
                break
        if self.burst < math.inf:
            self.rate_used += len(taken)
        self.counters["claimed"] += len(taken)
        return taken

    def end_claim(self, receipt):
        self.expired = [other for other in self.expired if other != receipt]
        return self.claimed.pop(receipt)

    def add_dead_letter(self, state, message):
        self.dead_letters[state].append(message)
        self.counters[state] += 1
        if self.skips_failures:
            self.leave_key(message)

    def retry(self, message):
        message = replace(message, attempts_used=0, rejected_attempt=0)
        key_order = self.key_order[message.key]
        if message.id in key_order[1:]:
            self.successors[message.id] = message
        elif message.id in key_order:
            self.place(replace(message, front=False, due=0))
        else:
            self.enqueue(replace(message, front=False, due=0))
        self.counters["retried"] += 1

    def reclaim(self, limit):
        self.promote_due()
        requeued = []
        for receipt in self.expired[:limit]:
            message = self.end_claim(receipt)
            if message.replacement:
                self.place(message.replacement)
                self.counters["reclaimed"] += 1
            elif message.attempts_used + 1 >= self.max_attempts:
                self.add_dead_letter("quarantined", message)
            else:
                requeued.append(replace(message, attempts_used=message.attempts_used + 1))
        self.pending += requeued
        self.counters["reclaimed"] += len(requeued)

    def finish(self, message):
        self.counters["acked"] += 1
        self.leave_key(message)
        if message.replacement:
            self.counters["published"] += 1
            self.enqueue(message.replacement)
        else:
            self.record_ending(message.id, "done")

    def unfinished_batch_of(self, id):
        unfinished = (batch for batch in self.batches.values() if batch.final_counts is None)
        return next((batch for batch in unfinished if id in batch.ids), None)

    def record_ending(self, id, ending):
        self.endings[id] = ending

    def forget(self, id):
        """The id's record is deleted or overwritten. The batch still counts its ended message."""
        for batch in self.batches.values():
            if id in batch.ids:
                batch.ids.remove(id)
                batch.forgotten[self.endings.get(id)] += 1

    def count_batch(self, batch):
        """Recount the batch from its messages, and complete the batch if they have all ended."""
        if batch.final_counts is not None:
            return batch.final_counts
        counts = batch.forgotten.copy()
        for id in batch.ids:
            state = self.find(id)[0]
            is_runnable = state and state not in DEAD_LETTER_STATES
            counts["remaining" if is_runnable else state or self.endings[id]] += 1
        if not (batch.is_open or counts.keys() & {"remaining", *DEAD_LETTER_STATES}):
            batch.final_counts = counts
        return counts

    def find(self, id):
        """Return the state and the message for an id, or (None, None) if no message has the id."""
        states = {"claimed": self.claimed.values(), "delayed": self.delayed, **self.dead_letters}
        for state, messages in (states | {"pending": self.listed_as_pending()}).items():
            for message in messages:
                if message.id == id:
                    return state, message
        return None, None

    def replace(self, state, old, new):
        self.counters.update(["edited", "retried"] if state in DEAD_LETTER_STATES else ["edited"])
        if state == "claimed":
            (receipt,) = (r for r, each in self.claimed.items() if each.id == old.id)
            self.claimed[receipt] = replace(old, payload=new.payload, replacement=new)
            return
        if state not in DEAD_LETTER_STATES:
            new = replace(
                new, attempts_used=old.attempts_used, rejected_attempt=old.rejected_attempt
            )
        if old in self.pending and not new.due:
            self.pending[self.pending.index(old)] = new
            return
        self.remove(old)
        if old.id in self.key_order[old.key][1:]:
            self.successors[old.id] = new
        elif old.id in self.key_order[old.key]:
            self.place(new)
        else:
            self.enqueue(new)

    def skip_failures(self):
        self.skips_failures = True
        still_in_key = [
            (s, m)
            for s in DEAD_LETTER_STATES
            for m in self.dead_letters[s]
            if m.id in self.key_order[m.key]
        ]
        for _, message in sorted(still_in_key, key=lambda e: (self.blocks(e[1]), e[0], e[1].key)):
            self.leave_key(message)

    def blocks(self, message):
        """Whether the message is the first of its ordering key, not counting a key lock."""
        return [*filter(None, self.key_order[message.key])][:1] == [message.id]

    def listed_as_pending(self):
        """The pending list and then the successors, in the order that a listing gives them."""
        ids = (id for key in sorted(filter(None, self.key_order)) for id in self.key_order[key])
        return self.pending + [self.successors[id] for id in ids if id in self.successors]

    def live(self):
        return [*self.claimed.values(), *self.delayed, *self.listed_as_pending()]

    def remove(self, message):
        """Remove the message from any state, but keep its position in its ordering key.

        Returns the message's receipt if the message was claimed.
        """
        if message in self.delayed[: self.due_count]:
            self.due_count -= 1
        self.successors.pop(message.id, None)
        for messages in (self.pending, self.delayed, *self.dead_letters.values()):
            messages[:] = [each for each in messages if each.id != message.id]
        for receipt in [r for r, each in self.claimed.items() if each.id == message.id]:
            self.end_claim(receipt)
            return receipt
        return None
