"""Settles some claims and makes others, in one script."""

from collections.abc import Sequence
from typing import Literal

from qctl.connection.links import Argument
from qctl.models import STATUSES, Status
from qctl.ops import claim
from qctl.ops.claim import Claimer, Taken

# A verb, a receipt and a detail, as lua/dispatch.lua takes them.
Settlement = tuple[Literal["reject", "retry", "release", "snooze", "whole", "tail"], str, Argument]


async def dispatch(
    claimer: Claimer, acks: Sequence[str], others: Sequence[Settlement], count: int, holding: bool
) -> tuple[list[Status], Taken]:
    """The statuses are those of the acks and then the others, and may end early.

    Only a call that claims nothing waits for durability, since a shortfall would lose its claims.
    """
    arguments = claimer.arguments(count, holding)
    arguments += (len(acks), *acks)
    for settlement in others:
        arguments += settlement
    store, is_durable = claimer.store, not count and (acks or others)
    call = store.call("dispatch", arguments, "durable" if is_durable else "writes")
    statuses, taken = await store.transport.run(call)
    return [STATUSES[status] for status in statuses], claim.read(taken)
