"""One queue's keys, joined to the transport that runs scripts on them."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from qctl.connection import scripts
from qctl.connection.links import Argument, Link
from qctl.connection.transport import Call, Transport
from qctl.errors import OutcomeUnknown
from qctl.format.keys import Keys
from qctl.models import Progress

# "durable" is a write that also waits for the replicas or the fsync that the caller asked for.
Effect = Literal["reads", "writes", "durable"]

SAFE_TO_REPEAT = "Repeating the same command is safe."
_FOR_EVERY_MESSAGE = frozenset({"publish", "claim", "dispatch", "ack"})  # each key costs them time


class Store:
    def __init__(self, transport: Transport, name: str) -> None:
        self.transport = transport
        self.namespace = transport.settings.namespace
        self.name = name
        self.keys = Keys(self.namespace, name)
        self.on_read: Callable[[int], object] = int  # hears how many messages each page has read

    def watched(self, on_progress: Progress | None) -> "Store":
        """A view that tells how many messages its walks have read so far."""
        view, count = Store(self.transport, self.name), 0

        def on_read(more: int) -> None:
            nonlocal count
            count += more
            if on_progress:
                on_progress(count, None)

        view.on_read = on_read
        return view

    def with_timeouts(self, patience: float, timeout: float) -> "Store":
        return Store(self.transport.with_timeouts(patience, timeout), self.name)

    def call(
        self,
        script: str,
        arguments: Sequence[Argument],
        effect: Effect,
        more_keys: Sequence[bytes] = (),
        with_outbox: bool = False,
    ) -> Call:
        source, sha = scripts.load(script)
        is_usual = script in _FOR_EVERY_MESSAGE and not with_outbox
        keys = self.keys.usual if is_usual else self.keys.all
        return Call(
            (b"EVALSHA", sha, len(keys) + len(more_keys), *keys, *more_keys, *arguments),
            self.keys.slot,
            effect != "reads",
            source,
            keys[1] if effect == "durable" else None,
        )

    async def run(self, call: Call, repeat: str = SAFE_TO_REPEAT, sent: Link | None = None) -> Any:
        """`repeat` tells the user how to go on if the outcome is unknown."""
        try:
            return await self.transport.run(call, sent)
        except OutcomeUnknown as error:
            error.hint = repeat
            raise

    async def read(self, script: str, *arguments: Argument) -> Any:
        return await self.run(self.call(script, arguments, "reads"))

    async def write(self, script: str, *arguments: Argument, repeat: str = SAFE_TO_REPEAT) -> Any:
        return await self.run(self.call(script, arguments, "writes"), repeat)

    async def write_durably(self, script: str, *arguments: Argument) -> Any:
        return await self.run(self.call(script, arguments, "durable"))

    async def ask(self, *command: Argument, blocks: float = 0) -> Any:
        """A plain command on this queue's server, which is safe to send again."""
        return await self.transport.run(Call(command, self.keys.slot, blocks=blocks))

    async def now(self) -> int:
        """The server's time in milliseconds."""
        seconds, microseconds = await self.ask("TIME")
        return int(seconds) * 1000 + int(microseconds) // 1000


def text(data: bytes) -> str:
    """Stored text. Other clients may have written any bytes."""
    return data.decode(errors="replace")
