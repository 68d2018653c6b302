"""Runs commands. What did not run is tried again; a write that may have run never is."""

import copy
import inspect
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
from qctl.connection.links import BlockingLink, Command, Link, Pool
from qctl.connection.routing import Router, SentinelRouter
from qctl.connection.settings import Settings
from qctl.connection.urls import Address, Endpoint
from qctl.errors import InvalidInput, OutcomeUnknown, Refused, Unavailable

T = TypeVar("T")
Keyed = tuple[str, *Command]  # a command on one key

_redirect_in = re.compile(r"(MOVED|ASK) ([0-9]+) (.*):([0-9]+)").fullmatch
_REDIRECTS_WITHOUT_PAUSE = 4
_NO_SLOT = -1  # any node will do
_STILL_DOWN = 10.0  # seconds for which a caller with no patience does not try a node again
_LONGEST_PAUSE = 0.25
_SHARE_OF_ONE_NODE = 2.0  # seconds, so that one silent node does not use up the timeout


class Call(NamedTuple):
    """One command, and what the transport has to know about it."""

    command: Command
    slot: int = 0
    writes: bool = False
    source: bytes | None = None  # of an EVALSHA, for a server that does not have the script
    confirm: bytes | None = None  # a meta key: wait for the durability that was asked for
    blocks: float = 0.0  # seconds that the server may hold the reply on purpose
    node: Address | None = None  # ask this server, whatever the slot
    returns_errors: bool = False  # the server's, in place of a reply. Redirects are followed


