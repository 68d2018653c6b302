"""Turns the actors' history files into what is known about each message."""

import contextlib
import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from tests.chaos import terms
from tests.chaos.terms import BULK, KEYED, NEXT, SPARE

SCRIPTS = "scripts.counts"  # a file that all actors add to
_SETTLED = frozenset({"acked", "retrying", "released", "failed", "quarantined", "already"})


@dataclass(slots=True)
class Delivery:
    """`verb` is how its holder has asked to settle it, first at `asked_at`."""

    queue: str
    id: str
    attempt: int
    receipt: str
    pid: int
    time: float
    verb: str = ""
    asked_at: float = math.inf
    settled_at: float = math.inf  # when its holder heard that it was
    is_in_doubt: bool = False  # a settlement may have run
    by_worker: bool = False

    @property
    def is_settled(self):
        return self.settled_at < math.inf

    @property
    def may_be_acked(self):
        return self.verb == "ack" and (self.is_settled or self.is_in_doubt)


class Exchange(NamedTuple):
    """A call. `answer` is None if it may or may not have run."""

    ask: dict
    answer: dict | None
    began: float
    ended: float


class Track:
    """The messages of a queue, also after they have moved."""

    def __init__(self):
        self.sent = {}  # when each id first was
        self.accepted = {}  # when its sender first heard so
        self.deliveries = defaultdict(list)
        self.commands = defaultdict(list)  # the operator's exchanges that name an id

    def commanded(self, id, *operations):
        return [each for each in self.commands.get(id, ()) if each.ask["operation"] in operations]


def read(path, last_bytes=None):
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - last_bytes) if last_bytes else 0)
        for line in file:
            with contextlib.suppress(ValueError):
                if line.startswith(b'{"event"'):
                    yield json.loads(line)


def scripts_run(folder):
    return sum((Counter(record["counts"]) for record in read(folder / SCRIPTS)), Counter())


class History:
    def __init__(self, folder, ends):
        """`ends` has a time by which each process had ended."""
        self.tracks = {name: Track() for name in (BULK, KEYED, NEXT)}
        self.by_receipt = {}  # all but the bulk consumers', which no rule looks up
        self.exchanges = defaultdict(list)  # the operator's and the watcher's, by operation
        self.unanswered_claims = []
        self.successes = {}  # the record of each job that succeeded, by receipt
        self.last_alive = {}  # when a job's processes were last seen, by receipt
        self.crashes = {}  # when a job killed each worker
        self.enqueued_again = []
        self.unprompted_repeats = []  # "existing" or "already", with nothing to repeat
        for path in sorted(folder.glob("*.jsonl")):
            held = {}
            for exchange in self._exchanges(read(path), ends):
                self._take(path.stem, exchange, held)
        self._follow_hand_ons()
        for track in self.tracks.values():
            for deliveries in track.deliveries.values():
                deliveries.sort(key=lambda delivery: delivery.receipt)

    def track_of(self, queue):
        return self.tracks[KEYED if queue == SPARE else queue]

    def _exchanges(self, records, ends):
        asks = {}
        for record in records:
            event, pid, time = record["event"], record["pid"], record["time"]
            if event == "ask":
                asks[pid, record["turn"]] = record
            elif "turn" in record:
                ask = asks.pop((pid, record["turn"]))
                if event != "did-not-run":
                    yield Exchange(ask, record if event == "answer" else None, ask["time"], time)
            else:
                self._hear(event, record)
            if asks and event == "ask" and record["turn"] == 0:  # the process before has ended
                for key in [key for key in asks if key[0] != pid]:
                    yield Exchange(ask := asks.pop(key), None, ask["time"], ends[key[0]])
        for (pid, _), ask in asks.items():
            yield Exchange(ask, None, ask["time"], ends[pid])

    def _hear(self, event, record):
        if event == "succeeded":
            self.successes[record["receipt"]] = record
        elif event == "alive":
            self.last_alive[record["receipt"]] = record["time"]
        elif event == "crash":
            self.crashes[record["pid"]] = record["time"]

    def _take(self, actor, exchange, held):
        ask = exchange.ask
        track = self.track_of(ask["queue"])
        if ask["operation"] == "publish":
            self._publish(track, terms.ids_of(actor, ask["queue"], ask["batch"]), exchange)
        elif ask["operation"] == "consume":
            self._settle(exchange, held)
            self._claim(track, exchange, held)
        else:
            self.exchanges[ask["operation"]].append(exchange)
            for id in ask.get("ids", ()):
                track.commands[id].append(exchange)

    def _publish(self, track, ids, exchange):
        statuses = exchange.answer["statuses"] if exchange.answer else [None] * len(ids)
        for id, status in zip(ids, statuses, strict=True):
            if status == "enqueued" and id in track.accepted:
                self.enqueued_again.append(id)
            if status not in (None, "enqueued") and id not in track.sent:
                self.unprompted_repeats.append(id)
            track.sent.setdefault(id, exchange.began)
            if status:
                track.accepted.setdefault(id, exchange.ended)

    def _settle(self, exchange, held):
        asked = [(verb, r) for verb, receipts in exchange.ask.get("settles", ()) for r in receipts]
        statuses = exchange.answer.get("statuses", ()) if exchange.answer else [None] * len(asked)
        for (verb, receipt), status in zip(asked, statuses, strict=False):
            delivery = held[receipt]
            if status == "already" and not delivery.is_in_doubt:
                self.unprompted_repeats.append(receipt)
            delivery.verb, delivery.asked_at = verb, min(delivery.asked_at, exchange.began)
            delivery.is_in_doubt |= status is None
            if status in _SETTLED:
                delivery.settled_at = exchange.ended
            if status:
                del held[receipt]

    def _claim(self, track, exchange, held):
        ask, answer = exchange.ask, exchange.answer
        if ask.get("claims") and not answer:
            self.unanswered_claims.append(exchange)
        for id, attempt, receipt in answer.get("claims", ()) if answer else ():
            time = int(receipt[:16]) / 1e6
            delivery = held[receipt] = Delivery(
                ask["queue"], id, attempt, receipt, ask["pid"], time, by_worker="is_worker" in ask
            )
            track.deliveries[id].append(delivery)
            if delivery.by_worker or delivery.queue != BULK:
                self.by_receipt[receipt] = delivery

    def _follow_hand_ons(self):
        """An ack of KEYED is the publish of NEXT."""
        next = self.tracks[NEXT]
        for id, deliveries in self.tracks[KEYED].deliveries.items():
            for ack in (delivery for delivery in deliveries if delivery.may_be_acked):
                next.sent[id] = min(ack.asked_at, next.sent.get(id, math.inf))
                if ack.is_settled:
                    next.accepted[id] = ack.settled_at
