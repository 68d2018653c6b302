"""Finds the server that holds a slot.

redis-py's own cluster and Sentinel clients cannot say whether a failed command was sent, nor keep
a WAIT on the connection that wrote. So only the routing is done here. Threads share a router
without a lock: each change replaces a whole value, and a stale route only costs a redirect.
"""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from qctl.connection import failures
from qctl.connection.failures import NotReady
from qctl.connection.links import Link, Pool
from qctl.connection.urls import Address, Endpoint
from qctl.errors import Refused

_SENTINEL_ANSWER_SECONDS = 1.0


class Router:
    """Routes to a standalone server or a cluster. It goes where the URL says until redirected."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.nodes = list(endpoint.addresses)
        self.clustered = False
        self.names: dict[Address, str] = {}  # that nodes announce beside their addresses
        self.failed_at: dict[Address, float] = {}
        self._owners: dict[int, Address] = {}

    def known(self, slot: int) -> Address | None:
        """Where the slot is, unless somebody has to be asked."""
        return self._owners.get(slot) or self.nodes[0]

    async def locate(self, slot: int, wait: float) -> Address:
        return self._owners.get(slot) or self.nodes[0]

    async def admit(self, link: Link, wait: float) -> None:
        """Look at a new link. The first to a cluster names the nodes to fall back on."""
        if link.hello.get(b"mode") == b"sentinel":
            raise Refused(f"{link.address} is a sentinel", "Use redis+sentinel://HOSTS/MASTER.")
        if link.hello.get(b"mode") == b"cluster" and not self.clustered:
            await self._try_slots(link, wait)
            self.clustered = True

    async def moved(self, link: Link, slot: int, owner: Address, wait: float) -> None:
        self.clustered = True
        self._owners = await self._try_slots(link, wait) | {slot: owner}

    def suspect(self, address: Address) -> None:
        """Try other nodes first from now on."""
        self.nodes = sorted(self.nodes, key=lambda node: node == address)
        if address in self._owners.values():
            self._owners = {}

    def learn(self, ranges: list[Any], asked: Address) -> dict[int, Address]:
        """The primary of each slot, from a node's reply to CLUSTER SLOTS."""
        owners: dict[int, Address] = {}
        nodes = self.nodes.copy()
        for first, last, *servers in ranges:
            addresses = [self.address(asked, (s[0] or b"").decode(), s[1]) for s in servers]
            for address, server in zip(addresses, servers, strict=True):
                facts = server[3] if server[3:] else []
                if name := dict(zip(facts[::2], facts[1::2], strict=False)).get(b"hostname"):
                    self.names[address] = name.decode()
            owners |= dict.fromkeys(range(first, last + 1), addresses[0])
            nodes += addresses
        self.nodes = list(dict.fromkeys(nodes))
        return owners

    @staticmethod
    def address(asked: Address, host: str, port: int) -> Address:
        """A node that does not know its own host is on the one that was asked."""
        return Address(asked.host if host in ("", "?") else host, port)

    async def _try_slots(self, link: Link, wait: float) -> dict[int, Address]:
        try:
            return self.learn(await link.ask(("CLUSTER", "SLOTS"), wait), link.address)
        except failures.BROKEN:  # redirects alone will do
            return self._owners

    def close(self) -> None:
        """Release what the router holds open."""


class SentinelRouter(Router):
    """Routes to the primary that the sentinels name.

    It asks again every second, because after a planned failover the old primary goes on
    accepting writes for a while, and then discards them.
    """

    def __init__(
        self, endpoint: Endpoint, connect: Callable[[Endpoint, Address, float], Awaitable[Link]]
    ) -> None:
        super().__init__(endpoint)
        self._connect = connect
        self._endpoint = endpoint
        self._pool = Pool()
        self._primary: Address | None = None
        self._asked = 0.0
        self._refusing = frozenset[Address]()

    def known(self, slot: int) -> Address | None:
        return self._primary if time.monotonic() - self._asked < _SENTINEL_ANSWER_SECONDS else None

    async def locate(self, slot: int, wait: float) -> Address:
        if known := self.known(slot):
            return known
        primary, sentinel = self._primary, self.nodes[0]
        try:
            primary = self._primary = await self._ask(sentinel, min(wait, 1.0) if primary else wait)
            self._refusing = frozenset()
        except (NotReady, Refused) as error:
            super().suspect(sentinel)
            self._refusing |= {sentinel} if isinstance(error, Refused) else set()
            if not primary and self._refusing >= set(self.nodes):
                self._refusing = frozenset()
                raise
            if not primary:
                raise NotReady(f"sentinel {sentinel}: {error}") from None
        self._asked = time.monotonic()
        return primary

    async def admit(self, link: Link, wait: float) -> None:
        if link.hello.get(b"role", b"master") != b"master":
            raise NotReady("the sentinels name a server that is not a primary")

    def suspect(self, address: Address) -> None:
        self._primary = None
        self.nodes = [*self.nodes[1:], *self.nodes[:1]]  # this sentinel may be the one cut off

    async def _ask(self, sentinel: Address, wait: float) -> Address:
        link = self._pool.take(sentinel) or await self._open(sentinel, wait)
        master = self._endpoint.master or ""
        try:
            reply = await link.ask(("SENTINEL", "GET-MASTER-ADDR-BY-NAME", master), wait)
        except failures.BROKEN as error:
            link.close()
            raise failures.of_connecting(error, sentinel) from None
        self._pool.give(link)
        if not reply:
            raise NotReady(f"it knows no master named {master}")
        return Address(reply[0].decode(), int(reply[1]))

    async def _open(self, sentinel: Address, wait: float) -> Link:
        """Log in with the sentinels' own password, else with none, else with the primary's."""
        shared = replace(self._endpoint, db=0)
        own = replace(shared, username=shared.sentinel_username, password=shared.sentinel_password)
        try:
            return await self._connect(own, sentinel, wait)
        except Refused:
            if own.password or not shared.password:
                raise
            return await self._connect(shared, sentinel, wait)

    def close(self) -> None:
        self._pool.close()
