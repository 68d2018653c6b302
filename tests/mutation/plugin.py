"""A pytest plugin. It notes which writes each test reaches, or runs chosen tests in their order."""

import inspect
import json
import os
import re
from pathlib import Path

import pytest

from qctl.testing.sandbox import Server

_read_until = {}  # of each server's log


def pytest_configure():
    start = Server.start

    def starting(server):
        _read_until[server.folder / "server.log"] = 0
        start(server)

    Server.start = starting


def pytest_collection_modifyitems(items):
    if chosen := os.environ.get("QCTL_TEST_CHOSEN"):
        by_id, seconds = {item.nodeid: item for item in items}, json.loads(Path(chosen).read_text())
        items[:] = [by_id[id] for id in seconds]
        for item in items:  # without a write, a test may wait for ever
            item.add_marker(pytest.mark.timeout(15 + 5 * seconds[item.nodeid]), append=False)


def pytest_runtest_makereport(item, call):
    if call.when == "call" and (notes := os.environ.get("QCTL_TEST_REACH")):
        reached = set()
        for log, position in _read_until.items():
            if log.exists():
                with log.open("rb") as file:
                    file.seek(position)
                    reached |= {*map(int, set(re.findall(rb"write (\d+)\n", file.read())))}
                    _read_until[log] = file.tell()
        words = sorted(set(re.findall("[a-z]+", inspect.getsource(item.function).lower())))
        if reached and not call.excinfo:
            with open(notes, "a") as file:
                file.write(json.dumps([item.nodeid, call.duration, words, sorted(reached)]) + "\n")
