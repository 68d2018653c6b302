"""Open connections, and the pool that they are shared through.

redis-py brings the socket, TLS and the parser. The login and the reading of errors are done here,
because its own differ from release to release, and between its blocking and its asyncio side.
"""

import os
import ssl
import time
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from qctl.connection import failures, tls
from qctl.connection.urls import Address, Endpoint

Argument = bytes | str | int | float
Command = tuple[Argument, ...]

_JUST_USED = 0.001  # seconds; a link that has just answered needs no check
_pack: Callable[..., bytes] = hiredis.pack_command
# Left to itself, redis-py looks up its own version in the installed packages for each connection.
NO_DRIVER_INFO: dict[str, Any] = {"driver_info": None} if redis.VERSION[0] >= 8 else {}


class Link(ABC):
    """One connection. Once open it has had an answer, so a silence is not a failure to connect."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.hello: dict[bytes, Any] = {}
        self.can_confirm = False
        self.idle_since = 0.0

    async def open(
        self, endpoint: Endpoint, password: str | bytes | None, wait: float, names: Sequence[str]
    ) -> None:
        """Under TLS, the server's certificate has to be for one of the `names`."""
        try:
            for name in names:
                try:
                    await self._connect(endpoint, name, wait)
                    break
                except failures.BROKEN as error:
                    if name == names[-1] or not tls.is_mismatch(error):
                        raise
            if endpoint.username or password:
                await self._log_in(endpoint.username, password or "", wait)
            if endpoint.db:
                await self.ask(("SELECT", endpoint.db), wait)
            await self._say_hello(wait)
        except BaseException as error:
            self.close()
            if isinstance(error, failures.BROKEN):
                raise failures.of_connecting(error, self.address) from None
            raise

    async def _log_in(self, username: str | None, password: str | bytes, wait: float) -> None:
        words = [username, password] if username else [password]
        secret = (w.encode(errors="surrogateescape") if isinstance(w, str) else w for w in words)
        await self.ask(("AUTH", *secret), wait)

    async def _say_hello(self, wait: float) -> None:
        if reply := await self._ask_if_known(("HELLO", 2), wait):
            self.hello = dict(zip(reply[::2], reply[1::2], strict=True))
            return
        # Proxies and hosts remove HELLO. These tell the same.
        if role := await self._ask_if_known(("ROLE",), wait):
            self.hello = {b"mode" if role[0] == b"sentinel" else b"role": role[0]}
        if await self._ask_if_known(("CLUSTER", "SLOTS"), wait):
            self.hello[b"mode"] = b"cluster"

    async def _ask_if_known(self, command: Command, wait: float) -> Any:
        try:
            return await self.ask(command, wait)
        except redis.ResponseError as error:
            if not failures.is_lack_of_command(error):
                raise

    def _new_connection(self, side: Any, secure: Any, **options: Any) -> Any:
        """`side` is redis-py's blocking or its asyncio module, and `secure` a class for TLS."""
        options |= {"protocol": 2, **NO_DRIVER_INFO}
        host, port = self.address
        if not port:
            return side.UnixDomainSocketConnection(path=host, **options)
        return (secure or side.Connection)(host=host, port=port, **options)

    def _packed(self, commands: Sequence[Command]) -> list[bytes]:
        if not self.is_open():  # redis-py would connect again, without the login and the database
            raise redis.ConnectionError("the connection is closed")
        return [b"".join(map(_pack, commands))]

    async def ask(self, command: Command, wait: float) -> Any:
        await self.send([command], wait)
        return await self.read(wait)

    def is_fresh(self) -> bool:
        return time.monotonic() - self.idle_since < _JUST_USED

    @abstractmethod
    async def _connect(self, endpoint: Endpoint, name: str, wait: float) -> None: ...

    @abstractmethod
    async def send(self, commands: Sequence[Command], wait: float) -> None:
        """Whatever interrupts a send or a read closes the link. An error reply does not."""

    @abstractmethod
    async def read(self, wait: float) -> Any: ...

    @abstractmethod
    def is_open(self) -> bool: ...

    @abstractmethod
    def is_usable(self) -> bool:
        """False once the server has closed it, as after a restart."""

    @abstractmethod
    def close(self) -> None: ...


class _Parser(redis.connection.DefaultParser):  # type: ignore[misc,valid-type]
    parse_error = staticmethod(redis.ResponseError)  # the server's own words, with their code


class _Secure(redis.connection.Connection):
    def __init__(self, context: ssl.SSLContext, name: str, **options: Any) -> None:
        super().__init__(**options)  # type: ignore[no-untyped-call]
        self._wrap = partial(context.wrap_socket, server_hostname=name)

    def _connect(self) -> ssl.SSLSocket:
        with super()._connect() as plain:  # type: ignore[no-untyped-call]
            return self._wrap(plain)


class BlockingLink(Link):
    _connection: Any = None

    async def _connect(self, endpoint: Endpoint, name: str, wait: float) -> None:
        self._timeout = wait
        self._connection = self._new_connection(
            redis.connection,
            endpoint.tls and partial(_Secure, tls.context(endpoint.tls), name),
            parser_class=_Parser,
            redis_connect_func=lambda connection: connection._parser.on_connect(connection),
            retry=Retry(NoBackoff(), 0),
            socket_timeout=wait,
            socket_connect_timeout=wait,
        )
        self._connection.connect()

    def _allow(self, wait: float) -> None:
        if abs(wait - self._timeout) > 0.01 and self.is_open():  # it costs a system call
            self._timeout = wait
            self._connection._sock.settimeout(wait)

    async def send(self, commands: Sequence[Command], wait: float) -> None:
        self._allow(wait)
        self._connection.send_packed_command(self._packed(commands), check_health=False)

    async def read(self, wait: float) -> Any:
        self._allow(wait)
        return self._connection.read_response()

    def is_open(self) -> bool:
        return self._connection is not None and self._connection._sock is not None

    def is_usable(self) -> bool:
        if self.is_fresh():
            return True
        self._timeout = -1  # some releases of redis-py reset it in can_read
        try:
            return self.is_open() and not self._connection.can_read(0)
        except failures.BROKEN:
            return False

    def close(self) -> None:
        if self._connection:
            self._connection.disconnect()


class Pool:
    """Idle links by address. A link belongs to one thread or task from `take` to `give`."""

    def __init__(self) -> None:
        self._idle: defaultdict[Address, deque[Link]] = defaultdict(deque)
        self._pid = os.getpid()

    def _pop(self, address: Address) -> Link | None:
        if self._pid != os.getpid():  # after a fork, the sockets are the parent's
            self._idle, self._pid = defaultdict(deque), os.getpid()
        try:
            return self._idle[address].pop()
        except IndexError:
            return None

    def take(self, address: Address) -> Link | None:
        while (link := self._pop(address)) and not link.is_usable():
            link.close()
        return link

    def give(self, link: Link) -> None:
        if link.is_open():
            link.idle_since = time.monotonic()
            self._idle[link.address].append(link)

    def close(self, only: Address | None = None) -> None:
        for address in [only] if only else list(self._idle):
            while link := self._pop(address):
                link.close()
