"""A TCP proxy in front of one real server. The proxy can drop or delay the server's replies."""

import contextlib
import re
import socket
import threading
import time
from collections import Counter

from qctl.connection import scripts
from qctl.testing.sandbox import HOST


class Trap:
    """Catches the reply to the next request that contains `marker`.

    The proxy sets `caught` when it has caught the reply. A test sets `released` to let a held reply
    through.
    """

    def __init__(self, marker, holds_reply):
        self.marker = marker
        self.holds_reply = holds_reply
        self.caught = threading.Event()
        self.released = threading.Event()


class Proxy:
    """Forwards connections from `url` to a local port. Each reply waits for `delay` seconds."""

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
        """Let the server run the script once, and close the connection in place of the reply.

        Without `script`, the next script of any name is caught. Returns the `Trap`.
        """
        return self._add_trap(script, holds_reply=False)

    def hold_reply(self, script=None):
        """Like `drop_reply`, but delay the reply until the test sets the trap's `released`."""
        return self._add_trap(script, holds_reply=True)

    def runs(self, script):
        """Return how often clients have sent EVALSHA for the script."""
        return self._shas[scripts.load(script).sha]

    def _add_trap(self, script, holds_reply):
        trap = Trap(scripts.load(script).sha if script else b"EVALSHA", holds_reply)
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
                active_traps = []
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.add(end)
                for route in ((client, server, self._on_request), (server, client, self._on_reply)):
                    threading.Thread(
                        target=self._pump, args=(*route, active_traps), daemon=True
                    ).start()

    def _pump(self, source, target, should_forward, active_traps):
        """Copy data in one direction, until a side closes or `should_forward` returns false."""
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 18)) and should_forward(data, active_traps):
                target.sendall(data)
        _hang_up(target)
        _hang_up(source)
        self._sockets.discard(source)
        source.close()

    def _on_request(self, data, active_traps):
        with self._lock:
            self._shas.update(re.findall(rb"EVALSHA\r\n\$40\r\n(\w{40})", data))
            if not active_traps and (
                trap := next((t for t in self._traps if t.marker in data), None)
            ):
                self._traps.remove(trap)
                active_traps.append(trap)
        return True

    def _on_reply(self, data, active_traps):
        if self.delay:
            time.sleep(self.delay)
        if not active_traps or data.startswith(b"-NOSCRIPT"):
            return True
        trap = active_traps.pop()
        trap.caught.set()
        return trap.holds_reply and trap.released.wait(60)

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
