"""The processes under test: `python -m tests.chaos.actors ROLE HISTORY REPLICAS PLANT`.

Each appends to its history what it is about to ask, and then the answer. An `ask` that is
followed by neither `answer` nor `did-not-run` may or may not have run.
"""

import contextlib
import itertools
import json
import os
import random
import sys
import time
from collections import defaultdict, deque
from pathlib import Path

import qctl
from tests.chaos import history, plants

LEASE = 2.0
QUEUE = "jobs"
BATCH = 25
BATCHES_A_SECOND = 100


class Actor:
    def __init__(self, path, replicas):
        self.path = Path(path)
        self.queue = qctl.connect(timeout=3, replicas=replicas).queue(QUEUE)
        self.chance = random.Random(f"{self.path.name} {self.path.stat().st_size}")
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND)
        os.write(self._file, b"\n")  # SIGKILL may have torn the last line

    def note(self, event, **fields):
        record = {"event": event, "time": time.time(), "pid": os.getpid(), **fields}
        os.write(self._file, json.dumps(record, separators=(",", ":")).encode() + b"\n")

    def until_answered(self, call, operation, **question):
        while True:
            self.note("ask", operation=operation, **question)
            try:
                answer = call()
            except qctl.OutcomeUnknown:
                pass
            except (qctl.Unavailable, qctl.Refused):
                self.note("did-not-run")
                time.sleep(0.02)
            else:
                self.note("answer", answer=answer)
                return answer

    def producer(self):
        """Publishes numbered batches, and now and then an old one again."""

        def publish(batch):
            ids = history.ids_of(self.path.stem, batch, BATCH)
            self.until_answered(
                lambda: [r.status for r in self.queue.publish_many((id, {"id": id}) for id in ids)],
                "publish",
                batch=batch,
            )

        asked = [record["batch"] for record in history.read(self.path, 65536) if "batch" in record]
        for batch in itertools.count(max(asked, default=0)):
            due = time.monotonic() + 1 / BATCHES_A_SECOND
            publish(batch)
            if self.chance.random() < 0.05:
                publish(self.chance.randint(0, batch))
            time.sleep(max(0, due - time.monotonic()))

    def consumer(self):
        """Claims a batch, holds it for a moment without renewing, and acks it."""

        def claim():
            try:
                claims = self.queue.claim(lease=LEASE, count=200, wait=0.2)
            except qctl.Unavailable as error:
                if not error.partial:
                    raise
                claims = error.partial
            return [[claim.id, claim.attempt, claim.receipt] for claim in claims]

        def ack():
            try:
                return self.queue.ack(*(receipt for _, _, receipt in held))
            except qctl.ClaimLost as lost:
                return lost.partial

        while True:
            if held := self.until_answered(claim, "claim"):
                time.sleep(self.chance.uniform(0, 0.04))
                self.until_answered(ack, "ack")

    def worker(self):
        receipts = defaultdict(deque)  # a failover can undo a claim, and so repeat an attempt

        def handle(job):
            self.note("job", claim=[job.id, job.attempt, job._receipt])
            receipts[job.id, job.attempt].append(job._receipt)
            time.sleep(self.chance.uniform(0, 0.05))

        def listen(event):
            if event["event"] in ("acked", "lost") and (
                ran := receipts[event["id"], event["attempt"]]
            ):
                self.note("settled", receipt=ran.popleft(), status=event["event"])
            elif event["event"] in ("outage", "recovered"):
                self.note(event["event"])

        qctl.Worker(self.queue, handle, concurrency=4, lease=LEASE, on_event=listen).run()

    def sweeper(self):
        from qctl.cli.app import run

        with open(os.devnull, "wb") as nowhere:
            for stream in (1, 2):
                os.dup2(nowhere.fileno(), stream)
        run(["drain", QUEUE, "--every", "300ms"])


if __name__ == "__main__":
    role, path, replicas, plant = sys.argv[1:]
    plants.apply(plant)
    actor = Actor(path, int(replicas))
    actor.note("start")
    with contextlib.suppress(KeyboardInterrupt):
        getattr(actor, role)()
