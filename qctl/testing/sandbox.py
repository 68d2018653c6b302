"""Private Redis servers on the loopback interface, for experiments and for tests."""

import contextlib
import fcntl
import random
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from qctl.connection.links import NO_DRIVER_INFO
from qctl.errors import InvalidInput, Unavailable
from qctl.worker.orphan_killer import OrphanKiller

HOST = "127.0.0.1"
# Environment variables that are meant for another server, and would break a sandbox's clients.
OTHER_SERVER_VARIABLES = ("QCTL_PASSWORD", "QCTL_REPLICAS", "QCTL_FSYNC")
_HASH_SLOTS = 16384
_CLUSTER_SIZE = 3
_BUS_OFFSET = 10000  # a cluster node also listens on its port plus this number
_PORTS = range(12000, 22000)  # these, and their bus ports, are below the ephemeral range
_START_TRIES = 5
_START_TIMEOUT_SECONDS = 600
_READY_LOG_LINES = ("ready to accept connections", "sentinel id is")


def find_server() -> str:
    """Return the path of the server's executable."""
    found = shutil.which("redis-server") or shutil.which("valkey-server")
    if not found:
        raise Unavailable(
            "neither redis-server nor valkey-server is on PATH",
            "Install one: apt install redis-server, brew install redis, or conda-forge's "
            "redis-server.",
        )
    return found


def free_port() -> int:
    """Return a port that is free now, and whose cluster bus port is free too."""
    while True:
        port = random.SystemRandom().choice(_PORTS)
        with contextlib.suppress(OSError), socket.socket() as main, socket.socket() as bus:
            main.bind((HOST, port))
            bus.bind((HOST, port + _BUS_OFFSET))
            return port


def plain_client(port: int, **options: Any) -> redis.Redis:
    """Return a redis-py client for a local port. The client never retries a command."""
    options |= NO_DRIVER_INFO
    return redis.Redis(HOST, port, protocol=2, retry=Retry(NoBackoff(), retries=0), **options)


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    """Poll `condition` until it is true. `what` names the condition in the error on a timeout."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise Unavailable(f"gave up waiting for {what}")
        time.sleep(0.01)


class Server:
    """One server process. It can be killed and started again, with the same data and port."""

    def __init__(self, folder: Path, options: Sequence[str], orphan_killer: OrphanKiller) -> None:
        self.folder = folder
        self.process: subprocess.Popen[bytes] | None = None
        self._options = options
        self._orphan_killer = orphan_killer
        self._port_file = folder / "port"
        folder.mkdir(mode=0o700, exist_ok=True)  # private, because the data contains payloads
        self.port = int(self._port_file.read_text()) if self._port_file.exists() else 0

    @property
    def url(self) -> str:
        return f"redis://{HOST}:{self.port}"

    def start(self) -> None:
        """Start the server, or restart it on the same port.

        At the first start, another port is tried if a different process has taken the chosen one.
        """
        is_new = not self.port
        log = ""
        for _ in range(_START_TRIES):
            if is_new:
                self.port = free_port()
            log = self._launch()
            if not log:
                self._port_file.write_text(str(self.port))
                return
            if not (is_new and "already in use" in log):
                break
        raise Unavailable(f"the server did not start: {' '.join(log.splitlines()[-3:])}")

    def _launch(self) -> str:
        """Start the process. Returns "" once it is ready, or its log if it has exited.

        Readiness is read from the log, because a reply on the port could come from another server.
        """
        self.kill()
        log = self.folder / "server.log"
        options = [option.format(port=self.port) for option in self._options]
        command = [find_server()]
        if options and not options[0].startswith("--"):
            command.append(options.pop(0))  # a config file must be the first argument
        command += ["--bind", HOST, "--port", str(self.port), *options]
        with log.open("wb") as output:
            process = self.process = self._orphan_killer.start(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

        def is_ready_or_exited() -> bool:
            text = log.read_text(errors="replace").lower()
            return process.poll() is not None or any(words in text for words in _READY_LOG_LINES)

        wait_until(is_ready_or_exited, "the server to start", _START_TIMEOUT_SECONDS)
        if process.poll() is None:
            return ""
        return log.read_text(errors="replace") or "no log"

    def client(self, **options: Any) -> redis.Redis:
        return plain_client(self.port, **options)

    def command(self, *words: str | int) -> Any:
        """Run one command on a new connection, and return the reply."""
        with self.client() as client:
            return client.execute_command(*words)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self._orphan_killer.forget(self.process.pid)


class Sandbox:
    """Private servers, which end when the sandbox is closed or when this process dies.

    By default their data is in a temporary folder, which is then removed. If you give a `folder`,
    every write is synced to it, and a later sandbox on the same folder has the same data.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.servers: list[Server] = []
        self._is_durable = folder is not None
        with contextlib.ExitStack() as cleanup:
            if folder is None:
                self.folder = Path(tempfile.mkdtemp(prefix="qctl-sandbox-"))
                cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)
            else:
                self.folder = folder.resolve()
                self._lock_folder(cleanup)
            self._orphan_killer = OrphanKiller("" if self._is_durable else str(self.folder))
            cleanup.callback(self._stop)
            self._cleanup = cleanup.pop_all()

    def _lock_folder(self, cleanup: contextlib.ExitStack) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = cleanup.enter_context((self.folder / "lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidInput(f"another sandbox is using {self.folder}") from None
        except OSError as error:
            raise InvalidInput(f"cannot use {self.folder}: {error.strerror}") from None

    def server(self, *options: str, name: str | None = None) -> Server:
        """Start a server. `{port}` in an option is replaced by the server's port."""
        if self._is_durable:
            options = ("--appendonly", "yes", "--appendfsync", "always", *options)
        if "--sentinel" not in options:
            options = ("--save", "", *options)
        folder = self.folder / (name or f"node-{len(self.servers) + 1}")
        server = Server(folder, options, self._orphan_killer)
        self.servers.append(server)
        server.start()
        return server

    def standalone(self) -> str:
        """Start one server, and return its URL."""
        self._refuse_existing("node-1", "a cluster", "Add --cluster.")
        return self.server(name="standalone").url

    def cluster(self, *options: str) -> str:
        """Start three primaries, and return their URL."""
        self._refuse_existing("standalone", "a standalone server", "Drop --cluster.")
        nodes = [self.server("--cluster-enabled", "yes", *options) for _ in range(_CLUSTER_SIZE)]
        for index, node in enumerate(nodes):
            if not node.command("CLUSTER", "SLOTS"):
                first_slot = index * _HASH_SLOTS // _CLUSTER_SIZE
                slots = range(first_slot, (index + 1) * _HASH_SLOTS // _CLUSTER_SIZE)
                node.command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
                node.command("CLUSTER", "ADDSLOTS", *slots)
        for node in nodes:
            for other in nodes:
                node.command("CLUSTER", "MEET", HOST, other.port)
        wait_until(
            lambda: all(b"cluster_state:ok" in node.command("CLUSTER", "INFO") for node in nodes),
            "the cluster to form",
        )
        return "redis+cluster://" + ",".join(f"{HOST}:{node.port}" for node in nodes)

    def _refuse_existing(self, subfolder: str, what: str, hint: str) -> None:
        """Raise if the folder was used for the other kind of sandbox."""
        if (self.folder / subfolder).exists():
            raise InvalidInput(f"{self.folder} contains the data of {what}", hint)

    def _stop(self) -> None:
        # A durable server has synced every write, so SIGKILL loses no data.
        self._orphan_killer.close()
        for server in self.servers:
            server.kill()

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
