"""Runs `qctl` in forks of a process that has imported its dependencies, which is most of a start.

Each fork has the streams, the variables and the folder that it is given, and imports qctl itself.
"""

import atexit
import importlib
import os
import pickle
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache

_SLOW_TO_IMPORT = ("redis", "typer", "rich.console", "rich.progress", "rich.table")


@cache
def _server():
    """It ends when this socket closes."""
    own, its = socket.socketpair(type=socket.SOCK_STREAM)
    with its:
        process = subprocess.Popen([sys.executable, "-P", __file__], stdin=its)
    atexit.register(lambda: (own.close(), process.wait()))
    return own


def run(command, env, cwd, stdin, timeout):
    """Returns the exit code, stdout and stderr. `stdin` is bytes."""
    channel, its_channel = socket.socketpair()
    (its_in, feed), (out, its_out), (err, its_err) = (os.pipe() for _ in range(3))
    given = [its_in, its_out, its_err, its_channel.detach()]
    socket.send_fds(_server(), [b"!"], given)
    for descriptor in given:
        os.close(descriptor)

    def write():
        with suppress(BrokenPipeError), open(feed, "wb") as pipe:
            pipe.write(stdin)

    def read(descriptor):
        with open(descriptor, "rb") as pipe:
            return pipe.read()

    with channel, channel.makefile("rb") as answers, ThreadPoolExecutor() as pool:
        channel.sendall(pickle.dumps((command, env, cwd or os.getcwd())))
        pid = pickle.load(answers)
        pool.submit(write)
        streams = [pool.submit(read, descriptor) for descriptor in (out, err)]
        with ExitStack() as on_failure:
            on_failure.callback(os.kill, pid, signal.SIGKILL)
            channel.settimeout(timeout)
            code = pickle.load(answers)
            on_failure.pop_all()
        return code, *(stream.result() for stream in streams)


def _serve():
    """Returns only in a fork that is to be the command."""
    for name in _SLOW_TO_IMPORT:
        importlib.import_module(name)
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
    with open(channel, "r+b", buffering=0) as caller:
        command, env, cwd = pickle.load(caller)
        if pid := os.fork():
            for descriptor in streams:
                os.close(descriptor)
            pickle.dump(pid, caller)
            pickle.dump(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), caller)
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
