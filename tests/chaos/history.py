"""Turns the actors' history files into what is known about each message."""

import contextlib
import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from tests.chaos import workload
from tests.chaos.workload import BULK, CANARY, KEYED, LATEST, NEXT, REPORTS, ROWS, SPARE, TIMED

SCRIPT_COUNTS_FILE = "scripts.counts"  # all actors append to this file
_SETTLED = frozenset({"acked", "retrying", "released", "failed", "quarantined", "already"})


@dataclass(slots=True)
class Delivery:
    """One claim. `verb` is how its owner asked to settle it, first at `settle_requested_at`."""

    queue: str
    id: str
    attempt: int
    receipt: str
    pid: int
    time: float
    verb: str = ""
    settle_requested_at: float = math.inf
    settled_at: float = math.inf  # when the owner learned that the claim was settled
    is_in_doubt: bool = False  # a settlement got no answer, so it may have run
    by_worker: bool = False

    @property
    def is_settled(self):
        return self.settled_at < math.inf

    @property
    def may_be_acked(self):
        return self.verb == "ack" and (self.is_settled or self.is_in_doubt)


class Call(NamedTuple):
    """One request and its answer. `answer` is None if the call may or may not have run."""

    request: dict
    answer: dict | None
    began: float
    ended: float


class QueueHistory:
    """What happened to the messages of one queue, including after a move to another queue."""

    def __init__(self):
        self.sent = {}  # by id, when the first publish began
        self.accepted = {}  # by id, when a publish was first answered
        self.deliveries = defaultdict(list)
        self.commands = defaultdict(list)  # by id, the operator's calls that named that id

    def commands_for(self, id, *operations):
        """Return the operator's calls of these operations that named this id."""
        return [
            each for each in self.commands.get(id, ()) if each.request["operation"] in operations
        ]


