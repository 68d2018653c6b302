"""Waits until a write has reached the replicas or the disk.

WAIT and WAITAOF cover only the writes of their own connection, so they use the link that wrote.
"""

from typing import NamedTuple

import redis

from qctl.connection import failures, scripts
from qctl.connection.links import Command, Link
from qctl.errors import NotDurable, Refused


class Durability(NamedTuple):
    """How many replicas must confirm a write, and whether the write must be on disk."""

    replicas: int
    fsync: bool

    async def check_supported(self, link: Link, timeout: float) -> None:
        """Raise, before anything is written, if this server could never confirm a write."""
        if link.supports_durability:
            return
        try:
            probe = _wait_command(self.fsync, replicas=0, timeout_ms=1)
            await link.request(probe, timeout)
        except redis.ResponseError as error:
            if "replica instances" in str(error):
                raise failures.NotReady("READONLY this server is a replica") from None
            if not failures.may_be_unavailable_command(error):
                raise
            if self.fsync:
                what = "an fsync"
                requirement = "--fsync needs Redis 7.2 or later, with appendonly yes"
            else:
                what = "replicas"
                requirement = "--replicas needs the command WAIT"
            raise Refused(
                f"this server cannot confirm {what}: {failures.error_text(error)}",
                f"Nothing was written. {requirement}.",
            ) from None
        link.supports_durability = True

    async def confirm(self, link: Link, meta_key: bytes, asking: bool, timeout: float) -> None:
        """Raise `NotDurable` unless everything that the server has written so far is confirmed.

        lua/barrier.lua first writes to `meta_key`, so that the wait also covers earlier writes of
        other connections. `asking` is true if the write followed an ASK redirect.
        """
        commands: list[Command] = [("ASKING",)] if asking else []
        commands.append(("EVAL", scripts.load("barrier").source, 1, meta_key))
        commands.append(_wait_command(self.fsync, self.replicas, max(1, int(timeout * 1000))))
        try:
            await link.send(commands, timeout)
            # The extra second lets the server's own timeout expire first.
            replies = [await link.read(timeout + 1) for _ in commands]
        except failures.REDIS_ERRORS as error:
            link.close()
            raise NotDurable(
                f"Redis made the change, but did not confirm it: {failures.error_text(error)}"
            ) from None
        if self.fsync:
            is_on_disk, confirmed_replicas = replies[-1]
            if not is_on_disk:
                raise NotDurable("Redis made the change, but it did not reach the disk in time")
        else:
            confirmed_replicas = replies[-1]
        if confirmed_replicas < self.replicas:
            raise NotDurable(
                f"Redis made the change, but only {confirmed_replicas} of {self.replicas} replicas "
                "confirmed it in time"
            )


def _wait_command(fsync: bool, replicas: int, timeout_ms: int) -> Command:
    if fsync:
        return ("WAITAOF", 1, replicas, timeout_ms)  # the 1 is the server's own disk
    return ("WAIT", replicas, timeout_ms)
