"""Moves failed, quarantined or delayed messages to pending."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from qctl import ops
from qctl.connection.store import Store
from qctl.errors import InvalidInput, attach_partial
from qctl.format import checks
from qctl.format.entry import DEAD_LETTER_STREAMS
from qctl.models import ProgressCallback, State
from qctl.storage import lookup
from qctl.storage.filters import Filter, MessageFilters, build_filter, parse_state
from qctl.storage.process_names import operator_name
from qctl.storage.summary import read_summary

_RETRYABLE_STATES = (State.FAILED, State.QUARANTINED, State.DELAYED)


@dataclass(frozen=True, slots=True)
class Retried:
    """The result of a retry.

    Attributes:
        retried: Messages that went to pending.
        remaining: All messages that are left in the chosen state, whether they match or not.
        skipped: Matching messages that were left in place because they are unreadable.
        missing: The requested ids or entries that were not found.
    """

    retried: int = 0
    remaining: int = 0
    skipped: int = 0
    missing: tuple[str, ...] = ()


async def retry(
    store: Store,
    *,
    ids: Iterable[str] | None,
    entries: Iterable[str] | None,
    all: bool,
    state: str,
    filters: MessageFilters,
    limit: int | None,
    force: bool,
    dry_run: bool,
    on_progress: ProgressCallback | None,
) -> Retried:
    checks.flags(all=all, force=force, dry_run=dry_run)
    checks.callbacks(on_progress=on_progress)
    selection = build_filter(filters, ids=ids, entries=entries, allow_empty_ids=True)
    selectors = [given for given in (selection.ids, selection.entries, all) if given]
    if len(selectors) > 1 or not (selectors or selection.key):
        raise InvalidInput("give one of ids, entries and all=True, or a key")
    from_state = parse_state(state)
    if from_state not in _RETRYABLE_STATES:
        raise InvalidInput("only failed, quarantined and delayed messages can be retried")
    result = await _retry_matching(
        store,
        from_state,
        await selection.resolve(store),
        limit=math.inf if limit is None else checks.whole_number("limit", limit),
        force=force,
        dry_run=dry_run,
        on_progress=on_progress,
    )
    if not (result.retried or result.remaining):  # perhaps the queue's name is mistyped
        await ops.not_found.expect_ever_used(store)
    return result


async def _retry_matching(
    store: Store,
    state: State,
    selection: Filter,
    *,
    limit: float,
    force: bool,
    dry_run: bool,
    on_progress: ProgressCallback | None,
) -> Retried:
    location = DEAD_LETTER_STREAMS.get(state, state.value)  # the state's name in lua/retry.lua
    total = getattr(await read_summary(store), state)
    unseen_ids = {*selection.ids, *selection.entries}
    retried = skipped = 0
    # The reason of a delayed retry has to be read from the journal, so do that only to filter.
    pages = lookup.pages_in_state(
        store, state, selection, with_retry_reasons=bool(selection.reason)
    )
    try:
        async for page in pages:
            handles: list[bytes] = []
            for entry in page:
                unseen_ids -= {entry.message.id, entry.message.entry}
                if retried + len(handles) >= limit:
                    continue  # read on, so that a requested id is not reported as missing
                if entry.readable or (force and entry.size):
                    handles.append(entry.handle)
                else:
                    skipped += 1
            if dry_run:
                retried += len(handles)
            else:
                while handles:  # a script may stop early, at its byte limit
                    chunk = handles[: lookup.SMALL_CHUNK_COUNT]
                    was_moved = await store.write("retry", operator_name(), location, *chunk)
                    retried += sum(was_moved)
                    del handles[: len(was_moved)]
            if on_progress:
                on_progress(retried, total)
            if retried >= limit and not unseen_ids:
                break
        remaining = total - retried if dry_run else getattr(await read_summary(store), state)
    except BaseException:
        with attach_partial(Retried(retried, max(0, total - retried), skipped)):
            raise
    return Retried(retried, max(0, remaining), skipped, missing=tuple(sorted(unseen_ids)))
