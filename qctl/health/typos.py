"""Finds the queue that was probably meant, where a backlog and idle workers have similar names."""

import difflib
import re
import time
from collections.abc import Collection
from contextlib import suppress

from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import QctlError
from qctl.health.snapshot import Typo
from qctl.monitor import discover
from qctl.ops.summary import Summary, summary

_SCAN_SECONDS = 0.5
_LIKENESS = 0.75  # that of mail and mial


class Typos:
    """`with_workers` are the queues that workers have reported to, if a scan has found them."""

    def __init__(self, transport: Transport, with_workers: Collection[str] | None) -> None:
        self._transport = transport.impatient()
        self._with_workers = with_workers

    async def of(self, backlog: Summary) -> Typo | None:
        """A mistyped name has never had a worker or has never had a message."""
        with suppress(QctlError):
            for name in await self._similar(backlog.queue):
                other = await summary(Store(self._transport, name))
                is_idle = other.workers and not (other.claimed or other.runnable)
                was_served, was_fed = backlog.counters["claimed"], any(other.counters.values())
                if is_idle and not (was_served and was_fed):
                    return Typo(name, is_right=not was_served)
        return None

    async def _similar(self, name: str) -> list[str]:
        if self._with_workers is None:
            self._with_workers = ()  # if the scan is refused, it is not tried again
            until = time.monotonic() + _SCAN_SECONDS
            found = await discover.names(self._transport, until, with_workers=True)
            self._with_workers = found.with_workers or ()
        # Names such as mail-1 and mail-2 differ on purpose.
        others = {o.casefold(): o for o in self._with_workers if _shape(o) != _shape(name)}
        return [others[o] for o in difflib.get_close_matches(name.casefold(), others, 3, _LIKENESS)]


def _shape(name: str) -> str:
    return re.sub("[0-9]+", "0", name)
