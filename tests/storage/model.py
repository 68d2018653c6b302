"""What a queue should do, in plain lists. test_model.py holds a real one against it."""

import bisect
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

PARKED = ("failed", "quarantined")


@dataclass(frozen=True)
class Message:
    id: str
    payload: bytes
    key: str | None = None
    spent: int = 0
    front: bool = False  # when its delay ends, or its turn comes
    due: int = 0  # only its rank counts; 0 is no delay
    rejected: int = field(default=0, compare=False)  # the attempt that is known to have been
    follow_up: "Message | None" = field(default=None, compare=False)  # of a replaced claim


class Model:
    def __init__(self):
        self.max_attempts, self.paused, self.skips = 2, False, False
        self.max_running = self.burst = math.inf
        self.rate_used = 0  # the rate is so low that only a backdating refills it
        self.pending, self.delayed, self.due = [], [], 0
        self.parked = {state: [] for state in PARKED}
        self.claimed, self.expired = {}, []
        self.turns = defaultdict(list)  # each key's ids, in order
        self.followers = {}
        self.held = {}  # keys whose head was removed while it ran, and its receipt
        self.counters = Counter()

    def place(self, message):
        if message.due:
            bisect.insort(self.delayed, message, lo=self.due, key=lambda each: each.due)
        else:
            self.pending.insert(0 if message.front else len(self.pending), message)

    def join(self, message):
        if message.key:
            self.turns[message.key].append(message.id)
        if len(self.turns[message.key]) > 1:
            self.followers[message.id] = message
        else:
            self.place(message)

    def hold(self, key, receipt):
        if key and receipt:
            self.held[key] = receipt
            self.turns[key].insert(0, None)

    def leave(self, message):
        turns = self.turns[message.key]
        if message.id in turns:
            self.pass_on(message.key) if turns[0] == message.id else turns.remove(message.id)

    def pass_on(self, key):
        self.held.pop(key, None)
        del self.turns[key][0]
        if self.turns[key] and self.turns[key][0] in self.followers:
            self.place(self.followers.pop(self.turns[key][0]))

    def promote(self):
        due, self.delayed, self.due = self.delayed[: self.due], self.delayed[self.due :], 0
        for message in due:
            self.place(replace(message, due=0))

    def take(self, count):
        if self.paused:
            return []
        self.promote()
        self.rate_used = min(self.rate_used, self.burst)
        count = min(count, self.max_running - len(self.claimed), self.burst - self.rate_used)
        taken = []
        while self.pending and len(taken) < count:
            spent, rejected = self.pending[0].spent, self.pending[0].rejected
            is_last = 0 < spent >= self.max_attempts - 1 and rejected != spent
            if not (is_last and taken):
                taken.append(replace(self.pending.pop(0), front=False))
            if is_last:
                break
        self.rate_used += len(taken) * (self.burst < math.inf)
        self.counters["claimed"] += len(taken)
        return taken

    def end_claim(self, receipt):
        self.expired = [other for other in self.expired if other != receipt]
        return self.claimed.pop(receipt)

    def park(self, state, message):
        self.parked[state].append(message)
        self.counters[state] += 1
        if self.skips:
            self.leave(message)

    def retry(self, message):
        message, turns = replace(message, spent=0, rejected=0), self.turns[message.key]
        if message.id in turns[1:]:
            self.followers[message.id] = message
        elif message.id in turns:
            self.place(replace(message, front=False, due=0))
        else:
            self.join(replace(message, front=False, due=0))
        self.counters["retried"] += 1

    def reclaim(self, limit):
        self.promote()
        requeued = []
        for receipt in self.expired[:limit]:
            message = self.end_claim(receipt)
            if message.follow_up:
                self.place(message.follow_up)
                self.counters["reclaimed"] += 1
            elif message.spent + 1 >= self.max_attempts:
                self.park("quarantined", message)
            else:
                requeued.append(replace(message, spent=message.spent + 1))
        self.pending += requeued
        self.counters["reclaimed"] += len(requeued)

    def finish(self, message):
        self.counters["acked"] += 1
        self.leave(message)
        if message.follow_up:
            self.counters["published"] += 1
            self.join(message.follow_up)

    def find(self, id):
        """The state and the message of an id that is live."""
        states = {"claimed": self.claimed.values(), "delayed": self.delayed, **self.parked}
        for state, messages in (states | {"pending": self.waiting()}).items():
            for message in messages:
                if message.id == id:
                    return state, message
        return None, None

    def replace(self, state, old, new):
        self.counters.update(["edited", "retried"] if state in PARKED else ["edited"])
        if state == "claimed":
            (receipt,) = (r for r, each in self.claimed.items() if each.id == old.id)
            self.claimed[receipt] = replace(old, payload=new.payload, follow_up=new)
            return
        if state not in PARKED:
            new = replace(new, spent=old.spent, rejected=old.rejected)
        if old in self.pending and not new.due:
            self.pending[self.pending.index(old)] = new
            return
        self.remove(old)
        if old.id in self.turns[old.key][1:]:
            self.followers[old.id] = new
        elif old.id in self.turns[old.key]:
            self.place(new)
        else:
            self.join(new)

    def skip_failures(self):
        self.skips = True
        in_line = [(s, m) for s in PARKED for m in self.parked[s] if m.id in self.turns[m.key]]
        for _, message in sorted(in_line, key=lambda e: (self.blocks(e[1]), e[0], e[1].key)):
            self.leave(message)

    def blocks(self, message):
        return [*filter(None, self.turns[message.key])][:1] == [message.id]

    def waiting(self):
        """As they are listed."""
        ids = (id for key in sorted(filter(None, self.turns)) for id in self.turns[key])
        return self.pending + [self.followers[id] for id in ids if id in self.followers]

    def live(self):
        return [*self.claimed.values(), *self.delayed, *self.waiting()]

    def remove(self, message):
        """From wherever it is. Its turn stays. Returns its receipt, if it was claimed."""
        self.due -= message in self.delayed[: self.due]
        self.followers.pop(message.id, None)
        for messages in (self.pending, self.delayed, *self.parked.values()):
            messages[:] = [each for each in messages if each.id != message.id]
        for receipt in [r for r, each in self.claimed.items() if each.id == message.id]:
            self.end_claim(receipt)
            return receipt
        return None
