#!/usr/bin/env python3
"""Run this with: qctl work mail --persistent -- python3 child.py"""

import json
import os
import sys

if "QCTL_ID" in os.environ:  # set only for a command that runs once for each message
    sys.exit("run this program with --persistent")
answers = os.fdopen(3, "w")
for line in sys.stdin:  # the loop ends when the worker closes stdin
    message = json.loads(line)
    try:
        print("sending to", message["payload"]["to"], flush=True)
        answer = {"status": "ok", "result": "sent"}
    except Exception as error:
        answer = {"status": "retry", "reason": repr(error)}
    print(json.dumps({"id": message["id"], **answer}), file=answers, flush=True)
