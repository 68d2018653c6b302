"""`Store` runs Lua scripts and plain commands on the Redis keys of one queue."""

from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, Literal

from qctl.connection import scripts
from qctl.connection.links import Argument, Link
from qctl.connection.transport import Call, Transport
from qctl.errors import OutcomeUnknown, Refused
from qctl.format.keys import QueueKeys
from qctl.models import ProgressCallback

# What a script does to the queue. "durable" is a write that also waits for the replicas or the
# fsync that the caller asked for.
Effect = Literal["reads", "writes", "durable"]

SAFE_TO_REPEAT = "Repeating the same command is safe."

# These scripts run for every message. Each key in KEYS costs time, so they get only the keys that
# they need.
_HOT_PATH_SCRIPTS = frozenset({"publish", "claim", "dispatch", "ack"})
# On a queue that uses batches, those scripts need all keys after all. They then refuse with this
# cause before they write anything (see lua/lib/settings/features.lua).
_NEEDS_ALL_KEYS = "the script needs all Redis keys"
_FIRST_KEY_INDEX = 3  # in the command: after EVALSHA, the script's hash and the number of keys
_META_KEY_INDEX = 1  # the position of `meta` among a script's keys


class Store:
    """One queue's Redis keys, together with the transport that reaches them.

    Code that reads the queue page by page calls `on_read` with the number of messages in each page.
    `needs_all_keys` becomes true once the queue is known to use batches.
    """

    def __init__(self, transport: Transport, name: str) -> None:
        self.transport = transport
        self.namespace = transport.settings.namespace
        self.name = name
        self.keys = QueueKeys(self.namespace, name)
        self.needs_all_keys = False
        self.on_read: Callable[[int], object] = lambda count: None

    def with_progress(self, on_progress: ProgressCallback | None) -> "Store":
        """A copy of this store that calls `on_progress` with the number of messages read so far."""
        total = 0

        def on_read(count: int) -> None:
            nonlocal total
            total += count
            if on_progress:
                on_progress(total, None)

        copy = Store(self.transport, self.name)
        copy.on_read = on_read
        return copy

    def with_timeouts(self, patience: float, timeout: float) -> "Store":
        """The same queue with other time limits. See `Transport.with_timeouts`."""
        return Store(self.transport.with_timeouts(patience, timeout), self.name)

    def build_call(
        self,
        script: str,
        arguments: Sequence[Argument],
        effect: Effect,
        extra_keys: Sequence[bytes] = (),
        with_outbox: bool = False,
    ) -> Call:
        """Build the EVALSHA command for a script, without sending it.

        `extra_keys` follow the queue's own keys in KEYS. A hot-path script gets the keys of the
        outbox only if `with_outbox` is true.
        """
        source, sha = scripts.load(script)
        is_hot_path = script in _HOT_PATH_SCRIPTS and not (with_outbox or self.needs_all_keys)
        keys = self.keys.hot_path if is_hot_path else self.keys.all
        command = (b"EVALSHA", sha, len(keys) + len(extra_keys), *keys, *extra_keys, *arguments)
        writes = effect != "reads"
        meta_key = keys[_META_KEY_INDEX] if effect == "durable" else None
        return Call(command, self.keys.slot, writes, source, meta_key)

    async def run(
        self, call: Call, repeat_hint: str = SAFE_TO_REPEAT, sent_on: Link | None = None
    ) -> Any:
        """Send a call and return its reply.

        `repeat_hint` becomes the hint of an `OutcomeUnknown`, and says how to go on safely. If the
        call was sent earlier, `sent_on` is the connection on which its reply will arrive.
        """
        try:
            return await self.transport.run(call, sent_on)
        except OutcomeUnknown as error:
            error.hint = repeat_hint
            raise
        except Refused as error:
            if error.cause != _NEEDS_ALL_KEYS:
                raise
        self.needs_all_keys = True
        keys = self.keys.all
        evalsha, sha, *_ = call.command
        arguments = call.command[_FIRST_KEY_INDEX + len(self.keys.hot_path) :]
        command = (evalsha, sha, len(keys), *keys, *arguments)
        return await self.run(call._replace(command=command), repeat_hint)

    async def read(self, script: str, *arguments: Argument) -> Any:
        """Run a script that is safe to send again if its reply is lost."""
        return await self.run(self.build_call(script, arguments, "reads"))

    async def write(
        self, script: str, *arguments: Argument, repeat_hint: str = SAFE_TO_REPEAT
    ) -> Any:
        """Run a script that changes the queue. A lost reply raises `OutcomeUnknown`."""
        return await self.run(self.build_call(script, arguments, "writes"), repeat_hint)

    async def write_durably(self, script: str, *arguments: Argument) -> Any:
        """Like `write`, but also wait for the replicas or the fsync that the caller asked for."""
        return await self.run(self.build_call(script, arguments, "durable"))

    async def run_command(self, *command: Argument, block_seconds: float = 0) -> Any:
        """Run a plain Redis command on this queue's server. It must be safe to send again.

        For a blocking command, `block_seconds` is how long the server may delay the reply.
        """
        return await self.transport.run(Call(command, self.keys.slot, block_seconds=block_seconds))

    async def scan(
        self, command: Literal["HSCAN", "ZSCAN"], part: str, *, count: int, match: str | None = None
    ) -> AsyncIterator[list[tuple[bytes, bytes]]]:
        """Yield the pages of a full scan of one of the queue's keys, such as the part "ids".

        A page is a list of (field, value) or (member, score) pairs. A page may be empty, and a
        pair may appear more than once.
        """
        key = self.keys.part(part)
        pattern = () if match is None else ("MATCH", match)
        cursor = b"0"
        while True:
            cursor, flat = await self.run_command(command, key, cursor, *pattern, "COUNT", count)
            yield pairs_of(flat)
            if cursor == b"0":
                return

    async def now_ms(self) -> int:
        """The server's time in milliseconds."""
        seconds, microseconds = await self.run_command("TIME")
        return int(seconds) * 1000 + int(microseconds) // 1000


def pairs_of(flat: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Turn a flat Redis reply `[a, 1, b, 2]` into `[(a, 1), (b, 2)]`."""
    return list(zip(flat[::2], flat[1::2], strict=True))


def decode_text(data: bytes) -> str:
    """Decode stored text. This never fails, because other clients may have written any bytes."""
    return data.decode(errors="replace")
