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
    gc.freeze()  # or each full collection walks all that was imported and collected


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """A command that names no server reaches a socket that does not exist, never the default."""
    # A shell's background job ignores these, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP):
        signal.signal(number, signal.SIG_DFL)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("QCTL_")]:
            if not name.startswith("QCTL_TEST_"):
                patch.delenv(name)
        for name in ("COLUMNS", "FORCE_COLOR", "NO_COLOR", "GITHUB_ACTIONS"):
            patch.delenv(name, raising=False)
        patch.setenv("TZ", "UTC")  # elsewhere, a time that names no zone is refused
        time.tzset()
        patch.setenv("QCTL_URL", f"unix://{tmp_path_factory.getbasetemp()}/none.sock")
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        yield


@pytest.fixture(autouse=True)
def no_known_passwords(monkeypatch):
    """Or the password of one test would be redacted from the reasons of the next."""
    monkeypatch.setattr(redaction, "_passwords", {})


def shared(kind):
    if IN_DOCKER:
        from tests.support import containers

        with getattr(containers, kind)() as url:
            yield url
    else:
        with Sandbox() as box:
            yield getattr(box, kind)()


@pytest.fixture(scope="session")
def _standalone():
    yield from shared("standalone")


@pytest.fixture(scope="session")
def _cluster():
    yield from shared("cluster")


def emptied_afterwards(url):
    """Or each SCAN would walk the keys of all tests before it."""
    yield url
    for port in servers.ports_of(url):
        with servers.client(port) as node:
            node.flushall()


@pytest.fixture
def standalone(_standalone):
    yield from emptied_afterwards(_standalone)


@pytest.fixture
def cluster(_cluster):
    yield from emptied_afterwards(_cluster)


@pytest.fixture(params=["standalone", "cluster"])
def url(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def rig(url):
    """A fresh queue, once on standalone Redis and once on a cluster."""
    with Rig(url) as rig:
        yield rig


@pytest.fixture
def solo(standalone):
    """A fresh queue, for tests of the client's side alone."""
    with Rig(standalone) as rig:
        yield rig


@pytest.fixture
def box():
    """For a test that kills or reconfigures its servers."""
    with Sandbox() as box:
        yield box


@pytest.fixture
def server(box):
    """It keeps its data through SIGKILL, for which it need not wait for the disk."""
    return box.server("--appendonly", "yes", "--appendfsync", "no")


@pytest.fixture
def own(server):
    """A fresh queue on the test's own durable `server`."""
    with Rig(server.url) as rig:
        yield rig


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
