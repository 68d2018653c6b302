"""Private Redis servers on the loopback interface, for trying things and for tests."""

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
from qctl.worker.orphan_killer import Lifeline

HOST = "127.0.0.1"
# Variables that would only get in the way of reaching a private server.
OF_ANOTHER_SERVER = ("QCTL_PASSWORD", "QCTL_REPLICAS", "QCTL_FSYNC")
_SLOTS = 16384
_BUS_OFFSET = 10000  # a cluster node also listens this far above its port
_READY = ("ready to accept connections", "sentinel id is")


def find_server() -> str:
    found = shutil.which("redis-server") or shutil.which("valkey-server")
    if not found:
        raise Unavailable(
            "neither redis-server nor valkey-server is on PATH",
            "Install one: apt install redis-server, brew install redis, or conda-forge's "
            "redis-server.",
        )
    return found


def free_port() -> int:
    """A port that is free now, like its cluster bus port. Both lie below the ephemeral range."""
    while True:
        port = random.SystemRandom().randrange(12000, 22000)
        with contextlib.suppress(OSError), socket.socket() as one, socket.socket() as two:
            one.bind((HOST, port))
            two.bind((HOST, port + _BUS_OFFSET))
            return port


def plain_client(port: int, **options: Any) -> redis.Redis:
    options |= NO_DRIVER_INFO
    return redis.Redis(HOST, port, protocol=2, retry=Retry(NoBackoff(), 0), **options)


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    give_up = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > give_up:
            raise Unavailable(f"gave up waiting for {what}")
        time.sleep(0.01)


class Server:
    """One server process. It can be killed and started again with its data and its port."""

    def __init__(self, folder: Path, options: Sequence[str], lifeline: Lifeline) -> None:
        self.folder = folder
        self.process: subprocess.Popen[bytes] | None = None
        self._options = options
        self._lifeline = lifeline
        self._port_file = folder / "port"
        folder.mkdir(0o700, exist_ok=True)  # its data holds payloads
        self.port = int(self._port_file.read_text()) if self._port_file.exists() else 0

    @property
    def url(self) -> str:
        return f"redis://{HOST}:{self.port}"

    def start(self) -> None:
        """A new server looks for another port if its own was taken. An old one has to keep it."""
        is_new, log = not self.port, ""
        for _ in range(5):
            self.port = free_port() if is_new else self.port
            log = self._launch()
            if not log:
                self._port_file.write_text(str(self.port))
                return
            if not (is_new and "already in use" in log):
                break
        raise Unavailable(f"the server did not start: {' '.join(log.splitlines()[-3:])}")

    def _launch(self) -> str:
        """Returns the log if the server ended. Only the log tells that the port is its own."""
        self.kill()
        log = self.folder / "server.log"
        options = [option.format(port=self.port) for option in self._options]
        first = 1 if options and not options[0].startswith("--") else 0  # a config file
        command = [find_server(), *options[:first], "--bind", HOST, "--port", str(self.port)]
        with log.open("wb") as output:
            process = self.process = self._lifeline.start(
                [*command, *options[first:]],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

        def has_settled() -> bool:
            text = log.read_text(errors="replace").lower()
            return process.poll() is not None or any(words in text for words in _READY)

        wait_until(has_settled, "the server to start", 600)
        return "" if process.poll() is None else log.read_text(errors="replace") or "no log"

    def client(self, **options: Any) -> redis.Redis:
        return plain_client(self.port, **options)

    def command(self, *words: str | int) -> Any:
        with self.client() as client:
            return client.execute_command(*words)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self._lifeline.forget(self.process.pid)


class Sandbox:
    """A folder and the servers in it. They end when it closes, or when this process dies."""

    def __init__(self, folder: Path | None = None) -> None:
        self.servers: list[Server] = []
        self._durable = folder is not None
        with contextlib.ExitStack() as cleanup:
            if folder is None:
                self.folder = Path(tempfile.mkdtemp(prefix="qctl-sandbox-"))
                cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)
            else:
                self.folder = folder.resolve()
                self._lock(cleanup)
            self._lifeline = Lifeline("" if self._durable else str(self.folder))
            cleanup.callback(self._stop)
            self._cleanup = cleanup.pop_all()

    def _lock(self, cleanup: contextlib.ExitStack) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = cleanup.enter_context((self.folder / "lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidInput(f"another sandbox is using {self.folder}") from None
        except OSError as error:
            raise InvalidInput(f"cannot use {self.folder}: {error.strerror}") from None

    def server(self, *options: str, name: str | None = None) -> Server:
        """Start a server. `{port}` in an option stands for its port."""
        if self._durable:
            options = ("--appendonly", "yes", "--appendfsync", "always", *options)
        if "--sentinel" not in options:
            options = ("--save", "", *options)
        folder = self.folder / (name or f"node-{len(self.servers) + 1}")
        server = Server(folder, options, self._lifeline)
        self.servers.append(server)
        server.start()
        return server

    def standalone(self) -> str:
        """Start one server, and return its URL."""
        self._expect_no("node-1", "a cluster", "Add --cluster.")
        return self.server(name="standalone").url

    def cluster(self, *options: str) -> str:
        """Start three primaries, and return their URL."""
        self._expect_no("standalone", "a standalone server", "Drop --cluster.")
        nodes = [self.server("--cluster-enabled", "yes", *options) for _ in range(3)]
        for index, node in enumerate(nodes):
            if not node.command("CLUSTER", "SLOTS"):
                slots = range(index * _SLOTS // 3, (index + 1) * _SLOTS // 3)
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

    def _expect_no(self, name: str, what: str, hint: str) -> None:
        if (self.folder / name).exists():
            raise InvalidInput(f"{self.folder} holds the data of {what}", hint)

    def _stop(self) -> None:
        self._lifeline.close()  # a durable server has synced every write, so SIGKILL loses none
        for server in self.servers:
            server.kill()

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
