"""Takes the snapshots of servers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from redis import ResponseError

from qctl.connection import failures
from qctl.connection.links import Command
from qctl.connection.store import Store, text
from qctl.connection.transport import Call, Transport
from qctl.connection.urls import Address
from qctl.errors import Refused, Unavailable
from qctl.health.snapshot import ServerSnapshot

_SETTINGS = ("appendfsync", "no-appendfsync-on-rewrite", "save", "maxmemory", "maxmemory-policy")
# Redis 7 judges a script with this first line as one that writes, before it runs any of it.
_DECLARED_AS_WRITING = "#!lua\nreturn 1"


class Servers:
    """The servers of one look. Each is read once, however many queues it has."""

    def __init__(self, transport: Transport, is_audit: bool = False) -> None:
        self._transport = transport
        self._is_audit = is_audit
        self._owners: Mapping[int, Address] | None = None
        self._read: dict[Address | None, ServerSnapshot] = {}
        self._asked_to_write: set[Address | None] = set()

    async def of_queue(self, store: Store) -> ServerSnapshot:
        """The server that holds this queue. That server is also asked if it takes writes."""
        if self._owners is None:
            try:
                self._owners = await self._transport.owners()
            except Refused as error:
                return ServerSnapshot("server", error=error)
        node = self._owners.get(store.keys.slot)
        await self._of_node(node)
        if node not in self._asked_to_write:
            self._asked_to_write.add(node)
            self._read[node] = replace(self._read[node], write_error=await _write_error(store))
        return self._read[node]

    async def all(self) -> Sequence[ServerSnapshot]:
        return [await self._of_node(node) for node in await self._transport.primaries()]

    async def _of_node(self, node: Address | None) -> ServerSnapshot:
        if node not in self._read:
            snapshot = ServerSnapshot(str(node or "server"), is_audited=self._is_audit)
            try:
                self._read[node] = replace(snapshot, facts=await self._facts(node))
            except (Refused, Unavailable) as error:
                self._read[node] = replace(snapshot, error=error)
        return self._read[node]

    async def _facts(self, node: Address | None) -> dict[str, str]:
        transport = self._transport.impatient()
        lines = text(await transport.run(Call(("INFO",), node=node))).splitlines()
        facts = {name: value for name, _, value in (line.partition(":") for line in lines) if value}
        for name in _SETTINGS if self._is_audit or "maxmemory_policy" not in facts else ():
            try:
                reply = await transport.run(Call(("CONFIG", "GET", name), node=node))
            except Refused:  # denied or renamed, as on most hosted servers
                break
            if reply:
                facts.setdefault(name.replace("-", "_"), text(reply[1]))
        return facts


async def _write_error(store: Store) -> str | None:
    """What the queue's server answers to a write that changes nothing, if that is an error."""

    async def ask(*command: *Command) -> object:
        return await store.transport.run(Call(command, store.keys.slot, returns_errors=True))

    reply = await ask("EVAL", _DECLARED_AS_WRITING, 1, store.keys.part("meta"))
    if isinstance(reply, ResponseError) and "compiling" in str(reply):  # before Redis 7
        reply = await ask("LPUSHX", store.keys.part("probe"), "")  # that key never exists
    return failures.text_of(reply) if isinstance(reply, ResponseError) else None
