"""Interrupts an operation between two of its scripts."""

import pytest

from qctl import Unavailable
from qctl.connection.store import Store


def fail_after_script(monkeypatch, call, after_script, runs=1):
    """Run `call`, and make every script fail once `after_script` has run `runs` times.

    Asserts that `call` raises Unavailable.
    """
    run, build_call = Store.run, Store.build_call
    names_by_sha, runs_left = {}, runs

    def build_and_note_name(store, script, *arguments, **options):
        script_call = build_call(store, script, *arguments, **options)
        names_by_sha[script_call.command[1]] = script
        return script_call

    async def run_or_fail(store, script_call, *arguments):
        nonlocal runs_left
        if not runs_left:
            raise Unavailable("cut short")
        if names_by_sha.get(script_call.command[1]) == after_script:
            runs_left -= 1
        return await run(store, script_call, *arguments)

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(Store, "build_call", build_and_note_name)
        patch.setattr(Store, "run", run_or_fail)
        call()
