"""Fixtures that pytest finds automatically, once qctl is installed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

import qctl

if TYPE_CHECKING:
    from qctl.testing.sandbox import Server


@pytest.fixture(scope="session")
def _qctl_server() -> Iterator[Server]:
    with qctl.testing.Sandbox() as box:
        yield box.server()


@pytest.fixture
def qctl_client(_qctl_server: Server, monkeypatch: pytest.MonkeyPatch) -> Iterator[qctl.Client]:
    """A client of an empty, private Redis. QCTL_URL is set, so the code under test uses it too."""
    from qctl.testing.sandbox import OTHER_SERVER_VARIABLES

    _qctl_server.command("FLUSHALL")
    monkeypatch.setenv("QCTL_URL", _qctl_server.url)
    for name in OTHER_SERVER_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with qctl.connect() as client:
        yield client
