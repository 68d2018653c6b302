"""Turns the actors' history files into what is known about each message."""

import contextlib
import json
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple


class Fault(NamedTuple):
    kind: str
    began: float
    ended: float
    pid: int = 0  # of the client that it hit


@dataclass(slots=True)
class Delivery:
    attempt: int
    receipt: str
    pid: int
    status: str = "held"  # then "maybe" once an ack may have run, and "acked" or "lost"

    @property
    def time(self):
        return int(self.receipt[:16]) / 1e6


def ids_of(producer, batch, size):
    return [f"{producer}-{n}" for n in range(batch * size, (batch + 1) * size)]


def read(path, last_bytes=None):
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - last_bytes) if last_bytes else 0)
        for line in file:
            with contextlib.suppress(ValueError):
                if line.startswith(b'{"event"'):
                    yield json.loads(line)


def exchanges(records):
    """Each ask with the record after it, which is None if its process ended first."""
    ask = None
    for record in records:
        if ask:
            yield ask, record if record["pid"] == ask["pid"] else None
        ask = record if record["event"] == "ask" else None
    if ask:
        yield ask, None


class History:
    def __init__(self, folder, batch_size):
        self.first_sent = {}  # id: when
        self.accepted = set()
        self.deliveries = defaultdict(list)
        self.unanswered_claims = []  # (from, to, pid): a claim may have gone to nobody
        self.workers = set()
        self.enqueued_again = []
        self.unprompted_repeats = []  # "existing" or "already", with nothing to repeat
        for path in sorted(folder.glob("producer-*.jsonl")):
            self._producer(path, batch_size)
        for path in sorted(folder.glob("consumer-*.jsonl")):
            self._consumer(path)
        for path in sorted(folder.glob("worker-*.jsonl")):
            self._worker(path)

    def _producer(self, path, size):
        for ask, reply in exchanges(read(path)):
            event = reply and reply["event"]
            if event == "did-not-run":
                continue
            statuses = reply["answer"] if event == "answer" else [None] * size
            for id, status in zip(ids_of(path.stem, ask["batch"], size), statuses, strict=True):
                if status == "enqueued" and id in self.accepted:
                    self.enqueued_again.append(id)
                if status not in (None, "enqueued") and id not in self.first_sent:
                    self.unprompted_repeats.append(id)
                self.first_sent.setdefault(id, ask["time"])
                if status:
                    self.accepted.add(id)

    def _deliver(self, claim, pid):
        id, attempt, receipt = claim
        self.deliveries[id].append(Delivery(attempt, receipt, pid))
        return self.deliveries[id][-1]

    def _consumer(self, path):
        held = []
        for ask, reply in exchanges(read(path)):
            event = reply and reply["event"]
            if event == "did-not-run":
                continue
            if ask["operation"] == "claim" and event == "answer":
                held = [self._deliver(claim, ask["pid"]) for claim in reply["answer"]]
            elif ask["operation"] == "claim":
                ended = reply["time"] if reply else math.inf
                self.unanswered_claims.append((ask["time"], ended, ask["pid"]))
            else:
                statuses = reply["answer"] if event == "answer" else ["maybe"] * len(held)
                for delivery, status in zip(held, statuses, strict=True):
                    if status == "already" and delivery.status == "held":
                        self.unprompted_repeats.append(delivery.receipt)
                    delivery.status = "acked" if status == "already" else status

    def _worker(self, path):
        running, outages = {}, {}
        for record in read(path):
            pid, time = record["pid"], record["time"]
            self.workers.add(pid)
            match record["event"]:
                case "job":
                    delivery = running[record["claim"][2]] = self._deliver(record["claim"], pid)
                    delivery.status = "maybe"  # it is acked as soon as the handler returns
                case "settled":
                    running.pop(record["receipt"]).status = record["status"]
                case "outage":
                    outages[pid] = time
                case "recovered":
                    self.unanswered_claims.append((outages.pop(pid) - 0.1, time, pid))
        self.unanswered_claims += [(time - 0.1, math.inf, pid) for pid, time in outages.items()]
