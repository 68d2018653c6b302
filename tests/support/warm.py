"""Runs `qctl` in forks of a process that has imported it, since imports are most of a start.

Each fork has the streams, the variables and the folder that it is given.
"""

import atexit
import gc
import importlib
import os
import pickle
import pkgutil
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache


@cache
def _server():
    """It ends when this socket closes."""
    own, its = socket.socketpair()
    with its:
        process = subprocess.Popen([sys.executable, "-P", __file__], stdin=its)
    atexit.register(lambda: (own.close(), process.wait()))
    return own


class Process:
    """As much of `subprocess.Popen` as the tests use. `streams` are three descriptors."""

    stdin = stdout = stderr = returncode = None

    def __init__(self, command, env, cwd, streams):
        channel, its = socket.socketpair()
        with channel, its:
            socket.send_fds(_server(), [b"!"], [*streams, its.fileno()])
            channel.sendall(pickle.dumps((command, env, cwd or os.getcwd())))
            self._answers = channel.makefile("rb", buffering=0)
        self.pid = pickle.load(self._answers)

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._answers], [], [], timeout)[0]:
            with self._answers:
                self.returncode = pickle.load(self._answers)
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired("qctl", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run(command, env, cwd, stdin, timeout):
    """Returns the exit code, stdout and stderr. `stdin` is bytes."""
    (its_in, feed), (out, its_out), (err, its_err) = (os.pipe() for _ in range(3))
    process = Process(command, env, cwd, streams := [its_in, its_out, its_err])
    for descriptor in streams:
        os.close(descriptor)

    def write():
        with suppress(BrokenPipeError), open(feed, "wb") as pipe:
            pipe.write(stdin)

    def read(descriptor):
        with open(descriptor, "rb") as pipe:
            return pipe.read()

    with ThreadPoolExecutor() as pool:
        pool.submit(write)
        outputs = [pool.submit(read, descriptor) for descriptor in (out, err)]
        try:
            return process.wait(timeout), *(each.result() for each in outputs)
        finally:
            process.kill()


def _serve():
    """Returns only in a fork that is to be the command."""
    for module in pkgutil.walk_packages(importlib.import_module("qctl").__path__, "qctl."):
        if not module.name.startswith(("qctl.cli.top.", "qctl.testing.")):
            importlib.import_module(module.name)
    for name in ("rich.progress", "typer.rich_utils", "encodings.idna"):
        importlib.import_module(name)
    for name in ("ack", "claim", "dispatch", "inspect.summary", "publish", "reclaim", "report"):
        sys.modules["qctl.connection.scripts"].load(name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that the forks need no waiting for
    requests = socket.socket(fileno=os.dup(0))
    while given := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            requests.close()
            return _become_command(*given)
        for descriptor in given:
            os.close(descriptor)
    sys.exit()


def _become_command(*given):
    """Its parent stays to tell how it ends."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    *streams, channel = given
    with socket.socket(fileno=channel) as caller, caller.makefile("rb") as request:
        command, env, cwd = pickle.load(request)
        if pid := os.fork():
            for descriptor in streams:
                os.close(descriptor)
            caller.sendall(pickle.dumps(pid))
            caller.sendall(pickle.dumps(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
            os._exit(0)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = list(map(os.fsdecode, command))


if __name__ == "__main__":
    _serve()
    importlib.import_module("qctl.__main__").main()
