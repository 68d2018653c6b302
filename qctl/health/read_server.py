"""Reads snapshots of Redis servers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from redis import ResponseError

from qctl.connection import failures
from qctl.connection.links import Command
from qctl.connection.store import Store, decode_text
from qctl.connection.transport import Call, Transport
from qctl.connection.urls import Address
from qctl.errors import Refused, Unavailable
from qctl.health.snapshot import ServerSnapshot

_SETTINGS = ("appendfsync", "no-appendfsync-on-rewrite", "save", "maxmemory", "maxmemory-policy")
# Redis 7 assumes that a script with this first line writes. So a server that refuses writes
# refuses this script, although the script changes nothing.
_WRITE_TEST_SCRIPT = "#!lua\nreturn 1"


class ServerReader:
    """Reads each server at most once, however many queues the server has.

    Snapshots are cached for the life of the instance, so create a new instance for every poll.
    `audit` becomes `ServerSnapshot.audit`.
    """

    def __init__(self, transport: Transport, audit: bool = False) -> None:
        self._transport = transport
        self._audit = audit
        self._node_by_slot: Mapping[int, Address] | None = None
        # Outside a cluster, the only node is None.
        self._snapshots: dict[Address | None, ServerSnapshot] = {}
        self._write_tested: set[Address | None] = set()

    async def read_for_queue(self, store: Store) -> ServerSnapshot:
        """Read the server that stores this queue, and test whether that server accepts writes."""
        if self._node_by_slot is None:
            try:
                self._node_by_slot = await self._transport.slot_owners()
            except Refused as error:
                return ServerSnapshot("server", error=error)
        node = self._node_by_slot.get(store.keys.slot)
        snapshot = await self._read_node(node)
        if node not in self._write_tested:
            self._write_tested.add(node)
            self._snapshots[node] = replace(snapshot, write_error=await _test_write(store))
        return self._snapshots[node]

    async def read_primaries(self) -> Sequence[ServerSnapshot]:
        return [await self._read_node(node) for node in await self._transport.primaries()]

    async def _read_node(self, node: Address | None) -> ServerSnapshot:
        if node not in self._snapshots:
            snapshot = ServerSnapshot(str(node or "server"), audit=self._audit)
            try:
                self._snapshots[node] = replace(snapshot, info=await self._read_info(node))
            except (Refused, Unavailable) as error:
                self._snapshots[node] = replace(snapshot, error=error)
        return self._snapshots[node]

    async def _read_info(self, node: Address | None) -> dict[str, str]:
        """Read INFO. Add `_SETTINGS` for an audit, or if INFO lacks the eviction policy."""
        transport = self._transport.fail_fast()
        info = {}
        for line in decode_text(await transport.run(Call(("INFO",), node=node))).splitlines():
            name, _, value = line.partition(":")
            if value:
                info[name] = value
        if not self._audit and "maxmemory_policy" in info:
            return info
        for name in _SETTINGS:
            try:
                reply = await transport.run(Call(("CONFIG", "GET", name), node=node))
            except Refused:  # CONFIG is denied or renamed, as on most hosted servers
                break
            if reply:
                info.setdefault(name.replace("-", "_"), decode_text(reply[1]))
        return info


async def _test_write(store: Store) -> str | None:
    """Send the queue's server a write that changes nothing. Return the error reply, if any."""

    async def send(*command: *Command) -> object:
        return await store.transport.run(Call(command, store.keys.slot, returns_errors=True))

    reply = await send("EVAL", _WRITE_TEST_SCRIPT, 1, store.keys.part("meta"))
    if isinstance(reply, ResponseError) and "compiling" in str(reply):
        # Before Redis 7, "#!lua" is a syntax error. LPUSHX does nothing to a key that does not
        # exist, and nothing ever creates this key.
        reply = await send("LPUSHX", store.keys.part("probe"), "")
    return failures.error_text(reply) if isinstance(reply, ResponseError) else None
