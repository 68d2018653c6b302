"""The public face of one namespace. Parts that a publish does not need load on first use."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING, Literal, Self, TypeVar

from qctl import ops
from qctl.aio.queue import Queue
from qctl.connection import settings
from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.connection.urls import Password
from qctl.errors import InvalidInput, QctlError, keeping
from qctl.format import checks, keys
from qctl.models import RECLAIM_BATCH, Duration, Progress, Reclaimed

if TYPE_CHECKING:
    from qctl.monitor.check import Checked
    from qctl.monitor.health import Finding
    from qctl.monitor.overview import Overview

T = TypeVar("T")


class Client:
    """The queues of one namespace. Get it from `connect`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    @property
    def namespace(self) -> str:
        return self._transport.settings.namespace

    def queue(self, name: str) -> Queue:
        """A queue. It comes to exist with its first write."""
        return Queue(Store(self._transport, name))

    async def queues(self, *, max_time: Duration | None = None) -> list[str]:
        """The names of the queues that have any key, found by SCAN on every primary.

        With `max_time`, those that are found within it.
        """
        from qctl.monitor import discover

        limit = math.inf if max_time is None else checks.seconds("max_time", max_time)
        return _whole(*await discover.names(self._transport, time.monotonic() + limit))

    async def expect(self, queue: str | None = None) -> None:
        """Raise `NotFound`, naming near matches, unless this queue exists or, with no name, any."""
        from qctl.monitor import absence

        await absence.expect(self._transport, None if queue is None else self.queue(queue).name)

    async def inspect(self, *queues: str) -> list[Overview]:
        """The counts of these queues, or of all, with what is wrong with each."""
        from qctl.monitor import overview

        return _whole(*await overview.of(self._transport, [self.queue(q).name for q in queues]))

    async def drain(
        self,
        *queues: str,
        batch: int = RECLAIM_BATCH,
        limit: int | None = None,
        max_time: Duration = 300,
        older_than: Duration | None = None,
        dry_run: bool = False,
        on_progress: Progress | None = None,
    ) -> dict[str, Reclaimed | QctlError]:
        """Drain these queues, or all, in turns. One that fails has its error as its result."""
        from qctl.monitor import discover

        for name in queues:
            keys.check_name("queue name", name)
        results: dict[str, Reclaimed | QctlError] = {}
        stores = []
        names, down = (queues, None) if queues else await discover.names(self._transport)
        transport = self._transport.impatient() if down else self._transport
        for name in dict.fromkeys(names):
            try:
                stores.append(Store(transport, name))
            except InvalidInput as error:  # another client has made a key of that name
                results[name] = error
        with keeping(results):
            await ops.reclaim.drain(
                stores, results, batch, limit, max_time, older_than, dry_run, on_progress
            )
        return _whole(results, down)

    async def check(
        self,
        *queues: str,
        max_pending: int | None = None,
        max_age: Duration | None = None,
        max_expired: int | None = None,
        max_failed: int | None = None,
        max_quarantined: int | None = None,
        unreachable: Literal["unknown", "critical"] = "unknown",
    ) -> Checked:
        """Compare queues with thresholds. With none, any expired or quarantined is critical."""
        from qctl.monitor.check import check

        if unreachable not in ("unknown", "critical"):
            raise InvalidInput("unreachable is unknown or critical")
        counts = {
            "pending": max_pending,
            "expired": max_expired,
            "failed": max_failed,
            "quarantined": max_quarantined,
        }
        thresholds: dict[str, float] = {
            name: checks.whole(f"max_{name}", most, least=0)
            for name, most in counts.items()
            if most is not None
        }
        if max_age is not None:
            thresholds["age"] = checks.seconds("max_age", max_age)
        return await check(
            self._transport, checks.strings("queues", queues), thresholds, unreachable
        )

    async def doctor(self) -> list[Finding]:
        """Say whether the server is safe for queues, and their state whole."""
        from qctl.monitor import doctor

        return await doctor.examine(self._transport)

    async def metrics(self) -> str:
        """Every queue's figures, in Prometheus's text format."""
        from qctl.monitor import metrics

        return await metrics.text(self._transport)

    async def serve_metrics(self, port: int, host: str = "127.0.0.1") -> int:
        """Serve `metrics` from a thread until the process ends. Returns the port; 0 picks one."""
        from qctl.monitor import metrics

        checks.label("host", host, checks.NAME_BYTES)
        return metrics.serve(self._transport, host, checks.whole("port", port, 65535, least=0))

    async def close(self) -> None:
        """Close the idle connections."""
        self._transport.close()
        await self._transport.sleep(0)  # a loop closes its sockets in its next turn

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()


def _whole(result: T, down: QctlError | None) -> T:
    """Where a shard is down, the result of the others is the error's `partial`."""
    if down:
        down.partial = result
        raise down
    return result


def connect(
    url: str | None = None,
    *,
    namespace: str | None = None,
    password: Password | None = None,
    timeout: Duration | None = None,
    replicas: int | None = None,
    fsync: bool | None = None,
) -> Client:
    """`qctl.connect`, for asyncio. The client and its queues are safe to share between tasks."""
    from qctl.connection.asynchronous import AsyncioTransport

    return Client(
        AsyncioTransport(settings.resolve(url, namespace, password, timeout, replicas, fsync))
    )
