"""The pytest plugin for mutation testing.

With QCTL_TEST_REACH, it appends the writes that each test reaches to that file. With
QCTL_TEST_CHOSEN, it runs only the tests that this file lists, in the file's order.
"""

import inspect
import json
import os
import re
from pathlib import Path

import pytest

from qctl.testing.sandbox import Server

_log_positions = {}  # by path, how far each server's log has been read


def pytest_configure():
    start = Server.start

    def start_and_watch_log(server):
        _log_positions[server.folder / "server.log"] = 0
        start(server)

    Server.start = start_and_watch_log


def pytest_collection_modifyitems(items):
    if chosen := os.environ.get("QCTL_TEST_CHOSEN"):
        by_id, seconds = {item.nodeid: item for item in items}, json.loads(Path(chosen).read_text())
        items[:] = [by_id[id] for id in seconds]
        for item in items:  # with a write removed, a test may wait for ever
            item.add_marker(pytest.mark.timeout(15 + 5 * seconds[item.nodeid]), append=False)


def pytest_runtest_makereport(item, call):
    if call.when == "call" and (reach_file := os.environ.get("QCTL_TEST_REACH")):
        reached = set()
        for log, position in _log_positions.items():
            if log.exists():
                with log.open("rb") as file:
                    file.seek(position)
                    reached |= {*map(int, set(re.findall(rb"write (\d+)\n", file.read())))}
                    _log_positions[log] = file.tell()
        words = sorted(set(re.findall("[a-z]+", inspect.getsource(item.function).lower())))
        if reached and not call.excinfo:
            with open(reach_file, "a") as file:
                file.write(json.dumps([item.nodeid, call.duration, words, sorted(reached)]) + "\n")
