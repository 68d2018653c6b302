"""Detects a mistyped queue name: a backlog and idle workers on two queues with similar names."""

import time
from collections.abc import Collection
from contextlib import suppress
from os.path import commonprefix

from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import QctlError
from qctl.health.snapshot import SimilarQueue
from qctl.ops import discover
from qctl.storage.summary import Summary, read_summary

_MAX_SCAN_SECONDS = 0.5
_MAX_CANDIDATES = 3
# Very short names are often one character apart by chance.
_MIN_SHORTER_LENGTH = 3
_MIN_LONGER_LENGTH = 4


class TypoFinder:
    """Finds the queue whose name was probably confused with that of an unserved queue.

    `queues_with_workers` names the queues that have worker reports. Pass None if no scan has
    listed them yet. They are then scanned for when first needed.
    """

    def __init__(self, transport: Transport, queues_with_workers: Collection[str] | None) -> None:
        self._transport = transport.fail_fast()
        self._queues_with_workers = queues_with_workers

    async def find_similar_queue(self, unserved: Summary) -> SimilarQueue | None:
        """Return a queue with a similar name and idle workers, if a typo is plausible.

        After a producer's typo, no message of `unserved` has ever been claimed. After a worker's
        typo, the similar queue has never had a message. If neither is so, both names are in use.
        """
        with suppress(QctlError):
            for name in await self._similar_names(unserved.queue):
                candidate = await read_summary(Store(self._transport, name))
                has_idle_workers = (
                    candidate.workers and not candidate.claimed and not candidate.runnable
                )
                was_ever_served = unserved.counters["claimed"]
                candidate_had_messages = any(candidate.counters.values())
                if has_idle_workers and not (was_ever_served and candidate_had_messages):
                    return SimilarQueue(name, is_intended_name=not was_ever_served)
        return None

    async def _similar_names(self, name: str) -> list[str]:
        if self._queues_with_workers is None:
            self._queues_with_workers = ()  # set first, so that a refused scan is not repeated
            deadline = time.monotonic() + _MAX_SCAN_SECONDS
            discovered = await discover.find_queues(self._transport, deadline, with_workers=True)
            self._queues_with_workers = discovered.names_with_workers or ()
        similar = [other for other in self._queues_with_workers if _is_one_typo_apart(name, other)]
        return sorted(similar)[:_MAX_CANDIDATES]


def _is_one_typo_apart(name: str, other: str) -> bool:
    """Whether the names differ only in case, in one character, or by swapping two neighbours.

    A difference in a digit does not count, since names like mail-1 and mail-2 differ on purpose.
    """
    shorter, longer = sorted((len(name), len(other)))
    if name == other or shorter < _MIN_SHORTER_LENGTH or longer < _MIN_LONGER_LENGTH:
        return False
    left, right = name.casefold(), other.casefold()
    if abs(len(left) - len(right)) > 1:
        return False
    # Strip the common prefix and then, by reversing the rest, the common suffix.
    left, right = _without_common_prefix(left, right)
    left, right = _without_common_prefix(left[::-1], right[::-1])
    is_one_character = len(left) <= 1 and len(right) <= 1
    is_swap = len(left) == 2 and left == right[::-1]
    has_digit = any(character.isdigit() for character in left + right)
    return (is_one_character or is_swap) and not has_digit


def _without_common_prefix(left: str, right: str) -> tuple[str, str]:
    length = len(commonprefix([left, right]))  # noqa: RUF071
    return left[length:], right[length:]
