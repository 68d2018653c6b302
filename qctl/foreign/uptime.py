"""Measures for how long qctl itself has seen Redis accept writes.

While Redis is down, paused or full, no worker can send a heartbeat. So afterwards every worker
looks dead, until it has reconnected. A missing heartbeat proves something only once Redis has
worked for long enough. qctl vouches only for the time that it has watched: a gap between two of its
test writes restarts the count, whether the gap was an outage or a pause of qctl itself.
"""

from qctl.connection.transport import Call, command_slot
from qctl.errors import QctlError, Unavailable
from qctl.foreign.system import SystemQueue
from qctl.format.keys import companion_key

TEST_INTERVAL_SECONDS = 1.0

_MAX_GAP_MS = 3000


class Uptime:
    """All times come from the server's clock, which also runs while this machine is suspended."""

    def __init__(self) -> None:
        self._since_ms = 0
        self._last_test_ms: int | None = None

    async def test(self, queue: SystemQueue) -> float:
        """Make a test write on the queue's server, and return the uptime in seconds."""
        server = queue.server
        # LPUSHX does nothing to a key that does not exist, and nothing ever creates this key.
        command = ("LPUSHX", companion_key(queue.pending_key, "probe"), "")
        try:
            await server.transport.run(Call(command, command_slot(command)))
            await server.require_clock()
        except QctlError:
            self._last_test_ms = None
            raise
        if self._last_test_ms is None or not 0 <= server.now_ms - self._last_test_ms <= _MAX_GAP_MS:
            self._since_ms = server.now_ms
        self._last_test_ms = server.now_ms
        return (server.now_ms - self._since_ms) / 1000

    async def wait_for_workers(self, queue: SystemQueue) -> None:
        """Return once every live worker of the queue has had the time to show that it is alive."""
        uptime = await self.test(queue)
        since_ms = self._since_ms
        while uptime < queue.reconnect_seconds:
            remaining = queue.reconnect_seconds - uptime
            await queue.server.transport.sleep(min(TEST_INTERVAL_SECONDS, remaining))
            uptime = await self.test(queue)
            if self._since_ms != since_ms:
                raise Unavailable(
                    "Redis or qctl paused, so qctl cannot tell which workers of "
                    f"{queue.title} are dead",
                    "No job was moved. The rescue is safe to repeat.",
                )
