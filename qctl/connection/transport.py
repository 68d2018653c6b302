"""Runs commands, with retries and redirects.

A command that did not run is tried again. A write that may have run is never sent again.
"""

import copy
import math
import random
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeVar

from redis.crc import key_slot

from qctl import redaction
from qctl.connection import failures, tls
from qctl.connection.durability import Durability
from qctl.connection.failures import NotReady
from qctl.connection.links import BlockingLink, Command, Link, LinkPool, call_password_function
from qctl.connection.pipeline import run_pipeline
from qctl.connection.routing import Router, SentinelRouter, announced_address
from qctl.connection.settings import Settings
from qctl.connection.urls import Address, Endpoint
from qctl.errors import OutcomeUnknown, Refused, Unavailable

T = TypeVar("T")
SingleKeyCommand = tuple[str, *Command]  # a command on a single Redis key

_match_redirect = re.compile(r"(MOVED|ASK) ([0-9]+) (.*):([0-9]+)").fullmatch
_REDIRECTS_WITHOUT_PAUSE = 4
_ANY_SLOT = -1
_ASSUME_DOWN_SECONDS = 10.0  # for this long, `fail_fast` skips a node that could not be reached
_BASE_PAUSE_SECONDS = 0.005
_MAX_PAUSE_SECONDS = 0.25
_MAX_SECONDS_PER_NODE = 2.0  # so that one unresponsive node does not use up the whole timeout
_MIN_REPLY_SECONDS = 1.0
_MAX_TIMEOUT_SECONDS = 1e6  # sockets do not accept arbitrarily long timeouts


class Call(NamedTuple):
    """One command, and how the transport must treat it."""

    command: Command
    slot: int = 0  # the cluster's hash slot of the command's keys
    writes: bool = False  # if true, the command is never resent once it may have run
    script_source: bytes | None = (
        None  # the script of an EVALSHA, in case the server does not have it
    )
    # The queue's `meta` key, if the call must wait for the transport's `durability`.
    durability_key: bytes | None = None
    block_seconds: float = 0.0  # seconds for which the command may block in Redis, as BLMOVE does
    node: Address | None = None  # send the command to this server, whatever its slot
    returns_errors: bool = False  # return an error reply and do not raise it, except a redirect


