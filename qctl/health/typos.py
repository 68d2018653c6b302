"""Finds the queue that was probably meant, where a backlog and idle workers have similar names."""

import time
from collections.abc import Collection
from contextlib import suppress
from os.path import commonprefix

from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import QctlError
from qctl.health.snapshot import Typo
from qctl.ops import discover
from qctl.storage.summary import Summary, summary

_SCAN_SECONDS = 0.5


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
        return sorted(other for other in self._with_workers if _is_one_slip_apart(name, other))[:3]


def _is_one_slip_apart(one: str, other: str) -> bool:
    """By case, by one character, or by two that are swapped. Digits differ on purpose."""
    if one == other or min(len(one), len(other)) < 3 or max(len(one), len(other)) < 4:
        return False
    rests = [one.casefold(), other.casefold()]
    if abs(len(rests[0]) - len(rests[1])) > 1:
        return False
    for _ in ("from the start", "from the end"):
        shared = len(commonprefix(rests))  # noqa: RUF071
        rests = [rest[shared:][::-1] for rest in rests]
    is_slip = max(map(len, rests)) <= 1 or (len(rests[0]) == 2 and rests[0] == rests[1][::-1])
    return is_slip and not any(character.isdigit() for character in "".join(rests))
