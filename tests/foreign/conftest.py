from contextlib import ExitStack
from functools import cache

import pytest

from qctl.testing.sandbox import Sandbox
from tests.support import systems


@pytest.fixture(scope="session")
def _sites():
    """A survey sees every key, so it cannot share the servers of other tests."""
    with ExitStack() as boxes:
        yield cache(lambda kind: getattr(boxes.enter_context(Sandbox()), kind)())


def _flushed_site(url):
    site = systems.Site(url)
    site.on_each("FLUSHALL")
    with site.client:
        yield site


@pytest.fixture(params=["standalone", "cluster"])
def site(request, _sites):
    yield from _flushed_site(_sites(request.param))


@pytest.fixture
def single(_sites):
    yield from _flushed_site(_sites("standalone"))


@pytest.fixture
def private(box):
    """For a test that reconfigures its server."""
    yield from _flushed_site(box.standalone())


@pytest.fixture(params=[systems.Celery, systems.RQ, systems.BullMQ], ids=lambda kind: kind.system)
def kind(request):
    return request.param
