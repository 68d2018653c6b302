"""The child of the `work --persistent` actor. Like the jobs in jobs.py, a job ends in a random way.

Usage: python -m tests.chaos.actors.child HISTORY_FILE WORKER_PID
"""

import json
import os
import signal
import sys
import time

from tests.chaos.actors.recorder import Recorder

_WEIGHT_BY_ENDING = {"ok": 800, "retry": 50, "fail": 25, "snooze": 25, "crash": 2}
_WEIGHT_BY_ENDING |= dict.fromkeys(
    ("exit", "another id", "half a line", "hang", "ok on SIGTERM"), 8
)

recorder = Recorder(sys.argv[1], int(sys.argv[2]))


def answer(id, status, **fields):
    os.write(3, json.dumps({"id": id, "status": status, **fields}).encode() + b"\n")


def hang(receipt):
    while True:
        recorder.record_event("alive", receipt=receipt)
        time.sleep(0.1)


def run(id, receipt):
    time.sleep(recorder.rng.uniform(0, 0.04))
    match recorder.rng.choices(*zip(*_WEIGHT_BY_ENDING.items(), strict=True))[0]:
        case "ok":
            recorder.record_event("succeeded", receipt=receipt)
            answer(id, "ok", result=receipt)
        case "exit":
            sys.exit(0)
        case "another id":
            answer(f"{id}!", "ok")
        case "half a line":
            os.write(3, b'{"id":"%s","status":"ok"' % id.encode())
            sys.exit(0)
        case "hang":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            hang(receipt)
        case "ok on SIGTERM":
            signal.signal(signal.SIGTERM, lambda *_: (answer(id, "ok"), sys.exit(0)))
            hang(receipt)
        case "crash":
            recorder.record_event("crash", receipt=receipt)
            os.kill(recorder.pid, signal.SIGKILL)
            hang(receipt)
        case status:
            answer(id, status)


for line in sys.stdin:
    message = json.loads(line)
    run(message["id"], message["payload"]["receipt"])
