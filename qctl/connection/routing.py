"""Finds the server that owns a hash slot.

redis-py's own cluster and Sentinel clients cannot report whether a failed command was sent, and
cannot keep a WAIT on the connection that wrote. So qctl does its own routing.

Threads share a router without a lock. Each change replaces a whole value, and a stale route only
costs a redirect.
"""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from qctl.connection import failures
from qctl.connection.failures import NotReady
from qctl.connection.links import Link, LinkPool
from qctl.connection.urls import Address, Endpoint
from qctl.errors import Refused

_PRIMARY_CACHE_SECONDS = 1.0  # how long a sentinel's answer is used
_REFRESH_TIMEOUT_SECONDS = 1.0  # for asking a sentinel again, when there is an earlier answer


class Router:
    """Routes to a standalone server or a cluster. Uses the URL's address until a redirect comes."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.nodes = list(endpoint.addresses)  # the first is used when a slot's owner is unknown
        self.is_cluster = False
        self.hostnames: dict[Address, str] = {}  # that cluster nodes announce, for TLS
        self.connect_failed_at: dict[Address, float] = {}  # monotonic time
        self._slot_owners: dict[int, Address] = {}

    def cached_address(self, slot: int) -> Address | None:
        """Return the server for a slot, or None if `locate` has to ask for it."""
        return self._slot_owners.get(slot) or self.nodes[0]

    async def locate(self, slot: int, timeout: float) -> Address:
        """Return the server for a slot. Only a `SentinelRouter` has to ask for it."""
        return self._slot_owners.get(slot) or self.nodes[0]

    async def check_new_link(self, link: Link, timeout: float) -> None:
        """Raise if the link leads to the wrong kind of server.

        The first link to a cluster is also used to find the other nodes, to fall back on.
        """
        mode = link.server_info.get(b"mode")
        if mode == b"sentinel":
            raise Refused(f"{link.address} is a sentinel", "Use redis+sentinel://HOSTS/MASTER.")
        if mode == b"cluster" and not self.is_cluster:
            await self._fetch_slot_owners(link, timeout)
            self.is_cluster = True

    async def slot_moved(self, link: Link, slot: int, owner: Address, timeout: float) -> None:
        """Handle a MOVED redirect. Other slots may have moved too, so all are read again."""
        self.is_cluster = True
        self._slot_owners = await self._fetch_slot_owners(link, timeout) | {slot: owner}

    def report_failure(self, address: Address) -> None:
        """Try other nodes first from now on."""
        self.nodes = sorted(self.nodes, key=lambda node: node == address)  # moves it to the end
        if address in self._slot_owners.values():
            self._slot_owners = {}

    def read_slot_ranges(self, slot_ranges: list[Any], sender: Address) -> dict[int, Address]:
        """Return the primary of each slot, from the reply of `sender` to CLUSTER SLOTS.

        Also adds the reply's nodes to `nodes` and `hostnames`.
        """
        slot_owners: dict[int, Address] = {}
        nodes = self.nodes.copy()
        for first_slot, last_slot, *servers in slot_ranges:
            addresses = []
            for host, port, *id_and_metadata in servers:
                address = announced_address(sender, (host or b"").decode(), port)
                addresses.append(address)
                if hostname := _announced_hostname(id_and_metadata):
                    self.hostnames[address] = hostname.decode()
            primary = addresses[0]  # the replicas follow
            slot_owners |= dict.fromkeys(range(first_slot, last_slot + 1), primary)
            nodes += addresses
        self.nodes = list(dict.fromkeys(nodes))  # without duplicates
        return slot_owners

    async def _fetch_slot_owners(self, link: Link, timeout: float) -> dict[int, Address]:
        try:
            slot_ranges = await link.request(("CLUSTER", "SLOTS"), timeout)
            return self.read_slot_ranges(slot_ranges, link.address)
        except failures.REDIS_ERRORS:  # routing also works by redirects alone
            return self._slot_owners

    def close(self) -> None:
        """Close the router's own connections, if it has any."""


