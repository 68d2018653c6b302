import contextlib

import pytest

from qctl.connection.store import Store


@pytest.fixture
def stir(monkeypatch):
    """`with stir(move)` calls `move` after each script that reads."""

    @contextlib.contextmanager
    def stirring(move):
        read, is_moving = Store.read, []

        async def read_then_move(*arguments):
            reply = await read(*arguments)
            if not is_moving:
                is_moving.append(True)
                move()
                is_moving.clear()
            return reply

        with monkeypatch.context() as patch:
            patch.setattr(Store, "read", read_then_move)
            yield

    return stirring
