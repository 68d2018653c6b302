"""Whether a server takes writes, found out without changing anything."""

from typing import Literal, NamedTuple

from redis import ResponseError

from qctl.connection import failures
from qctl.connection.links import Command
from qctl.connection.store import Store, text
from qctl.connection.transport import Call

Level = Literal["critical", "unknown"]

# Redis 7 judges a script with this first line as one that writes, before it runs any of it.
_DECLARED = "#!lua\nreturn 1"
_CAUSES = {
    "MISCONF": "it cannot write to its disk (MISCONF)",
    "NOREPLICAS": "it has fewer good replicas than min-replicas-to-write",
    "OOM": "it is out of memory (maxmemory)",
}


class Trouble(NamedTuple):
    status: Level
    text: str


async def trouble(store: Store) -> Trouble | None:
    """Of the server that holds this queue."""

    async def ask(*command: *Command) -> object:
        return await store.transport.run(Call(command, store.keys.slot, returns_errors=True))

    reply = await ask("EVAL", _DECLARED, 1, store.keys.part("meta"))
    if isinstance(reply, ResponseError) and "compiling" in str(reply):
        reply = await ask("LPUSHX", store.keys.part("probe"), "")  # that key never exists
    if not isinstance(reply, ResponseError):
        return None
    code = str(reply).partition(" ")[0]
    if code in _CAUSES:
        return Trouble("critical", f"Redis refuses writes: {_CAUSES[code]}")
    if code != "READONLY":
        return Trouble("unknown", f"cannot tell if Redis takes writes: {failures.text_of(reply)}")
    info = await ask("INFO", "replication")
    if isinstance(info, bytes) and "master_link_status:down" in text(info):
        return Trouble("unknown", "this replica has lost its primary, so its figures are stale")
    return None
