"""Runs commands. What did not run is tried again; a write that may have run never is."""

import copy
import random
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from redis.crc import key_slot
from redis.exceptions import AskError, MovedError, NoScriptError

from qctl.connection import failures
from qctl.connection.durability import Durability
from qctl.connection.failures import NotReady
from qctl.connection.links import Command, Link, Pool
from qctl.connection.routing import Router, SentinelRouter
from qctl.connection.urls import Address, Endpoint
from qctl.errors import InvalidInput, OutcomeUnknown, Refused, Unavailable
from qctl.format import checks

_REDIRECTS_WITHOUT_PAUSE = 4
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


class Transport:
    """Safe to share between threads."""

    def __init__(
        self, endpoint: Endpoint, timeout: float, replicas: int = 0, fsync: bool = False
    ) -> None:
        checks.milliseconds("timeout", timeout, zero=False)
        if not isinstance(replicas, int) or not 0 <= replicas <= 1000:
            raise InvalidInput("the number of replicas must be a whole number from 0 to 1,000")
        self.timeout = self._patience = min(timeout, 1e6)  # sockets take no more
        self.durability = Durability(replicas, fsync) if replicas or fsync else None
        self._endpoint = endpoint
        self._router = SentinelRouter(endpoint) if endpoint.master else Router(endpoint)
        self._pool = Pool()

    def with_timeouts(self, patience: float, timeout: float) -> "Transport":
        """A view on the same connections that stops trying after `patience` seconds."""
        view = copy.copy(self)
        view.timeout = min(self.timeout, timeout)
        view._patience = min(view.timeout, patience)
        return view

    def close(self) -> None:
        self._pool.close()
        self._router.close()

    def send(self, call: Call) -> Link | None:
        """Send without waiting, if that is quick. The caller must pass the result to `run`."""
        try:
            link = self._pool.take(self._router.locate(call.slot, self._wait_for_node(0)))
            if link:
                self._send(link, call, call.command, asking=False)
        except NotReady:
            return None
        return link

    def run(self, call: Call, sent: Link | None = None) -> Any:
        started = time.monotonic()
        command, asked, link, tries = call.command, None, sent, 0
        address = sent.address if sent else None
        while True:
            try:
                if link is None:
                    wait = self._wait_for_node(time.monotonic() - started)
                    address = None
                    address = call.node or asked or self._router.locate(call.slot, wait)
                    link = self._pool.take(address) or self._open(address, wait)
                    self._send(link, call, command, asking=asked is not None)
                return self._receive(link, call, asked is not None, started)
            except NoScriptError:
                command, problem = ("EVAL", call.source or b"", *command[2:]), "NOSCRIPT"
            except _Redirect as redirect:
                asked, problem = redirect.asked, "the slot keeps moving"
            except NotReady as error:
                asked, problem, tries = None, str(error), max(tries, _REDIRECTS_WITHOUT_PAUSE)
                if address:
                    self._router.suspect(address)
            link, tries = None, tries + 1
            if tries > _REDIRECTS_WITHOUT_PAUSE:
                self._pause(tries - _REDIRECTS_WITHOUT_PAUSE, started, address, problem)

    def _pause(self, tries: int, started: float, address: Address | None, problem: str) -> None:
        left = started + self._patience - time.monotonic()
        if left <= 0:
            where = f"Redis at {address}" if address else "Redis"
            raise Unavailable(
                f"{where} is unreachable or not ready: {problem}",
                "This step did not run. Check the URL and the server, then repeat it.",
            )
        longest = min(_LONGEST_PAUSE, 0.005 * 2 ** min(tries, 10))
        time.sleep(min(left, random.uniform(longest / 2, longest)))

    def _wait_for_reply(self, elapsed: float) -> float:
        """A late try still gets a moment: cutting it off would only make its outcome unknown."""
        left = self.timeout - elapsed
        return left if left > 1.0 else min(self.timeout, 1.0)

    def _wait_for_node(self, elapsed: float) -> float:
        wait = self._wait_for_reply(elapsed)
        nodes = len(self._router.nodes)
        return wait if nodes == 1 else min(wait, _SHARE_OF_ONE_NODE, self.timeout / 2)

    def _open(self, address: Address, wait: float) -> Link:
        link = Link(self._endpoint, address, wait, self.timeout)
        try:
            self._router.admit(link, wait)
            if not link.is_usable():
                raise NotReady("it closed the connection")
        except BaseException:
            link.close()
            raise
        return link

    def _send(self, link: Link, call: Call, command: Command, asking: bool) -> None:
        try:
            if call.confirm and self.durability:
                self.durability.check(link, self.timeout)
            if asking:
                link.ask(("ASKING",), self.timeout)
            link.send([command])
        except BaseException as error:
            link.close()
            if isinstance(error, failures.BROKEN):  # Redis runs no command that it got in part
                raise failures.of_connecting(error, link.address) from None
            raise

    def _receive(self, link: Link, call: Call, asking: bool, started: float) -> Any:
        try:
            reply = link.read(self._wait_for_reply(time.monotonic() - started) + call.blocks)
        except failures.BROKEN as error:
            raise self._failure(link, call, error) from None
        try:
            if call.confirm and self.durability:
                wait = self._wait_for_reply(time.monotonic() - started)
                self.durability.confirm(link, call.confirm, asking, wait)
        except OutcomeUnknown:
            self._router.suspect(link.address)
            link.close()
            raise
        self._pool.give(link)
        return reply

    def _failure(self, link: Link, call: Call, error: Exception) -> Exception:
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
        failure: Exception = error if isinstance(error, NoScriptError) else failures.of_reply(error)
        if isinstance(error, AskError):
            target = self._router.address(link, error.host, error.port)
            failure = _Redirect(None if isinstance(error, MovedError) else target)
            if isinstance(error, MovedError):
                self._router.moved(link, error.slot_id, target, self._wait_for_node(0))
        if isinstance(failure, NotReady):
            link.close()  # behind the same name there may be another server by now
        else:
            self._pool.give(link)
        return failure

    def clustered(self) -> bool:
        if not self._router.clustered:
            self.run(Call(("TIME",)))  # connecting tells
        return self._router.clustered

    def primaries(self) -> Sequence[Address | None]:
        """A `Call.node` for each server that holds keys."""
        if not self.clustered():
            return [None]
        ranges = self.run(Call(("CLUSTER", "SLOTS")))
        asked = self._router.nodes[0]
        return sorted(
            {Address(node[0].decode() or asked.host, node[1]) for _, _, node, *_ in ranges}
        )

    def scan(self, pattern: str, kind: str | None = None) -> Iterator[bytes]:
        """Keys that match, from every primary. A key may come more than once."""
        options: Command = ("MATCH", pattern, "COUNT", 2000, *(("TYPE", kind) if kind else ()))
        for node in self.primaries():
            cursor = b"0"
            while True:
                cursor, keys = self.run(Call(("SCAN", cursor, *options), node=node))
                yield from keys
                if cursor == b"0":
                    break

    def each(
        self, commands: Sequence[tuple[str, bytes, *Command]], writes: bool = False
    ) -> list[Any]:
        """Run one-key commands, pipelined by server. A WRONGTYPE is returned, not raised."""
        replies: dict[int, Any] = {}
        by_server: dict[Address, list[int]] = {}
        slots = [key_slot(c[1]) if self._router.clustered else 0 for c in commands]
        try:
            for index, slot in enumerate(slots):
                by_server.setdefault(self._router.locate(slot, 1.0), []).append(index)
        except NotReady:
            by_server = {}
        for address, indexes in by_server.items():
            if link := self._pool.take(address):
                replies |= self._pipeline(link, {i: commands[i] for i in indexes}, writes)
        for index, command in enumerate(commands):
            if index not in replies:  # redirected or refused: the usual way knows what to do
                try:
                    replies[index] = self.run(Call(command, key_slot(command[1]), writes))
                except Refused as error:
                    if "WRONGTYPE" not in error.cause:
                        raise
                    replies[index] = error
        return [replies[index] for index in range(len(commands))]

    def _pipeline(self, link: Link, commands: dict[int, Command], writes: bool) -> dict[int, Any]:
        replies = {}
        try:
            link.send(list(commands.values()))
            for index in commands:
                try:
                    replies[index] = link.read(self.timeout)
                except failures.BROKEN as error:
                    if not failures.is_reply(error) or not link.is_open():
                        raise
        except failures.BROKEN as error:
            link.close()
            if writes:
                raise OutcomeUnknown(
                    f"outcome unknown: {link.address} did not answer ({failures.text_of(error)})"
                ) from None
        else:
            self._pool.give(link)
        return replies


class _Redirect(Exception):
    """Try again at once: at `asked` for this one command, or where the router now says."""

    def __init__(self, asked: Address | None) -> None:
        self.asked = asked
