"""Measures the cost of an operation in scripts and Redis commands, so that no test is timed."""

import contextlib

from qctl.connection.store import Store
from qctl.connection.transport import Transport


def commands_so_far(node):
    """Return how many commands the server has run, not counting INFO."""
    stats = node.info("commandstats")
    return sum(each["calls"] for name, each in stats.items() if name != "cmdstat_info")


@contextlib.contextmanager
def counted(rig, monkeypatch):
    """Yield a list that gets a pair for each script run: its name and its count of commands."""
    runs, names_by_sha, build_call, run = [], {}, Store.build_call, Transport.run

    def build_and_note_name(store, script, *arguments, **options):
        call = build_call(store, script, *arguments, **options)
        names_by_sha[call.command[1]] = script
        return call

    async def run_and_count(transport, call, *arguments):
        before = commands_so_far(rig.redis)
        reply = await run(transport, call, *arguments)
        if call.script_source:
            runs.append((names_by_sha[call.command[1]], commands_so_far(rig.redis) - before))
        return reply

    with monkeypatch.context() as patch:
        patch.setattr(Store, "build_call", build_and_note_name)
        patch.setattr(Transport, "run", run_and_count)
        yield runs
