"""A child for `work --persistent` that runs each message's payload as Python code.

The code can call `answer`. If the code does not answer or exit, the child answers "ok".
"""

import json
import os
import sys
import time

answers = os.fdopen(3, "wb", buffering=0)


def write(data):
    global has_answered
    has_answered = True
    answers.write(data)


def answer(status, **fields):
    write(json.dumps({"id": message["id"], "status": status} | fields).encode() + b"\n")


def wait_at_gate():
    """Like the script of the fixture `gate`, in the current directory."""
    with open("pids", "a") as file:
        print(os.getpid(), file=file)
    while not os.path.exists("open"):
        time.sleep(0.01)


for line in sys.stdin:
    message = json.loads(line)
    has_answered = False
    exec(message["payload"])
    if not has_answered:
        answer("ok")
