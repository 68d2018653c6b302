"""A child for `work --persistent` that only parses each message.

With the argument "once", this is the same job as a command, which parses one payload.
"""

import json
import os
import sys

if sys.argv[1:] == ["once"]:
    json.loads(sys.stdin.read())
    sys.exit()
for line in sys.stdin:
    answer = {"id": json.loads(line)["id"], "status": "ok"}
    os.write(3, json.dumps(answer).encode() + b"\n")
