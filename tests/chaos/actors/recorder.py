"""Writes a history file. This module imports no qctl, so that a worker's child starts quickly."""

import json
import os
import random
import time
from pathlib import Path


class Recorder:
    """Appends to a history file. A worker's child passes the `pid` of its worker."""

    def __init__(self, path, pid):
        self.path = Path(path)
        self.name = self.path.stem
        self.pid = pid
        self.rng = random.Random(f"{self.name} {self.path.stat().st_size}")
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND)
        os.write(self._file, b"\n")  # SIGKILL may have cut off the last line

    def record_event(self, event, **fields):
        record = {"event": event, "time": time.time(), "pid": self.pid, **fields}
        os.write(self._file, json.dumps(record, separators=(",", ":")).encode() + b"\n")
