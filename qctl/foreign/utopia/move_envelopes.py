"""Moves entries out of the lists that contain whole envelopes: reservations, and poison."""

from collections.abc import Iterator, Sequence
from typing import Literal

from qctl.connection.store import Store, decode_text
from qctl.foreign.server import ForeignServer, chunks_of, digest_of
from qctl.foreign.utopia import state
from qctl.foreign.utopia.move import (
    ListStretch,
    MoveStep,
    copy_across_slots,
    delete_marker,
    finish_copy,
    flatten,
    in_one_slot,
    run_on_php_keys,
    stretch_around,
)
from qctl.format.entry import Entry
from qctl.storage.process_names import operator_name


def are_in_different_lists(first: Entry, entry: Entry) -> bool:
    return bool(first.handle.key != entry.handle.key)


def chunks(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    return chunks_of(entries, are_in_different_lists)


async def move(
    store: Store,
    chunk: Sequence[Entry],
    action: Literal["requeued", "purged"],
    removed_before: int = 0,
) -> list[str]:
    """Purge entries of one list, or requeue them unchanged. Returns the outcome of each entry.

    Each requeued entry goes to the front of pending, so the last entry of `chunk` runs first.
    `removed_before` is how many older entries have left the list since `chunk` was read.
    """
    list_key = chunk[0].handle.key
    stretch = stretch_around([entry.handle.depth - removed_before for entry in chunk])
    steps = []
    for entry in chunk:
        pid = (entry.message.id or "").encode()
        digest = digest_of(entry.envelope)
        steps.append(
            MoveStep(pid, action, digest, entry.envelope, id=pid, attempt=entry.message.attempt)
        )
    if await in_one_slot(store):
        keys = [list_key, state.php_key(store, "reservations")]
        arguments = [*stretch, operator_name(), *flatten(steps)]
        call = store.build_call("foreign.utopia.move_envelopes", arguments, "durable", keys)
        outcomes = [decode_text(outcome) for outcome in await store.run(call)]
    else:
        outcomes = await _copy_then_delete(store, list_key, steps, stretch)
    if action == "purged":
        for step in steps:
            await delete_marker(store, state.coalescing_marker(store, step.envelope), step.pid)
    return outcomes


async def _copy_then_delete(
    store: Store, list_key: bytes, steps: list[MoveStep], stretch: ListStretch
) -> list[str]:
    """The deadline is not checked again: a worker's scripts can renew it only within one slot."""
    read_at_ms = await store.now_ms()
    listed = set(await ForeignServer(store.transport).read_list_window(list_key, *stretch))
    present = [step for step in steps if step.envelope in listed]
    if not present:
        return ["raced"] * len(steps)
    outcomes = await copy_across_slots(store, present, read_at_ms, front=True)
    envelopes = (step.envelope for step in present)
    await run_on_php_keys(store, "unlist", [list_key], *stretch, *envelopes)
    await finish_copy(store, present)
    if steps[0].outcome == "purged":
        outcomes = ["purged"] * len(present)  # even where copy.lua answered "duplicate"
    present_outcomes = iter(outcomes)
    return [next(present_outcomes) if step.envelope in listed else "raced" for step in steps]
