"""Ends an operation between any two of its commands."""

import itertools

from qctl.connection.transport import Transport


def cut_off(monkeypatch, after):
    """The process dies once Redis has answered that many commands."""
    run, count = Transport.run, itertools.count(1)

    async def run_then_die(*arguments):
        reply = await run(*arguments)
        if next(count) == after:
            raise SystemExit
        return reply

    monkeypatch.setattr(Transport, "run", run_then_die)
