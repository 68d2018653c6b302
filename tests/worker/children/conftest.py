"""Starts workers whose children run each payload as Python code."""

import sys

import pytest

from tests.support.processes import ROOT

APPLICATIONS = ROOT / "tests" / "support" / "applications"
FLAGS_BY_KIND = {
    "persistent": ["--persistent", "--", sys.executable, APPLICATIONS / "scripted_child.py"],
    "function": ["--call", "scripted:function"],
    "threads": ["--call", "scripted:function", "--processes", 1],
    "coroutine": ["--call", "scripted:coroutine"],
}


@pytest.fixture
def start(tmp_path):
    """A function that starts `qctl --json work` with a kind of child, in `tmp_path`."""
    (tmp_path / "scripted.py").write_text((APPLICATIONS / "scripted.py").read_text())

    def start_worker(rig, kind, *flags, **options):
        words = "--json", "work", rig.name, *flags, *FLAGS_BY_KIND[kind]
        return rig.start(*words, cwd=tmp_path, **options)

    return start_worker


@pytest.fixture
def run_each(start):
    """A function that runs each piece of code as a tracked message with a single attempt.

    The keywords are the ids. Returns the ended worker, and each failed message's reason by id.
    """

    def run(rig, kind, *flags, **code_by_id):
        rig.queue.config(max_attempts=1, track=True)
        rig.queue.publish_many(code_by_id.items(), raw=True)
        worker = start(rig, kind, "--until-empty", *flags)
        worker.wait_for("stopped")
        reasons = {message.id: message.reason for message in rig.queue.messages("failed")}
        worker.wait(9 if reasons else 0)
        return worker, reasons

    return run
