"""A TCP proxy in front of one real server, which loses or delays its replies."""

import contextlib
import re
import socket
import threading
import time
from collections import Counter

from qctl.connection import scripts
from qctl.testing.sandbox import HOST


class Trap:
    """Catches the reply to the next request that holds `marker`."""

    def __init__(self, marker, holds):
        self.marker = marker
        self.holds = holds
        self.sprung = threading.Event()
        self.released = threading.Event()


class Proxy:
    def __init__(self, port):
        self.delay = 0
        self._target = port
        self._traps = []
        self._shas = Counter()
        self._sockets = set()
        self._lock = threading.Lock()
        self._listener = socket.create_server((HOST, 0))
        self.url = f"redis://{HOST}:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def drop_reply(self, script=None):
        """The server runs the script (by default any), and the client's connection is closed."""
        return self._arm(script, holds=False)

    def hold_reply(self, script=None):
        """The server runs the script, and its reply waits until the trap is released."""
        return self._arm(script, holds=True)

    def runs(self, script):
        """How often a client has asked for the script."""
        return self._shas[scripts.load(script).sha]

    def _arm(self, script, holds):
        trap = Trap(scripts.load(script).sha if script else b"EVALSHA", holds)
        self._traps.append(trap)
        return trap

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection((HOST, self._target))
                except OSError:
                    client.close()
                    continue
                caught = []
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.add(end)
                for route in ((client, server, self._request), (server, client, self._reply)):
                    threading.Thread(target=self._pump, args=(*route, caught), daemon=True).start()

    def _pump(self, source, target, passes, caught):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 18)) and passes(data, caught):
                target.sendall(data)
        _hang_up(target)
        _hang_up(source)
        self._sockets.discard(source)
        source.close()

    def _request(self, data, caught):
        with self._lock:
            self._shas.update(re.findall(rb"EVALSHA\r\n\$40\r\n(\w{40})", data))
            if not caught and (trap := next((t for t in self._traps if t.marker in data), None)):
                self._traps.remove(trap)
                caught.append(trap)
        return True

    def _reply(self, data, caught):
        if self.delay:
            time.sleep(self.delay)
        if not caught or data.startswith(b"-NOSCRIPT"):
            return True
        trap = caught.pop()
        trap.sprung.set()
        return trap.holds and trap.released.wait(60)

    def close(self):
        _hang_up(self._listener)
        self._listener.close()
        for end in self._sockets.copy():
            _hang_up(end)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()


def _hang_up(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
