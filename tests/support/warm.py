"""Runs `qctl` in forks of a process that has already imported it, since imports are slow.

The caller gives each fork its standard streams, its environment and its working directory.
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
def _fork_server():
    """Start the process that forks, and return a socket to it. It ends when the socket closes."""
    parent_end, child_end = socket.socketpair()
    with child_end:
        process = subprocess.Popen([sys.executable, "-P", __file__], stdin=child_end)
    atexit.register(lambda: (parent_end.close(), process.wait()))
    return parent_end


class Process:
    """A forked command, with the part of the interface of `subprocess.Popen` that tests use.

    `streams` are the file descriptors for stdin, stdout and stderr.
    """

    stdin = stdout = stderr = returncode = None

    def __init__(self, command, env, cwd, streams):
        channel, server_end = socket.socketpair()
        with channel, server_end:
            socket.send_fds(_fork_server(), [b"!"], [*streams, server_end.fileno()])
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
    """Run a command with the bytes `stdin`, and return its exit code, stdout and stderr."""
    (child_in, in_pipe), (out, child_out), (err, child_err) = (os.pipe() for _ in range(3))
    process = Process(command, env, cwd, streams := [child_in, child_out, child_err])
    for descriptor in streams:
        os.close(descriptor)

    def write():
        with suppress(BrokenPipeError), open(in_pipe, "wb") as pipe:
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
    """Import qctl, and fork for each request. Returns only in the fork that runs a command."""
    for module in pkgutil.walk_packages(importlib.import_module("qctl").__path__, "qctl."):
        if not module.name.startswith(("qctl.cli.top.", "qctl.testing.")):
            importlib.import_module(module.name)
    for name in ("rich.progress", "typer.rich_utils", "encodings.idna"):
        importlib.import_module(name)
    for name in ("ack", "claim", "dispatch", "inspect.summary", "publish", "reclaim", "report"):
        sys.modules["qctl.connection.scripts"].load(name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then reaps the forks
    requests = socket.socket(fileno=os.dup(0))
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            requests.close()
            return _become_command(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    sys.exit()


def _become_command(*descriptors):
    """Fork again, and return in the child with the command's streams, environment and arguments.

    The parent sends the child's pid to the caller, and later the child's exit code.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    *streams, channel = descriptors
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
