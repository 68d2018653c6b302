"""Moves entries out of the lists that hold whole envelopes: reservations, and poison."""

from collections.abc import Iterator, Sequence

from qctl.connection.links import Argument
from qctl.connection.store import Store, text
from qctl.foreign.server import Server, batches_of
from qctl.foreign.utopia import move, state
from qctl.foreign.utopia.move import Step
from qctl.format.entry import Entry
from qctl.storage.process_names import operator


def batches(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    """Each is of one list."""
    return batches_of(entries, lambda first, entry: first.handle.key != entry.handle.key)


async def outcomes(store: Store, batch: Sequence[Entry], outcome: str, shift: int = 0) -> list[str]:
    """Have them "purged", or "requeued" at the front, unchanged and the last of them first.

    `shift` is how many entries before them have been removed since they were read.
    """
    source, depths = batch[0].handle.key, [entry.handle.depth - shift for entry in batch]
    steps = []
    for message, _, data, *_ in batch:
        id = (message.id or "").encode()
        steps.append(Step(id, outcome, move.digest_of(data), data, id, message.attempt))
    stretch, registry = move.stretch_of(depths), state.key(store, "reservations")
    if await move.in_one_slot(store):
        arguments: list[Argument] = [*stretch, operator(), *(x for step in steps for x in step)]
        call = store.call("foreign.utopia.move_envelopes", arguments, "durable", [source, registry])
        done = list(map(text, await store.run(call)))
    else:
        done = await _copy_then_delete(store, source, steps, stretch)
    for step in steps if outcome == "purged" else ():
        await move.free(store, state.marker(store, step.envelope), step.pid)
    return done


async def _copy_then_delete(
    store: Store, source: bytes, steps: list[Step], stretch: tuple[int, int]
) -> list[str]:
    """No worker can renew a reservation here: its own scripts need one slot."""
    read_at = await store.now()
    listed = set(await Server(store.transport).window(source, *stretch))
    there = [step for step in steps if step.envelope in listed]
    if not there:
        return ["raced"] * len(steps)
    copied = await move.copy(store, there, read_at, front=True)
    await move.run_on(store, "unlist", [source], *stretch, *(step.envelope for step in there))
    await move.finish(store, there)
    done = iter(copied if steps[0].outcome == "requeued" else ["purged"] * len(there))
    return [next(done) if step.envelope in listed else "raced" for step in steps]