class Transport:
    """Blocks its thread, and is safe to share between threads.

    `AsyncioTransport` overrides the first four members, which are the only ones that differ.

    Several methods return a view: a copy with other settings that shares the connections.
    """

    link_class: Callable[[Address], Link] = BlockingLink

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call a function that may block, such as a file read. Under asyncio, it gets a thread."""
        return work(*arguments)

    def as_blocking(self) -> "Transport":
        """Return a blocking transport to the same server."""
        return self

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.timeout = min(settings.timeout, _MAX_TIMEOUT_SECONDS)  # seconds to wait for a reply
        self._retry_for = self.timeout  # seconds to go on retrying a command that did not run
        self.durability: Durability | None = None
        if settings.replicas or settings.fsync:
            self.durability = Durability(settings.replicas, settings.fsync)
        endpoint = settings.endpoint
        self._router = (
            SentinelRouter(endpoint, self._connect) if endpoint.master else Router(endpoint)
        )
        self._pool = LinkPool()

    def with_timeouts(self, retry_for: float, timeout: float) -> Self:
        """Return a view that retries for `retry_for` seconds, and waits `timeout` for a reply.

        Neither can exceed this transport's own timeout.
        """
        view = copy.copy(self)
        view.timeout = min(self.timeout, timeout)
        view._retry_for = min(view.timeout, retry_for)
        return view

    def in_namespace(self, namespace: str) -> Self:
        """Return a view with another namespace."""
        view = copy.copy(self)
        view.settings = replace(self.settings, namespace=namespace)
        return view

    def with_durability(self, required: Durability) -> Self:
        """Return a view that waits for `required` as well as for this transport's durability."""
        own = self.durability or Durability(replicas=0, fsync=False)
        replicas = max(own.replicas, required.replicas)
        fsync = own.fsync or required.fsync
        view = copy.copy(self)
        view.durability = Durability(replicas, fsync) if replicas or fsync else None
        return view

    def fail_fast(self) -> Self:
        """On a cluster, return a view that never retries, and skips nodes that were just down."""
        return self.with_timeouts(0, _MAX_SECONDS_PER_NODE) if self._router.is_cluster else self

    def close(self) -> None:
        self._pool.close()
        self._router.close()

    async def send_ahead(self, call: Call) -> Link | None:
        """Send a call on an idle link, without reading the reply. Pass the result to `run`.

        Returns None if the call was not sent, for example because no link was idle.
        """
        try:
            address = await self._router.locate(call.slot, self._connect_timeout())
            link = self._pool.acquire(address)
            if link:
                await self._send(link, call, call.command, asking=False)
        except NotReady:
            return None
        return link

    async def run(self, call: Call, sent_on: Link | None = None, started_at: float = 0) -> Any:
        """Run a call, and return its reply.

        `sent_on` is the result of `send_ahead`. The timeout counts from `started_at`, or else from
        now. Raises `Unavailable` if the command did not run, `Refused` after an error reply, and
        `OutcomeUnknown` if a write may have run.
        """
        started_at = started_at or time.monotonic()
        command = call.command
        link = sent_on
        address = sent_on.address if sent_on else None
        ask_target: Address | None = None  # set by an ASK redirect
        tries = 0
        problem = "Redis is unreachable or not ready: the slot keeps moving"
        while True:
            asking = ask_target is not None
            try:
                if link is None:
                    address = call.node or ask_target or self._router.cached_address(call.slot)
                    if address is None:
                        timeout = self._connect_timeout(started_at)
                        address = await self._router.locate(call.slot, timeout)
                    if not self._retry_for:
                        self._raise_if_recently_down(address)
                    link = self._pool.acquire(address) or await self._open(address, started_at)
                    await self._send(link, call, command, asking)
                return await self._receive(link, call, asking, started_at)
            except _NoScript:
                # Replace "EVALSHA SHA" with "EVAL SOURCE".
                command = ("EVAL", call.script_source or b"", *command[2:])
            except _Redirect as redirect:
                ask_target = redirect.ask_target
            except NotReady as error:
                ask_target = None
                tries = max(tries, _REDIRECTS_WITHOUT_PAUSE)  # only redirects skip the pause
                server = f"Redis at {address}" if address else "Redis"
                problem = f"{server} is unreachable or not ready: {error}"
                if address:
                    self._router.report_failure(address)
            link = None
            tries += 1
            if tries > _REDIRECTS_WITHOUT_PAUSE:
                await self._pause_or_give_up(tries - _REDIRECTS_WITHOUT_PAUSE, started_at, problem)

    def _raise_if_recently_down(self, address: Address) -> None:
        failed_at = self._router.connect_failed_at.get(address, -math.inf)
        if time.monotonic() - failed_at < _ASSUME_DOWN_SECONDS:
            raise Unavailable(f"Redis at {address} is unreachable or not ready")

    async def _pause_or_give_up(self, failed_tries: int, started_at: float, problem: str) -> None:
        seconds_left = started_at + self._retry_for - time.monotonic()
        if seconds_left <= 0:
            raise Unavailable(
                problem,
                "This step did not run. Check the URL and the server, then repeat it.",
            )
        limit = min(_MAX_PAUSE_SECONDS, _BASE_PAUSE_SECONDS * 2 ** min(failed_tries, 10))
        await self.sleep(min(seconds_left, random.uniform(limit / 2, limit)))

    def _reply_timeout(self, started_at: float) -> float:
        """Even a late try gets some time, since cutting it off would make its outcome unknown."""
        seconds_left = started_at + self.timeout - time.monotonic()
        if seconds_left > _MIN_REPLY_SECONDS:
            return seconds_left
        return min(self.timeout, _MIN_REPLY_SECONDS)

    def _connect_timeout(self, started_at: float = 0) -> float:
        """The time limit for reaching one node. If there are other nodes, it leaves them time."""
        timeout = self._reply_timeout(started_at or time.monotonic())
        if len(self._router.nodes) == 1:
            return timeout
        return min(timeout, _MAX_SECONDS_PER_NODE, self.timeout / 2)

    async def _connect(self, endpoint: Endpoint, address: Address, timeout: float) -> Link:
        """Open a link to a server or to a sentinel."""
        password = endpoint.password
        if callable(password):
            password = await self.offload(call_password_function, password)
        redaction.register_password(password)
        link = self.link_class(address)
        server_names = tls.acceptable_names(endpoint, address, self._router.hostnames.get(address))
        await link.open(endpoint, password, timeout, server_names)
        return link

    async def _open(self, address: Address, started_at: float) -> Link:
        """Open a link to a server, and check that the server is the right kind."""
        timeout = self._connect_timeout(started_at)
        try:
            link = await self._connect(self.settings.endpoint, address, timeout)
        except NotReady:
            self._router.connect_failed_at[address] = time.monotonic()
            raise
        self._router.connect_failed_at.pop(address, None)
        try:
            await self._router.check_new_link(link, timeout)
            if not link.is_usable():
                raise NotReady("it closed the connection")
        except BaseException:
            link.close()
            raise
        return link

    async def _send(self, link: Link, call: Call, command: Command, asking: bool) -> None:
        try:
            if call.durability_key and self.durability:
                await self.durability.check_supported(link, self.timeout)
            if asking:
                await link.request(("ASKING",), self.timeout)
            await link.send([command], self.timeout)
        except BaseException as error:
            link.close()
            if isinstance(error, failures.REDIS_ERRORS):  # Redis never runs a partly sent command
                raise failures.classify_connect_error(error, link.address) from None
            raise

    async def _receive(self, link: Link, call: Call, asking: bool, started_at: float) -> Any:
        """Read the reply, wait for durability if that is needed, and release or close the link."""
        try:
            reply = await link.read(self._reply_timeout(started_at) + call.block_seconds)
        except failures.REDIS_ERRORS as error:
            if not failures.is_error_reply(error):
                raise self._on_connection_lost(link, call, error) from None
            if not call.returns_errors or _match_redirect(str(error)):
                raise await self._on_error_reply(link, error) from None
            reply = error
        try:
            if call.durability_key and self.durability:
                timeout = self._reply_timeout(started_at)
                await self.durability.confirm(link, call.durability_key, asking, timeout)
        except OutcomeUnknown:
            self._router.report_failure(link.address)
            link.close()
            raise
        self._pool.release(link)
        return reply

    def _on_connection_lost(self, link: Link, call: Call, error: Exception) -> Exception:
        """Close the link of a call that got no reply, and return the exception to raise."""
        link.close()
        self._pool.close(only_to=link.address)  # the server's other links are probably dead too
        if not call.writes:
            return NotReady(failures.error_text(error))
        self._router.report_failure(link.address)
        return OutcomeUnknown(
            f"outcome unknown: the command was sent to {link.address}, and no reply came "
            f"({failures.error_text(error)})"
        )

    async def _on_error_reply(self, link: Link, error: Exception) -> Exception:
        """Release or close the link of a failed call, and return the exception to raise."""
        failure: Exception
        if redirect := _match_redirect(str(error)):
            kind, slot, host, port = redirect.groups()
            target = announced_address(link.address, host, int(port))
            failure = _Redirect(ask_target=target if kind == "ASK" else None)
            if kind == "MOVED":
                await self._router.slot_moved(link, int(slot), target, self._connect_timeout())
        elif str(error).startswith("NOSCRIPT"):
            failure = _NoScript()
        else:
            failure = failures.classify_error_reply(error)
        if isinstance(failure, NotReady):
            link.close()  # after a failover, the same host name may lead to another server
        else:
            self._pool.release(link)
        return failure

    @property
    def is_known_cluster(self) -> bool:
        """Like `detect_cluster`, but never connects. So it is False before the first call."""
        return self._router.is_cluster

    async def detect_cluster(self) -> bool:
        """Return whether the server is part of a cluster."""
        if not self._router.is_cluster:
            await self.run(Call(("TIME",), returns_errors=True))  # opening any link finds that out
        return self._router.is_cluster

    async def slot_owners(self) -> Mapping[int, Address]:
        """Return the primary of each slot. Empty unless this is a cluster."""
        if not await self.detect_cluster():
            return {}
        slot_ranges = await self.run(Call(("CLUSTER", "SLOTS"), slot=_ANY_SLOT))
        return self._router.read_slot_ranges(slot_ranges, self._router.nodes[0])

    async def primaries(self) -> Sequence[Address | None]:
        """Return a value for `Call.node` for each primary. Without a cluster, that is [None]."""
        if not await self.detect_cluster():
            return [None]
        slot_owners = await self.slot_owners()
        return sorted(set(slot_owners.values()))

    async def run_pipelined(
        self,
        commands: Sequence[SingleKeyCommand],
        writes: bool = False,
        returns_refusals: bool = False,
    ) -> list[Any]:
        """Run single-key commands, in one pipeline for each server, and return their replies.

        A WRONGTYPE error is returned as a `Refused` in place of its reply. With
        `returns_refusals`, so is every other refusal.
        """
        indexes_by_server: dict[Address, list[int]] = {}
        slots = [command_slot(command) if self._router.is_cluster else 0 for command in commands]
        try:
            for index, slot in enumerate(slots):
                address = await self._router.locate(slot, timeout=1.0)
                indexes_by_server.setdefault(address, []).append(index)
        except NotReady:
            indexes_by_server = {}
        replies: dict[int, Any] = {}
        for address, indexes in indexes_by_server.items():
            if link := self._pool.acquire(address):
                chunk: dict[int, Command] = {index: commands[index] for index in indexes}
                replies |= await run_pipeline(link, self._pool, chunk, writes, self.timeout)
        # The other commands were redirected or refused, or had no idle link. `run` handles those.
        for index, command in enumerate(commands):
            if index not in replies:
                try:
                    replies[index] = await self.run(
                        Call(command, command_slot(command), writes=writes)
                    )
                except Refused as error:
                    if not (returns_refusals or "WRONGTYPE" in error.cause):
                        raise
                    replies[index] = error
        return [replies[index] for index in range(len(commands))]


def command_key(command: SingleKeyCommand) -> bytes:
    """Return the Redis key that a command works on."""
    has_subcommand = command[0] in ("XINFO", "XGROUP", "MEMORY")
    key = command[2 if has_subcommand else 1]
    return key if isinstance(key, bytes) else str(key).encode()


def command_slot(command: SingleKeyCommand) -> int:
    return key_slot(command_key(command))


class _NoScript(Exception):
    """The server does not have the script."""


class _Redirect(Exception):
    """Try again at once: at `ask_target` after ASK, or at the slot's new owner after MOVED."""

    def __init__(self, ask_target: Address | None) -> None:
        self.ask_target = ask_target
