"""Settles some claims and makes others, in one script."""

from collections.abc import Sequence
from typing import Literal

from qctl.connection.links import Argument
from qctl.models import STATUSES, Status
from qctl.ops import claim
from qctl.ops.claim import Claimer, Taken

# A verb, a receipt, a detail and what it hands on, as lua/dispatch.lua takes them.
Verb = Literal["reject", "retry", "release", "snooze", "none", "whole", "tail", "missing"]
Room = Literal["", "check", "full"]
Settlement = tuple[Verb, str, Argument, bytes]

MOST_SETTLEMENTS = 900  # ElastiCache Serverless takes 3,999 arguments


async def dispatch(
    claimer: Claimer,
    acks: Sequence[str],
    others: Sequence[Settlement],
    count: int,
    holding: bool,
    counts_outbox: bool,
    room: Room,
) -> tuple[list[Status], Taken]:
    """The statuses are those of the acks and then the others, and may end early.

    Only a call that claims nothing waits for durability, since a shortfall would lose its claims.
    With `counts_outbox`, what is in the outbox is among the outstanding.
    """
    arguments = claimer.arguments(count, holding)
    arguments += (room, len(acks), *acks)
    for settlement in others:
        arguments += settlement
    store, is_durable = claimer.store, not count and (acks or others)
    with_outbox = counts_outbox or bool(others)
    call = store.call("dispatch", arguments, "durable" if is_durable else "writes", (), with_outbox)
    statuses, taken = await store.transport.run(call)
    return [*map(STATUSES.__getitem__, statuses)], claim.read(taken)
