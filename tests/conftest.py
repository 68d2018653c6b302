"""The fixtures that all tests share: real Redis servers, and queues on those servers."""

import contextlib
import gc
import os
import signal
import sys
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from qctl import redaction
from qctl.connection.store import Store
from qctl.testing.sandbox import Sandbox

pytest.register_assert_rewrite("tests.support")

from tests.support import servers  # noqa: E402
from tests.support.rig import Rig  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

IN_DOCKER = os.environ.get("QCTL_TEST_DOCKER") == "1"


def pytest_collection_finish():
    # Without this, each full garbage collection would walk every imported module and test item.
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Keep the developer's variables, time zone and signal settings away from the tests.

    QCTL_URL names a socket that does not exist, so a command that is given no URL never reaches the
    default server.
    """
    # A shell's background job ignores these signals, and child processes would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP):
        signal.signal(number, signal.SIG_DFL)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("QCTL_")]:
            if not name.startswith("QCTL_TEST_"):
                patch.delenv(name)
        for name in ("COLUMNS", "FORCE_COLOR", "NO_COLOR", "GITHUB_ACTIONS", "TRACEPARENT"):
            patch.delenv(name, raising=False)
        patch.setenv("TZ", "UTC")  # in any other zone, qctl refuses a time that names no zone
        time.tzset()
        patch.setenv("QCTL_URL", f"unix://{tmp_path_factory.getbasetemp()}/none.sock")
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        yield


@pytest.fixture(autouse=True)
def no_known_passwords(monkeypatch):
    """Forget the passwords of earlier tests, which qctl would redact from this test's reasons."""
    monkeypatch.setattr(redaction, "_passwords", {})


def start_shared_server(kind):
    """Start a "standalone" server or a "cluster", and yield its URL."""
    if IN_DOCKER:
        from tests.support import containers

        with getattr(containers, kind)() as url:
            yield url
    else:
        with Sandbox() as box:
            yield getattr(box, kind)()


@pytest.fixture(scope="session")
def _standalone():
    """The URL of the standalone server that the whole session shares."""
    yield from start_shared_server("standalone")


@pytest.fixture(scope="session")
def _cluster():
    """The URL of the three-node cluster that the whole session shares."""
    yield from start_shared_server("cluster")


def flushed_afterwards(url):
    """Yield the URL, and then delete all keys, so that later tests do not SCAN through them."""
    yield url
    for port in servers.ports_of(url):
        with servers.client(port) as node:
            node.flushall()


@pytest.fixture
def standalone(_standalone):
    """The URL of the shared standalone server, which is flushed after the test."""
    yield from flushed_afterwards(_standalone)


@pytest.fixture
def cluster(_cluster):
    """The URL of the shared cluster, which is flushed after the test."""
    yield from flushed_afterwards(_cluster)


@pytest.fixture(params=["standalone", "cluster"])
def url(request):
    """The URL of a shared server. The test runs once on standalone Redis and once on a cluster."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def rig(url):
    """A fresh queue, once on standalone Redis and once on a cluster."""
    with Rig(url) as rig:
        yield rig


@pytest.fixture
def solo(standalone):
    """A fresh queue on standalone Redis only, for a test in which a cluster would add nothing."""
    with Rig(standalone) as rig:
        yield rig


@pytest.fixture
def box():
    """A `Sandbox`, in which the test starts servers that it may kill or reconfigure."""
    with Sandbox() as box:
        yield box


@pytest.fixture
def server(box):
    """A private server that keeps its data through SIGKILL.

    The append-only file needs no fsync for that, because the operating system keeps running.
    """
    return box.server("--appendonly", "yes", "--appendfsync", "no")


@pytest.fixture
def own(server):
    """A fresh queue on the private server of the fixture `server`."""
    with Rig(server.url) as rig:
        yield rig


@pytest.fixture
def change_after_each_read(monkeypatch):
    """A context manager that calls `change` after each script that reads a queue."""

    @contextlib.contextmanager
    def changing_after_each_read(change):
        read, is_changing = Store.read, False

        async def read_then_change(*arguments):
            nonlocal is_changing
            reply = await read(*arguments)
            if not is_changing:  # `change` may itself run a script that reads
                is_changing = True
                change()
                is_changing = False
            return reply

        with monkeypatch.context() as patch:
            patch.setattr(Store, "read", read_then_change)
            yield

    return changing_after_each_read
