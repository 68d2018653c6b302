"""The job that the Python workers run. The other peers have the same job in their own language.

The job records its start and its end in PEER_FOLDER/history, and its arguments in `arguments-NAME`.
In the same folder, a file `hold-NAME` makes the job wait, and a file `fail-NAME` makes it fail.

Every peer has the tasks `publish NAME...`, `work`, and `stream`, which publishes without end.
"""

import itertools
import os
import time
from pathlib import Path

ARGUMENTS = [2**53 + 1, [], {}]  # a careless copy of a job would change these


def stream(publish):
    for number in itertools.count():
        publish(f"s{number}")
        time.sleep(0.05)


def step(name, arguments):
    folder = Path(os.environ["PEER_FOLDER"])

    def record_event(event):
        with (folder / "history").open("a") as file:
            file.write(f"{event} {name} {os.getpid()}\n")

    with (folder / f"arguments-{name}").open("a") as file:
        print(arguments, file=file)
    record_event("start")
    while (folder / f"hold-{name}").exists():
        time.sleep(0.02)
    if (folder / f"fail-{name}").exists():
        raise RuntimeError("told to fail")
    record_event("done")
