"""Writes a queue to a file, without changing the queue."""

from dataclasses import dataclass
from typing import BinaryIO

from qctl import ops
from qctl.connection.store import Store, decode_text
from qctl.format import checks, export_file
from qctl.models import UTOPIA_STATES, FilePath, ProgressCallback, State
from qctl.storage import export_schedules_and_batches as extras
from qctl.storage import index_records, outbox, outcomes, walks
from qctl.storage.complete_walk import CompleteWalk
from qctl.storage.exporting import export_source, is_intact, open_writer, read_stored_policy
from qctl.storage.filters import (
    MATCH_ALL,
    Filter,
    MessageFilters,
    build_filter,
    parse_state_or_all,
)
from qctl.storage.summary import read_summary


@dataclass(frozen=True, slots=True)
class Exported:
    """The result of an export.

    Attributes:
        messages: Messages in the file.
        ids: Records of published ids in the file.
        moved: Whether other clients may have moved messages during the export. If so, the file may
            lack a message.
        inconsistent: Entries that were left out because their stored state is broken.
        moving: Messages in the outbox that the file lacks, because the export was partial.
        outbox: Messages in the outbox that the file has.
        grown_batches: Batches to which jobs added messages during the export. The file may lack
            those messages, so it has these batches as open.
    """

    messages: int
    ids: int
    moved: bool
    inconsistent: int
    moving: int
    outbox: int = 0
    grown_batches: int = 0


async def export(
    store: Store,
    file: FilePath | BinaryIO,
    *,
    state: str,
    filters: MessageFilters,
    several: bool,
    on_progress: ProgressCallback | None,
) -> Exported:
    from qctl.foreign.utopia import listing as php_listing

    checks.flags(several=several)
    checks.callbacks(on_progress=on_progress)
    selection = build_filter(filters)
    if php_list := php_listing.list_name_of(state):
        from qctl.ops.utopia import export_and_purge  # here, because it imports this module

        await ops.not_found.expect(store.transport, store.name)
        return await export_and_purge.export(store, file, php_list, selection, several, on_progress)
    own_state = parse_state_or_all(state, also_suggest=UTOPIA_STATES)
    await ops.not_found.expect(store.transport, store.name)
    return await _export_own_states(store, file, own_state, selection, several, on_progress)


async def _export_own_states(
    store: Store,
    file: FilePath | BinaryIO,
    state: State | None,
    selection: Filter,
    several: bool,
    on_progress: ProgressCallback | None,
) -> Exported:
    """Export one state, or all states if `state` is None."""
    offload = store.transport.offload  # keeps the file's I/O out of the event loop
    is_whole_queue = state is None and selection == MATCH_ALL
    source = await export_source(store, several)
    counts = await read_summary(store)
    selection = await selection.resolve(store)
    walk = CompleteWalk(store, state)
    states = [state] if state else walks.STATES_IN_FLOW_ORDER
    total = sum(getattr(counts, name) for name in states)
    id_count = outbox_count = broken_schedules = grown_batches = 0
    with open_writer(file, several) as write:
        writer = await offload(export_file.ExportWriter, write, "export", source)
        if is_whole_queue:
            await offload(writer.write_policy, await read_stored_policy(store))
            broken_schedules = await extras.write_schedules(store, writer)
            # Batches go before the outbox. Otherwise a batch that completes in between would be in
            # the file without its completion.
            closed_batches = await extras.write_batches(store, writer)
            # The outbox goes before the messages. Otherwise a message that is moved to the outbox
            # during the export could be in the file twice.
            outbox_count = await _write_outbox(store, writer)
            # So do the tokens. Then, for each token in the file, the file also has those messages
            # of the token's transfer that are still in the queue.
            await _write_arrived_tokens(store, writer, source.now_ms)
        async for page in walk.pages():
            page = await outcomes.with_tracked_flags(store, await selection.select(store, page))
            page = await extras.with_batch_members(store, writer, page)
            await offload(writer.write_messages, filter(is_intact, page))
            if on_progress:
                on_progress(writer.count, total)
        if is_whole_queue:
            async for id_records in index_records.published_pages(store, source.now_ms):
                await offload(writer.write_ids, id_records)
                id_count += len(id_records)
            grown_batches = await extras.write_closings(store, writer, closed_batches)
        may_lack_messages = not walk.is_complete
        await offload(writer.write_end, may_lack_messages)
    return Exported(
        messages=writer.count,
        ids=id_count,
        moved=may_lack_messages,
        inconsistent=counts.inconsistent + broken_schedules,
        moving=0 if is_whole_queue else counts.moving,
        outbox=outbox_count,
        grown_batches=grown_batches,
    )


async def _write_outbox(store: Store, writer: export_file.ExportWriter) -> int:
    """Write the transfers of the outbox, and return how many messages they have."""
    count = 0
    for transfer in await outbox.all_transfers(store):
        reply = await store.read("inspect.outbox", transfer.token)
        if not reply:  # the transfer has been forwarded meanwhile
            continue
        packed_messages, stored_ids = reply
        ids = [decode_text(id) for id in stored_ids]
        await store.transport.offload(
            writer.write_outbox_transfer, transfer.token, transfer.to, ids, packed_messages
        )
        count += len(ids)
    return count


async def _write_arrived_tokens(
    store: Store, writer: export_file.ExportWriter, now_ms: int
) -> None:
    """Write the tokens of the transfers that this queue has received from other queues.

    The export of a sending queue may still have such a transfer in its outbox. After both files are
    imported, the token keeps the transfer from arriving a second time.
    """
    async for members in store.scan("ZSCAN", "arrived", count=checks.CHUNK_COUNT // 2):
        # The score is +inf until the sender confirms the transfer. The file then gets `now_ms`.
        time_by_token = {
            decode_text(token): int(min(float(score), now_ms)) for token, score in members
        }
        if time_by_token:
            await store.transport.offload(writer.write_arrived_tokens, time_by_token)
