"""Simulates a crash of the client between any two Redis commands."""

import itertools

from qctl.connection.transport import Transport


def crash_after_command(monkeypatch, after):
    """Raise SystemExit as soon as Redis has answered command number `after`."""
    run, count = Transport.run, itertools.count(1)

    async def run_then_die(*arguments):
        reply = await run(*arguments)
        if next(count) == after:
            raise SystemExit
        return reply

    monkeypatch.setattr(Transport, "run", run_then_die)
