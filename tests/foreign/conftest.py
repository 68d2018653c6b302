"""Fixtures for the tests of other queue systems. A `Site` is a whole server or cluster."""

from contextlib import ExitStack
from functools import cache

import pytest

from qctl.testing.sandbox import Sandbox
from tests.support import systems
from tests.support.systems.base import shorten_waits


@pytest.fixture(scope="session")
def _server_url():
    """A function that returns the URL of a "standalone" server or a "cluster", started once.

    A survey sees every Redis key, so these tests cannot share the servers of other tests.
    """
    with ExitStack() as boxes:
        yield cache(lambda layout: getattr(boxes.enter_context(Sandbox()), layout)())


def _flushed_site(url):
    site = systems.Site(url)
    site.on_each("FLUSHALL")
    with site.client:
        yield site


@pytest.fixture(params=["standalone", "cluster"])
def site(request, _server_url):
    """An empty `Site`. The test runs once on standalone Redis and once on a cluster."""
    yield from _flushed_site(_server_url(request.param))


@pytest.fixture
def solo_site(_server_url):
    """An empty `Site`, on standalone Redis only."""
    yield from _flushed_site(_server_url("standalone"))


@pytest.fixture
def private_site(box):
    """An empty `Site` on a standalone server that the test may reconfigure."""
    yield from _flushed_site(box.standalone())


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    shorten_waits(monkeypatch.setattr)


@pytest.fixture(params=systems.QUEUE_CLASSES, ids=lambda queue_class: queue_class.system)
def queue_class(request):
    """The class that writes a system's queues. The test runs for each system but Streams."""
    return request.param
