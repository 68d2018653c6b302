"""Open connections, and the pool that threads share them through."""

import os
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from qctl.connection import failures
from qctl.connection.urls import Address, Endpoint

Argument = bytes | str | int | float
Command = tuple[Argument, ...]

_JUST_USED = 0.001  # seconds; a link that has just answered needs no check
_pack: Callable[..., bytes] = hiredis.pack_command


class Link:
    """One connection. It has had an answer, so a later silence is not a failure to connect."""

    def __init__(self, endpoint: Endpoint, address: Address, wait: float, timeout: float) -> None:
        options: dict[str, Any] = {
            "db": endpoint.db,
            "username": endpoint.username,
            "password": endpoint.password or ("" if endpoint.username else None),
            "encoding_errors": "surrogateescape",
            "socket_timeout": wait,
            "socket_connect_timeout": wait,
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,  # with no driver_info, this spares four round trips
            "driver_info": None,
        }
        kind: Any = redis.Connection if endpoint.tls is None else redis.SSLConnection
        if address.port:
            options |= {"host": address.host, "port": address.port, **(endpoint.tls or {})}
        else:
            kind, options["path"] = redis.UnixDomainSocketConnection, address.host
        self.address = address
        self.checked_fsync = False
        self.idle_since = 0.0
        self._timeout = wait
        self._connection = kind(**options)
        try:
            self._connection.connect()
            self.hello = self._hello(wait)
            self._connection.update_current_socket_timeout(timeout)
            self._timeout = timeout
        except failures.BROKEN as error:
            self.close()
            raise failures.of_connecting(error, address) from None

    def _hello(self, wait: float) -> dict[bytes, Any]:
        try:
            reply = self.ask(("HELLO", 2), wait)
        except redis.ResponseError as error:
            if "unknown command" not in str(error):  # some proxies know no HELLO
                raise
            return {}
        return dict(zip(reply[::2], reply[1::2], strict=True))

    def send(self, commands: Sequence[Command]) -> None:
        packed = b"".join(map(_pack, commands))
        self._connection.send_packed_command([packed], check_health=False)

    def read(self, wait: float) -> Any:
        if abs(wait - self._timeout) < 0.01:  # another timeout costs two system calls
            return self._connection.read_response()
        return self._connection.read_response(timeout=wait)

    def ask(self, command: Command, wait: float) -> Any:
        self.send([command])
        return self.read(wait)

    def is_open(self) -> bool:
        return bool(self._connection.is_connected)

    def is_usable(self) -> bool:
        """False once the server has closed it, as after a restart."""
        try:
            return self.is_open() and not self._connection.can_read(0)
        except failures.BROKEN:
            return False

    def close(self) -> None:
        self._connection.disconnect()


class Pool:
    """Idle links by address. A link belongs to one thread from `take` to `give`."""

    def __init__(self) -> None:
        self._idle: defaultdict[Address, deque[Link]] = defaultdict(deque)
        self._pid = os.getpid()

    def take(self, address: Address) -> Link | None:
        if self._pid != os.getpid():  # after a fork, the sockets are the parent's
            self._idle, self._pid = defaultdict(deque), os.getpid()
        while True:
            try:
                link = self._idle[address].pop()
            except IndexError:
                return None
            if time.monotonic() - link.idle_since < _JUST_USED or link.is_usable():
                return link
            link.close()

    def give(self, link: Link) -> None:
        if link.is_open():
            link.idle_since = time.monotonic()
            self._idle[link.address].append(link)

    def close(self, only: Address | None = None) -> None:
        for address in [only] if only else list(self._idle):
            while link := self.take(address):
                link.close()
