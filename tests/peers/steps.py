"""The job that every system's workers run. It notes its start and its end in PEER_FOLDER."""

import os
import time
from pathlib import Path


def step(name):
    folder = Path(os.environ["PEER_FOLDER"])

    def note(event):
        with (folder / "history").open("a") as file:
            file.write(f"{event} {name} {os.getpid()}\n")

    note("start")
    while (folder / f"hold-{name}").exists():
        time.sleep(0.02)
    if (folder / f"fail-{name}").exists():
        raise RuntimeError("told to fail")
    note("done")
