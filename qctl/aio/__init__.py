"""qctl for asyncio. These classes are also the source of the blocking ones in `qctl` itself."""

from qctl.aio.client import Client, connect
from qctl.aio.queue import Queue

__all__ = ["Client", "Queue", "connect"]
