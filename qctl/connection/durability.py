"""Waits until replicas or the disk hold a write, on the connection that made it."""

from typing import NamedTuple

import redis

from qctl.connection import failures, scripts
from qctl.connection.links import Command, Link
from qctl.errors import NotDurable, Refused


class Durability(NamedTuple):
    replicas: int
    fsync: bool

    async def check(self, link: Link, wait: float) -> None:
        """Refuse before writing, where a confirmation could never come."""
        if link.can_confirm:
            return
        try:
            await link.ask(("WAITAOF", 1, 0, 1) if self.fsync else ("WAIT", 0, 1), wait)
        except redis.ResponseError as error:
            if "replica instances" in str(error):
                raise failures.NotReady("READONLY this server is a replica") from None
            if not failures.is_lack_of_command(error):
                raise
            what, needs = "replicas", "--replicas needs the command WAIT"
            if self.fsync:
                what, needs = "an fsync", "--fsync needs Redis 7.2 or later, with appendonly yes"
            raise Refused(
                f"this server cannot confirm {what}: {failures.text_of(error)}",
                f"Nothing was written. {needs}.",
            ) from None
        link.can_confirm = True

    async def confirm(self, link: Link, meta: bytes, asking: bool, wait: float) -> None:
        """Raise NotDurable unless everything that the server has written so far is confirmed."""
        limit = max(1, int(wait * 1000))
        commands: list[Command] = [("ASKING",)] if asking else []
        commands.append(("EVAL", scripts.load("barrier").source, 1, meta))
        commands.append(
            ("WAITAOF", 1, self.replicas, limit) if self.fsync else ("WAIT", self.replicas, limit)
        )
        try:
            await link.send(commands, wait)
            reply = [await link.read(wait + 1) for _ in commands][-1]
        except failures.BROKEN as error:
            link.close()
            raise NotDurable(
                f"Redis made the change, but did not confirm it: {failures.text_of(error)}"
            ) from None
        on_disk, replicas = reply if self.fsync else (1, reply)
        if not on_disk:
            raise NotDurable("Redis made the change, but it did not reach the disk in time")
        if replicas < self.replicas:
            raise NotDurable(
                f"Redis made the change, but only {replicas} of {self.replicas} replicas "
                "confirmed it in time"
            )
