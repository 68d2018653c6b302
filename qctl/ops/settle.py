"""Renews and settles claims. Each function returns one status a receipt, in order."""

import random
import re
from collections.abc import Sequence

from qctl.connection.links import Argument
from qctl.connection.store import Effect, Store
from qctl.errors import ClaimLost, InvalidInput, QctlError
from qctl.format import checks
from qctl.models import STATUSES, Status

_is_receipt = re.compile(r"[0-9]{16}-[0-9a-f]{8}-[0-9]{3}").fullmatch


def check_receipt(receipt: str) -> str:
    if not isinstance(receipt, str):
        hint = "Unpack a list of claims, as in ack(*claims)."
        raise InvalidInput(f"a {type(receipt).__name__} is neither a claim nor a receipt", hint)
    if not _is_receipt(receipt):
        raise InvalidInput(
            f"'{receipt[:80]}' is not a receipt" if receipt else "a receipt is empty",
            "Give the receipt that claim printed, not the message's id.",
        )
    return receipt


def claimed_at(receipt: str) -> int:
    """When a receipt was issued, in milliseconds. 0 if it is not one of qctl's."""
    return int(receipt[:13]) if _is_receipt(receipt) else 0


def claim_lost(count: int) -> ClaimLost:
    return ClaimLost(
        f"{count} {'claim was' if count == 1 else 'claims were'} lost: reclaimed, settled in "
        "another way, or not of this queue",
        "A lost receipt changes nothing. Its message may run again elsewhere.",
    )


def renew(store: Store, receipts: Sequence[str], lease: float | None = None) -> list[Status]:
    asked = 0 if lease is None else checks.milliseconds("lease", lease, zero=False)
    return _each(store, "renew", [asked], receipts, "writes")


def ack(store: Store, receipts: Sequence[str]) -> list[Status]:
    return _each(store, "ack", [], receipts)


def reject(store: Store, receipts: Sequence[str], reason: str, retry: bool) -> list[Status]:
    arguments: list[Argument] = [int(retry), checks.reason(reason), random.getrandbits(31)]
    return _each(store, "reject", arguments, receipts)


def release(
    store: Store, receipts: Sequence[str], delay: float = 0, front: bool = False
) -> list[Status]:
    arguments: list[Argument] = [checks.milliseconds("delay", delay), int(front)]
    if not front:
        return _each(store, "release", arguments, receipts)
    # The last one pushed is the first one out, so the first receipt goes last.
    try:
        return _each(store, "release", arguments, receipts[::-1])[::-1]
    except QctlError as error:
        error.partial = []  # those done are not the first ones; a repeat names them "already"
        raise


def _each(
    store: Store,
    script: str,
    arguments: list[Argument],
    receipts: Sequence[str],
    effect: Effect = "durable",
) -> list[Status]:
    for receipt in receipts:
        check_receipt(receipt)
    statuses: list[Status] = []
    try:
        while len(statuses) < len(receipts):  # a script may stop early at its byte bound
            batch = receipts[len(statuses) : len(statuses) + checks.BATCH_COUNT]
            reply = store.run(store.call(script, [*arguments, *batch], effect))
            statuses += map(STATUSES.__getitem__, reply)
    except QctlError as error:
        error.partial = statuses
        raise
    return statuses
