"""BullMQ's flows, in which a parent job waits for its children. The children may be in any queue.

A parent's set `dependencies` has the keys of the children that it still waits for. A failed child
stays there, unless the flow's options move the child to the parent's sorted set `unsuccessful`.
"""

from collections.abc import Mapping, Sequence

from qctl.foreign.server import ForeignServer

_MAX_CHILDREN_READ = 10_000  # in all


async def find_ended_children(
    server: ForeignServer, parent_keys: Sequence[bytes]
) -> dict[bytes, bytes | None]:
    """For each parent that waits in vain: its failed child's key, or None if a child is gone."""
    per_parent = _MAX_CHILDREN_READ // max(1, len(parent_keys))
    samples = await server.ask_many(
        [("SRANDMEMBER", key + b":dependencies", per_parent) for key in parent_keys]
    )
    pairs = [
        (parent, child)
        for parent, sample in zip(parent_keys, samples, strict=True)
        for child in sample
    ]
    rows = await server.ask_many(
        [("HMGET", child, "timestamp", "finishedOn") for _, child in pairs]
    )
    ended = [
        (parent, child, added_at)
        for (parent, child), (added_at, finished_at) in zip(pairs, rows, strict=True)
        if finished_at or not added_at
    ]
    # A child that succeeds leaves the set in the same step, but may have done so only just now.
    are_awaited = await server.ask_many(
        [("SISMEMBER", parent + b":dependencies", child) for parent, child, _ in ended]
    )
    return {
        parent: child if added_at else None
        for (parent, child, added_at), is_awaited in zip(ended, are_awaited, strict=True)
        if is_awaited
    }


def depth_in_flow(key: bytes, parent_by_key: Mapping[bytes, bytes | None]) -> int:
    """How many of a job's ancestors, in an unbroken line, are among the keys of `parent_by_key`."""
    ancestors = set()
    parent = parent_by_key[key]
    # Damaged data may have a cycle.
    while parent and parent in parent_by_key and parent not in ancestors:
        ancestors.add(parent)
        parent = parent_by_key[parent]
    return len(ancestors)