def read(path, last_bytes=None):
    """Yield the records of a history file, and skip any line that was cut off."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - last_bytes) if last_bytes else 0)
        for line in file:
            with contextlib.suppress(ValueError):
                if line.startswith(b'{"event"'):
                    yield json.loads(line)


def read_script_counts(folder):
    return sum(
        (Counter(record["counts"]) for record in read(folder / SCRIPT_COUNTS_FILE)), Counter()
    )


class History:
    def __init__(self, folder, ended_at):
        """`ended_at` maps each pid to a time by which that process had ended."""
        names = BULK, KEYED, NEXT, ROWS, REPORTS, TIMED, CANARY
        self.queues = {name: QueueHistory() for name in names}
        self.latest = QueueHistory()  # apart from the others, because its ids run many times
        self.index_checks = []  # the monitor's records
        self.reported_losses = []
        self.by_receipt = {}  # the deliveries, except the bulk consumers', which no rule looks up
        self.calls = defaultdict(list)  # by operation, all calls except publish and consume
        self.unanswered_claims = []
        self.successes = {}  # the record of each job that succeeded, by receipt
        self.last_alive = {}  # when a job's processes were last seen, by receipt
        self.crashes = {}  # by pid, when a job killed that worker
        self.enqueued_again = []
        # The ids and receipts whose first request was answered with "existing" or "already".
        self.unexpected_repeats = []
        for path in sorted(folder.glob("*.jsonl")):
            open_claims = {}
            for call in self._read_calls(read(path), ended_at):
                self._add_call(path.stem, call, open_claims)
        self._add_hand_ons(KEYED, NEXT, lambda id: id)
        self._add_hand_ons(ROWS, ROWS, workload.added_id)
        self._add_ticks_and_completions()
        for queue_history in self.queues.values():
            for deliveries in queue_history.deliveries.values():
                deliveries.sort(key=lambda delivery: delivery.receipt)

    def queue_history_of(self, queue):
        return self.latest if queue == LATEST else self.queues[KEYED if queue == SPARE else queue]

    def _read_calls(self, records, ended_at):
        """Pair each request with its answer. A call that certainly did not run is left out."""
        open_requests = {}
        for record in records:
            event, pid, time = record["event"], record["pid"], record["time"]
            if event == "request":
                open_requests[pid, record["call_number"]] = record
            elif "call_number" in record:
                request = open_requests.pop((pid, record["call_number"]))
                if event != "did-not-run":
                    yield Call(
                        request, record if event == "answer" else None, request["time"], time
                    )
            else:
                self._add_event(event, record)
            # Call number 0 comes from a new process, so the previous process has ended.
            if open_requests and event == "request" and record["call_number"] == 0:
                for key in [key for key in open_requests if key[0] != pid]:
                    request = open_requests.pop(key)
                    yield Call(request, None, request["time"], ended_at[request["pid"]])
        for (pid, _), request in open_requests.items():
            yield Call(request, None, request["time"], ended_at[pid])

    def _add_event(self, event, record):
        if event == "succeeded":
            self.successes[record["receipt"]] = record
        elif event == "alive":
            self.last_alive[record["receipt"]] = record["time"]
        elif event == "crash":
            self.crashes[record["pid"]] = record["time"]
        elif event == "index":
            self.index_checks.append(record)
        elif event == "loss":
            self.reported_losses.append(record["text"])

    def _add_call(self, actor, call, open_claims):
        request = call.request
        queue_history = self.queue_history_of(request["queue"])
        if request["operation"] == "publish":
            self._add_publish(
                queue_history, workload.ids_of(actor, request["queue"], request["chunk"]), call
            )
        elif request["operation"] == "consume":
            self._add_settlements(call, open_claims)
            self._add_claims(queue_history, call, open_claims)
        else:
            self.calls[request["operation"]].append(call)
            for id in request.get("ids", ()):
                queue_history.commands[id].append(call)

    def _add_publish(self, queue_history, ids, call):
        statuses = call.answer["statuses"] if call.answer else [None] * len(ids)
        for id, status in zip(ids, statuses, strict=True):
            if status == "enqueued" and id in queue_history.accepted:
                self.enqueued_again.append(id)
            if status not in (None, "enqueued") and id not in queue_history.sent:
                self.unexpected_repeats.append(id)
            queue_history.sent.setdefault(id, call.began)
            if status:
                queue_history.accepted.setdefault(id, call.ended)

    def _add_settlements(self, call, open_claims):
        settlements = [
            (verb, receipt)
            for verb, receipts in call.request.get("settles", ())
            for receipt in receipts
        ]
        statuses = call.answer.get("statuses", ()) if call.answer else [None] * len(settlements)
        for (verb, receipt), status in zip(settlements, statuses, strict=False):
            delivery = open_claims[receipt]
            if status == "already" and not delivery.is_in_doubt:
                self.unexpected_repeats.append(receipt)
            delivery.verb = verb
            delivery.settle_requested_at = min(delivery.settle_requested_at, call.began)
            delivery.is_in_doubt |= status is None
            if status in _SETTLED:
                delivery.settled_at = call.ended
            if status:
                del open_claims[receipt]

    def _add_claims(self, queue_history, call, open_claims):
        request, answer = call.request, call.answer
        if request.get("claims") and not answer:
            self.unanswered_claims.append(call)
        for id, attempt, receipt in answer.get("claims", ()) if answer else ():
            time = int(receipt[:16]) / 1e6  # a receipt starts with the server's time in µs
            delivery = open_claims[receipt] = Delivery(
                request["queue"],
                id,
                attempt,
                receipt,
                request["pid"],
                time,
                by_worker="is_worker" in request,
            )
            queue_history.deliveries[id].append(delivery)
            if delivery.by_worker or delivery.queue != BULK:
                self.by_receipt[receipt] = delivery

    def _add_hand_ons(self, source, target, next_id_of):
        """Count an ack in the source queue as a publish to the target queue."""
        next_queue = self.queues[target]
        for id, deliveries in self.queues[source].deliveries.items():
            next_id = next_id_of(id)
            for ack in (each for each in deliveries if next_id and each.may_be_acked):
                next_queue.sent[next_id] = min(
                    ack.settle_requested_at, next_queue.sent.get(next_id, math.inf)
                )
                if ack.is_settled:
                    next_queue.accepted[next_id] = ack.settled_at

    def _add_ticks_and_completions(self):
        """No actor publishes these messages, but each id ends with its earliest possible time."""
        for queue_history in (self.queues[TIMED], self.queues[REPORTS]):
            for id in queue_history.deliveries:
                queue_history.sent[id] = datetime.fromisoformat(id.rpartition("@")[2]).timestamp()