def announced_address(sender: Address, host: str, port: int) -> Address:
    """Return the address that `sender` has announced. An unknown host means the sender's host."""
    return Address(sender.host if host in ("", "?") else host, port)


def _announced_hostname(id_and_metadata: list[Any]) -> bytes | None:
    """From Redis 7 on, a node's id in CLUSTER SLOTS is followed by a list of names and values."""
    if len(id_and_metadata) < 2:
        return None
    metadata = id_and_metadata[1]
    return dict(zip(metadata[::2], metadata[1::2], strict=False)).get(b"hostname")


class SentinelRouter(Router):
    """Routes to the primary that the sentinels name. Here, `nodes` are the sentinels.

    The router asks again every second. After a planned failover, the old primary goes on accepting
    writes for a while and then discards them, so waiting for an error would lose writes.
    """

    def __init__(
        self, endpoint: Endpoint, connect: Callable[[Endpoint, Address, float], Awaitable[Link]]
    ) -> None:
        super().__init__(endpoint)
        self._connect = connect
        self._endpoint = endpoint
        self._pool = LinkPool()  # of links to the sentinels
        self._primary: Address | None = None
        self._asked_at = 0.0
        self._refusing_sentinels = frozenset[Address]()  # since the last answer

    def cached_address(self, slot: int) -> Address | None:
        is_fresh = time.monotonic() - self._asked_at < _PRIMARY_CACHE_SECONDS
        return self._primary if is_fresh else None

    async def locate(self, slot: int, timeout: float) -> Address:
        """Ask one sentinel. If that fails, use the earlier answer, or else raise.

        The error is `NotReady`, so that the caller tries the next sentinel, until every sentinel
        has refused.
        """
        if cached := self.cached_address(slot):
            return cached
        primary = self._primary
        sentinel = self.nodes[0]
        if primary:
            timeout = min(timeout, _REFRESH_TIMEOUT_SECONDS)
        try:
            primary = self._primary = await self._ask_for_primary(sentinel, timeout)
            self._refusing_sentinels = frozenset()
        except (NotReady, Refused) as error:
            super().report_failure(sentinel)
            if isinstance(error, Refused):
                self._refusing_sentinels |= {sentinel}
            if not primary and self._refusing_sentinels >= set(self.nodes):
                self._refusing_sentinels = frozenset()
                raise
            if not primary:
                raise NotReady(f"sentinel {sentinel}: {error}") from None
        self._asked_at = time.monotonic()
        return primary

    async def check_new_link(self, link: Link, timeout: float) -> None:
        if link.server_info.get(b"role", b"master") != b"master":
            raise NotReady("the sentinels name a server that is not a primary")

    def report_failure(self, address: Address) -> None:
        """Forget the primary. Ask another sentinel, since this one may be out of date."""
        self._primary = None
        self.nodes = [*self.nodes[1:], *self.nodes[:1]]

    async def _ask_for_primary(self, sentinel: Address, timeout: float) -> Address:
        link = self._pool.acquire(sentinel) or await self._open(sentinel, timeout)
        master = self._endpoint.master or ""
        try:
            reply = await link.request(("SENTINEL", "GET-MASTER-ADDR-BY-NAME", master), timeout)
        except failures.REDIS_ERRORS as error:
            link.close()
            raise failures.classify_connect_error(error, sentinel) from None
        self._pool.release(link)
        if not reply:
            raise NotReady(f"it knows no master named {master}")
        host, port = reply
        return Address(host.decode(), int(port))

    async def _open(self, sentinel: Address, timeout: float) -> Link:
        """Open a link to a sentinel, with the sentinels' own password if the URL has one.

        Otherwise try without a password first, and then with the primary's password.
        """
        primary_login = replace(self._endpoint, db=0)
        sentinel_login = replace(
            primary_login,
            username=self._endpoint.sentinel_username,
            password=self._endpoint.sentinel_password,
        )
        try:
            return await self._connect(sentinel_login, sentinel, timeout)
        except Refused:
            if sentinel_login.password or not primary_login.password:
                raise
            return await self._connect(primary_login, sentinel, timeout)

    def close(self) -> None:
        self._pool.close()
