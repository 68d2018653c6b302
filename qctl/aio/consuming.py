"""A queue's methods that claim and settle."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable

from qctl import ops
from qctl.aio.part import Part
from qctl.errors import InvalidInput, claim_lost, keeping
from qctl.format import checks
from qctl.format import result as results
from qctl.models import (
    Claim,
    Duration,
    Payload,
    Status,
)

_GONE = frozenset({Status.LOST, Status.CANCELLED})


class Consuming(Part):
    async def claim(
        self,
        *,
        lease: Duration | None = None,
        count: int = 1,
        wait: Duration = 0,
        owner: str | None = None,
    ) -> list[Claim]:
        """Take up to `count` messages, waiting up to `wait` for the first."""
        claims: list[Claim] = []
        try:
            async for batch in self.claim_batches(lease=lease, count=count, wait=wait, owner=owner):
                claims += batch.claims
        except BaseException as error:
            with keeping(claims + (getattr(error, "partial", None) or [])):
                raise
        return claims

    def claim_batches(
        self,
        *,
        lease: Duration | None = None,
        count: int = 1,
        wait: Duration = 0,
        owner: str | None = None,
    ) -> AsyncIterator[ops.claim.Batch]:
        """`claim`, a script at a time: in bounded memory, and saying what else each script met."""
        claimer = ops.claim.Claimer(self._store, lease, owner)
        return claimer.batches(checks.whole("count", count), checks.seconds("wait", wait))

    async def renew(self, *claims: Claim | str, lease: Duration | None = None) -> list[Status]:
        """Move deadlines to now + `lease`, by default the lease of the claim."""
        return held(await ops.settle.renew(self._store, receipts_of(claims), lease))

    async def ack(
        self,
        *claims: Claim | str,
        result: object = None,
        then: str | None = None,
        payload: Payload | None = None,
        raw: bool = False,
    ) -> list[Status]:
        """Complete messages. Those that are tracked keep the `result`.

        With `then`, one claim hands `payload` on to the queue of that name, under its id and key.
        """
        kept, receipts = None if result is None else results.of(result), receipts_of(claims)
        if then is None and payload is None and raw is False:
            return held(await ops.settle.ack(self._store, receipts, kept))
        checks.flags(raw=raw)
        if then is None or payload is None:
            raise InvalidInput("to hand on, give both the next queue and a payload")
        return held(await ops.hand_on.ack(self._store, receipts, kept, then, payload, raw))

    async def reject(
        self, *claims: Claim | str, reason: str = "", retry: bool = False
    ) -> list[Status]:
        """Fail messages, or with `retry` bring them back after the queue's backoff."""
        checks.flags(retry=retry)
        return held(await ops.settle.reject(self._store, receipts_of(claims), reason, bool(retry)))

    async def release(
        self, *claims: Claim | str, delay: Duration = 0, front: bool = False
    ) -> list[Status]:
        """Give messages back without spending an attempt."""
        checks.flags(front=front)
        return held(await ops.settle.release(self._store, receipts_of(claims), delay, bool(front)))


def receipts_of(claims: Iterable[Claim | str]) -> list[str]:
    return [claim.receipt if isinstance(claim, Claim) else claim for claim in claims]


def held(statuses: list[Status]) -> list[Status]:
    if not _GONE.isdisjoint(statuses):
        with keeping(statuses):
            raise claim_lost(sum(status in _GONE for status in statuses))
    return statuses
