"""`make test-peers` installs the other queue systems, and runs the files real_*.py."""

import contextlib

import pytest

from tests.peers.peer import DEFAULT_PREFIXES, Peer


@pytest.fixture
def make_peer(box, tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield lambda name, prefix="": Peer(
            name, prefix or DEFAULT_PREFIXES[name], box, tmp_path, cleanup
        )
