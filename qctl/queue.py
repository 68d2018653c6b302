"""The public face of one queue."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from qctl.connection.store import Store
from qctl.errors import InvalidInput, QctlError, keeping
from qctl.format import payload as payloads
from qctl.models import (
    Claim,
    Message,
    Payload,
    Policy,
    Published,
    Reclaimed,
    Retried,
    Status,
    Summary,
)
from qctl.ops import config, listing, publish, quarantine, reclaim, retry, settle, summary
from qctl.ops.claim import Claimer


class Queue:
    """One queue. Get it from `Client.queue`. Safe to share between threads.

    Durations are seconds. A claim may be given as a `Claim` or as its receipt.
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    @property
    def name(self) -> str:
        return self._store.name

    def __repr__(self) -> str:
        return f"<qctl.Queue {self.name!r} in {self._store.namespace!r}>"

    def publish(
        self,
        payload: Payload,
        *,
        id: str | None = None,
        priority: bool = False,
        delay: float = 0,
        raw: bool = False,
    ) -> Published:
        """Enqueue a message, once an id. Raises `Conflict` if the id has other content."""
        return publish.publish(self._store, payloads.encode(payload, raw=raw), id, priority, delay)

    def publish_many(
        self,
        messages: Iterable[tuple[str | None, Payload]],
        *,
        priority: bool = False,
        delay: float = 0,
        raw: bool = False,
    ) -> list[Published]:
        """Publish pairs of id and payload in batches. A conflict is a status, not an error.

        At a bad message it raises, with all those before it published and in `partial`.
        """
        return publish.publish_many(self._store, messages, priority, delay, raw)

    def claim(
        self,
        *,
        lease: float | None = None,
        count: int = 1,
        wait: float = 0,
        owner: str | None = None,
    ) -> list[Claim]:
        """Take up to `count` messages, waiting up to `wait` for the first."""
        claims: list[Claim] = []
        try:
            for taken in Claimer(self._store, lease, owner).batches(count, wait):
                claims += taken.claims
        except QctlError as error:
            error.partial = claims + (error.partial or [])
            raise
        return claims

    def renew(self, *claims: Claim | str, lease: float | None = None) -> list[Status]:
        """Move deadlines to now + `lease`, by default the lease of the claim."""
        return _held(settle.renew(self._store, _receipts(claims), lease))

    def ack(self, *claims: Claim | str) -> list[Status]:
        """Complete messages."""
        return _held(settle.ack(self._store, _receipts(claims)))

    def reject(self, *claims: Claim | str, reason: str = "", retry: bool = False) -> list[Status]:
        """Fail messages, or with `retry` bring them back after the queue's backoff."""
        return _held(settle.reject(self._store, _receipts(claims), reason, retry))

    def release(self, *claims: Claim | str, delay: float = 0, front: bool = False) -> list[Status]:
        """Give messages back without spending an attempt."""
        return _held(settle.release(self._store, _receipts(claims), delay, front))

    def quarantine(
        self,
        claim: Claim | str | None = None,
        *,
        id: str | None = None,
        reason: str = quarantine.DEFAULT_REASON,
    ) -> Status:
        """Set aside a claim, or the claimed, pending or delayed message with an id."""
        if claim is not None and id is None:
            return _held([quarantine.by_receipt(self._store, _receipts([claim])[0], reason)])[0]
        if id is not None and claim is None:
            return quarantine.by_id(self._store, id, reason)
        raise InvalidInput("give either a claim or an id")

    def reclaim(
        self,
        *,
        limit: int = reclaim.DEFAULT_BATCH,
        older_than: float | None = None,
        owner: str | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> Reclaimed:
        """Requeue one batch of expired claims, earliest deadline first."""
        return reclaim.reclaim(self._store, limit, older_than, owner, force, dry_run)

    def drain(
        self,
        *,
        batch: int = 500,
        limit: int | None = None,
        max_time: float = 300,
        older_than: float | None = None,
        dry_run: bool = False,
    ) -> Reclaimed:
        """Reclaim, batch by batch, all that had expired when it began. Deletes nothing."""
        drain = reclaim.Drain(self._store, batch, limit, older_than, dry_run)
        for _ in reclaim.in_turns([drain], max_time):
            if drain.error:
                raise drain.error
        return drain.result

    def retry(
        self,
        *,
        ids: Iterable[str] | None = None,
        entries: Iterable[str] | None = None,
        all: bool = False,
        state: str = "failed",
        reason: str | None = None,
        since: datetime | float | None = None,
        until: datetime | float | None = None,
        limit: int | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> Retried:
        """Requeue failed or quarantined messages, oldest first, with their attempts reset."""
        wanted = listing.Filter(_set(ids), _set(entries), reason, None, since, until)
        if bool(wanted.ids) + bool(wanted.entries) + all != 1:
            raise InvalidInput("give one of ids, entries and all=True")
        return retry.retry(self._store, listing.state_of(state), wanted, limit, force, dry_run)

    def inspect(self) -> Summary:
        """Count the messages in each state."""
        return summary.summary(self._store)

    def messages(
        self,
        state: str | None = None,
        *,
        id: str | None = None,
        reason: str | None = None,
        owner: str | None = None,
        since: datetime | float | None = None,
        until: datetime | float | None = None,
        payloads: bool = False,
    ) -> Iterator[Message]:
        """Stream the messages of one state, or of all, oldest first."""
        wanted = listing.Filter(
            _set(None if id is None else [id]), frozenset(), reason, owner, since, until
        )
        chosen = None if state is None else listing.state_of(state)
        return listing.messages(self._store, chosen, wanted, payloads)

    def config(
        self,
        *,
        max_attempts: int | None = None,
        backoff: tuple[float, float] | None = None,
        id_retention: float | None = None,
    ) -> Policy:
        """Set what is given, and return the policy. `id_retention=math.inf` keeps ids for ever."""
        return config.config(self._store, max_attempts, backoff, id_retention)

    def pause(self) -> Policy:
        """Stop claims. Publishing goes on."""
        return config.config(self._store, paused=True)

    def resume(self) -> Policy:
        """Allow claims again."""
        return config.config(self._store, paused=False)


def _receipts(claims: Iterable[Claim | str]) -> list[str]:
    return [claim.receipt if isinstance(claim, Claim) else claim for claim in claims]


def _set(values: Iterable[str] | None) -> frozenset[str]:
    return frozenset([values] if isinstance(values, str) else values or ())


def _held(statuses: list[Status]) -> list[Status]:
    if Status.LOST in statuses:
        with keeping(statuses):
            raise settle.claim_lost(statuses.count(Status.LOST))
    return statuses
