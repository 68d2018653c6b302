"""The job that the Celery and RQ workers run. bullmq_peer.cjs has the same job in JavaScript.

The job records its start and its end in PEER_FOLDER/history. In the same folder, a file `hold-NAME`
makes the job wait, and a file `fail-NAME` makes it fail.
"""

import os
import time
from pathlib import Path


def step(name):
    folder = Path(os.environ["PEER_FOLDER"])

    def record_event(event):
        with (folder / "history").open("a") as file:
            file.write(f"{event} {name} {os.getpid()}\n")

    record_event("start")
    while (folder / f"hold-{name}").exists():
        time.sleep(0.02)
    if (folder / f"fail-{name}").exists():
        raise RuntimeError("told to fail")
    record_event("done")
