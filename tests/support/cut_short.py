"""Interrupts an operation between two of its scripts."""

import pytest

from qctl import Unavailable
from qctl.connection.store import Store


def cut_short(monkeypatch, call, after_script, runs=1):
    """Runs `call`, and makes every script fail once `after_script` has run `runs` times."""
    run, make, names, left = Store.run, Store.build_call, {}, [runs]

    def naming(store, script, *arguments, **options):
        made = make(store, script, *arguments, **options)
        names[made.command[1]] = script
        return made

    async def failing(store, made, *arguments):
        if not left[0]:
            raise Unavailable("cut short")
        left[0] -= names.get(made.command[1]) == after_script
        return await run(store, made, *arguments)

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(Store, "build_call", naming)
        patch.setattr(Store, "run", failing)
        call()