class Transport:
    """Blocks its thread, and is safe to share between threads.

    Its first four members are where it blocks. The transport for asyncio replaces them.
    """

    new_link: Callable[[Address], Link] = BlockingLink

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call a function that may block, such as the read of a file."""
        return work(*arguments)

    def blocking(self) -> "Transport":
        """A transport to the same server, for threads."""
        return self

    def __init__(self, settings: Settings) -> None:
        endpoint, replicas, fsync = settings.endpoint, settings.replicas, settings.fsync
        self.settings = settings
        self.timeout = self._patience = min(settings.timeout, 1e6)  # sockets take no more
        self.durability = Durability(replicas, fsync) if replicas or fsync else None
        self._router = (
            SentinelRouter(endpoint, self._connect) if endpoint.master else Router(endpoint)
        )
        self._pool = Pool()

    def with_timeouts(self, patience: float, timeout: float) -> Self:
        """A view on the same connections that stops trying after `patience` seconds."""
        view = copy.copy(self)
        view.timeout = min(self.timeout, timeout)
        view._patience = min(view.timeout, patience)
        return view

    def in_namespace(self, namespace: str) -> Self:
        """A view on the same connections."""
        view = copy.copy(self)
        view.settings = replace(self.settings, namespace=namespace)
        return view

    def at_least(self, asked: Durability) -> Self:
        """A view that waits for this durability too."""
        view, own = copy.copy(self), self.durability or Durability(0, False)
        both = Durability(max(own.replicas, asked.replicas), own.fsync or asked.fsync)
        view.durability = both if any(both) else None
        return view

    def impatient(self) -> Self:
        """On a cluster, a view for which a node that is down costs no time."""
        return self.with_timeouts(0, _SHARE_OF_ONE_NODE) if self._router.clustered else self

    def close(self) -> None:
        self._pool.close()
        self._router.close()

    async def send(self, call: Call) -> Link | None:
        """Send without waiting, if that is quick. The caller must pass the result to `run`."""
        try:
            link = self._pool.take(await self._router.locate(call.slot, self._wait_for_node()))
            if link:
                await self._send(link, call, call.command, asking=False)
        except NotReady:
            return None
        return link

    async def run(self, call: Call, sent: Link | None = None, started: float = 0) -> Any:
        """`started` is when the caller began to wait, if that was earlier."""
        started = started or time.monotonic()
        command, asked, link, tries = call.command, None, sent, 0
        address = sent.address if sent else None
        problem = "Redis is unreachable or not ready: the slot keeps moving"
        while True:
            try:
                if link is None:
                    address = call.node or asked or self._router.known(call.slot)
                    if address is None:
                        address = await self._router.locate(call.slot, self._wait_for_node(started))
                    if not self._patience:
                        self._refuse_if_down(address)
                    link = self._pool.take(address) or await self._open(address, started)
                    await self._send(link, call, command, asked is not None)
                return await self._receive(link, call, asked is not None, started)
            except _NoScript:
                command = ("EVAL", call.source or b"", *command[2:])
            except _Redirect as redirect:
                asked = redirect.asked
            except NotReady as error:
                asked, tries = None, max(tries, _REDIRECTS_WITHOUT_PAUSE)
                where = f"Redis at {address}" if address else "Redis"
                problem = f"{where} is unreachable or not ready: {error}"
                if address:
                    self._router.suspect(address)
            link, tries = None, tries + 1
            if tries > _REDIRECTS_WITHOUT_PAUSE:
                await self._pause(tries - _REDIRECTS_WITHOUT_PAUSE, started, problem)

    def _refuse_if_down(self, address: Address) -> None:
        if time.monotonic() - self._router.failed_at.get(address, -math.inf) < _STILL_DOWN:
            raise Unavailable(f"Redis at {address} is unreachable or not ready")

    async def _pause(self, tries: int, started: float, problem: str) -> None:
        left = started + self._patience - time.monotonic()
        if left <= 0:
            raise Unavailable(
                problem,
                "This step did not run. Check the URL and the server, then repeat it.",
            )
        longest = min(_LONGEST_PAUSE, 0.005 * 2 ** min(tries, 10))
        await self.sleep(min(left, random.uniform(longest / 2, longest)))

    def _wait_for_reply(self, started: float) -> float:
        """A late try still gets a moment: cutting it off would only make its outcome unknown."""
        left = started + self.timeout - time.monotonic()
        return left if left > 1.0 else min(self.timeout, 1.0)

    def _wait_for_node(self, started: float = 0) -> float:
        wait = self._wait_for_reply(started or time.monotonic())
        nodes = len(self._router.nodes)
        return wait if nodes == 1 else min(wait, _SHARE_OF_ONE_NODE, self.timeout / 2)

    async def _connect(self, endpoint: Endpoint, address: Address, wait: float) -> Link:
        password = endpoint.password
        if callable(password):
            password = await self.offload(_password_from, password)
        redaction.remember(password)
        link = self.new_link(address)
        names = tls.names(endpoint, address, self._router.names.get(address))
        await link.open(endpoint, password, wait, names)
        return link

    async def _open(self, address: Address, started: float) -> Link:
        wait = self._wait_for_node(started)
        try:
            link = await self._connect(self.settings.endpoint, address, wait)
        except NotReady:
            self._router.failed_at[address] = time.monotonic()
            raise
        self._router.failed_at.pop(address, None)
        try:
            await self._router.admit(link, wait)
            if not link.is_usable():
                raise NotReady("it closed the connection")
        except BaseException:
            link.close()
            raise
        return link

    async def _send(self, link: Link, call: Call, command: Command, asking: bool) -> None:
        try:
            if call.confirm and self.durability:
                await self.durability.check(link, self.timeout)
            if asking:
                await link.ask(("ASKING",), self.timeout)
            await link.send([command], self.timeout)
        except BaseException as error:
            link.close()
            if isinstance(error, failures.BROKEN):  # Redis runs no command that it got in part
                raise failures.of_connecting(error, link.address) from None
            raise

    async def _receive(self, link: Link, call: Call, asking: bool, started: float) -> Any:
        try:
            reply = await link.read(self._wait_for_reply(started) + call.blocks)
        except failures.BROKEN as error:
            if not (call.returns_errors and failures.is_reply(error)) or _redirect_in(str(error)):
                raise await self._failure(link, call, error) from None
            reply = error
        try:
            if call.confirm and self.durability:
                wait = self._wait_for_reply(started)
                await self.durability.confirm(link, call.confirm, asking, wait)
        except OutcomeUnknown:
            self._router.suspect(link.address)
            link.close()
            raise
        self._pool.give(link)
        return reply

    async def _failure(self, link: Link, call: Call, error: Exception) -> Exception:
        """What to raise for an error in place of a reply. Disposes of the link."""
        if not failures.is_reply(error):
            link.close()
            self._pool.close(link.address)  # its other links are likely as dead
            if not call.writes:
                return NotReady(failures.text_of(error))
            self._router.suspect(link.address)
            return OutcomeUnknown(
                f"outcome unknown: the command was sent to {link.address}, and no reply came "
                f"({failures.text_of(error)})"
            )
        failure: Exception = (
            _NoScript() if str(error).startswith("NOSCRIPT") else failures.of_reply(error)
        )
        if redirect := _redirect_in(str(error)):
            kind, slot, host, port = redirect.groups()
            target = self._router.address(link.address, host, int(port))
            failure = _Redirect(target if kind == "ASK" else None)
            if kind == "MOVED":
                await self._router.moved(link, int(slot), target, self._wait_for_node())
        if isinstance(failure, NotReady):
            link.close()  # behind the same name there may be another server by now
        else:
            self._pool.give(link)
        return failure

    @property
    def is_known_cluster(self) -> bool:
        return self._router.clustered

    async def clustered(self) -> bool:
        if not self._router.clustered:
            await self.run(Call(("TIME",), returns_errors=True))  # connecting tells
        return self._router.clustered

    async def owners(self) -> Mapping[int, Address]:
        """The primary of each slot. Empty unless this is a cluster."""
        if not await self.clustered():
            return {}
        ranges = await self.run(Call(("CLUSTER", "SLOTS"), _NO_SLOT))
        return self._router.learn(ranges, self._router.nodes[0])

    async def primaries(self) -> Sequence[Address | None]:
        """A `Call.node` for each server that holds keys."""
        return sorted({*(await self.owners()).values()}) if await self.clustered() else [None]

    async def each(
        self, commands: Sequence[Keyed], writes: bool = False, returns_refusals: bool = False
    ) -> list[Any]:
        """Run one-key commands, pipelined by server. A WRONGTYPE is returned, not raised."""
        replies: dict[int, Any] = {}
        by_server: dict[Address, list[int]] = {}
        slots = [slot_of(c) if self._router.clustered else 0 for c in commands]
        try:
            for index, slot in enumerate(slots):
                by_server.setdefault(await self._router.locate(slot, 1.0), []).append(index)
        except NotReady:
            by_server = {}
        for address, indexes in by_server.items():
            if link := self._pool.take(address):
                replies |= await self._pipeline(link, {i: commands[i] for i in indexes}, writes)
        for index, command in enumerate(commands):
            if index not in replies:  # redirected or refused: the usual way knows what to do
                try:
                    replies[index] = await self.run(Call(command, slot_of(command), writes))
                except Refused as error:
                    if not (returns_refusals or "WRONGTYPE" in error.cause):
                        raise
                    replies[index] = error
        return [replies[index] for index in range(len(commands))]

    async def _pipeline(
        self, link: Link, commands: dict[int, Command], writes: bool
    ) -> dict[int, Any]:
        replies = {}
        try:
            await link.send(list(commands.values()), self.timeout)
            for index in commands:
                try:
                    replies[index] = await link.read(self.timeout)
                except failures.BROKEN as error:
                    if not failures.is_reply(error):
                        raise
                    if str(error).startswith("WRONGTYPE"):
                        replies[index] = failures.of_reply(error)
        except failures.BROKEN as error:
            link.close()
            if writes:
                raise OutcomeUnknown(
                    f"outcome unknown: {link.address} did not answer ({failures.text_of(error)})"
                ) from None
        else:
            self._pool.give(link)
        return replies


def key_of(command: Keyed) -> bytes:
    key = command[2 if command[0] in ("XINFO", "MEMORY") else 1]
    return key if isinstance(key, bytes) else str(key).encode()


def slot_of(command: Keyed) -> int:
    return key_slot(key_of(command))


def _password_from(provider: Callable[[], object]) -> str | bytes:
    try:
        password = provider()
    except Exception as error:  # its words may hold a secret
        raise NotReady(f"the password function raised {type(error).__name__}") from error
    if inspect.iscoroutine(password):
        password.close()
    if not isinstance(password, str | bytes):
        raise InvalidInput(
            f"the password function returned {type(password).__name__}, not a string",
            "It must be a plain function. Under asyncio it is called in a thread.",
        )
    return password


class _NoScript(Exception):
    """The server does not have the script."""


class _Redirect(Exception):
    """Try again at once: at `asked` for this one command, or where the router now says."""

    def __init__(self, asked: Address | None) -> None:
        self.asked = asked
