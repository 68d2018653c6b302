"""A link is one open connection to Redis. This module has the blocking link, and the link pool.

redis-py provides the socket and the parser. The login and the interpretation of error replies are
done here, because redis-py does them differently from release to release, and differently in its
blocking and its asyncio code.
"""

import inspect
import os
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

from qctl.connection import failures, private_apis, tls
from qctl.connection.urls import Address, Endpoint
from qctl.errors import InvalidInput

Argument = bytes | str | int | float
Command = tuple[Argument, ...]

_JUST_USED_SECONDS = 0.001  # a link that answered this recently is not checked before its next use
_TIMEOUT_TOLERANCE_SECONDS = 0.01  # a smaller change of a socket's timeout is not worth making
_UNKNOWN_TIMEOUT = -1.0
_pack: Callable[..., bytes] = hiredis.pack_command
# By default, redis-py 8 looks up its own version in the installed packages for each connection.
NO_DRIVER_INFO: dict[str, Any] = {"driver_info": None} if redis.VERSION[0] >= 8 else {}


class Link(ABC):
    """One connection. Each `timeout` is in seconds, and applies to a single step.

    `open` always waits for a reply from the server. So if a later command gets no reply, that is
    never a failure to connect: the command may have run.
    """

    def __init__(self, address: Address) -> None:
        self.address = address
        self.server_info: dict[bytes, Any] = {}  # the reply to HELLO. "mode" and "role" are used
        self.supports_durability = False  # cached by `Durability.check_supported`
        self.idle_since = 0.0

    async def open(
        self,
        endpoint: Endpoint,
        password: str | bytes | None,
        timeout: float,
        server_names: Sequence[str],
    ) -> None:
        """Connect, log in and select the database.

        With TLS, the server's certificate must match one of `server_names`, which are tried in
        order.
        """
        try:
            for server_name in server_names:
                try:
                    await self._connect(endpoint, server_name, timeout)
                    break
                except failures.REDIS_ERRORS as error:
                    if server_name == server_names[-1] or not tls.is_name_mismatch(error):
                        raise
            if endpoint.username or password:
                await self._log_in(endpoint.username, password or "", timeout)
            if endpoint.db:
                await self.request(("SELECT", endpoint.db), timeout)
            await self._read_server_info(timeout)
        except BaseException as error:
            self.close()
            if isinstance(error, failures.REDIS_ERRORS):
                raise failures.classify_connect_error(error, self.address) from None
            raise

    async def _log_in(self, username: str | None, password: str | bytes, timeout: float) -> None:
        credentials = [username, password] if username else [password]
        encoded = [
            each.encode(errors="surrogateescape") if isinstance(each, str) else each
            for each in credentials
        ]
        await self.request(("AUTH", *encoded), timeout)

    async def _read_server_info(self, timeout: float) -> None:
        if reply := await self._request_if_available(("HELLO", 2), timeout):
            self.server_info = dict(zip(reply[::2], reply[1::2], strict=True))
            return
        # Some proxies and hosting providers disable HELLO. These two commands give the same facts.
        if reply := await self._request_if_available(("ROLE",), timeout):
            role = reply[0]
            self.server_info = {b"mode": role} if role == b"sentinel" else {b"role": role}
        if await self._request_if_available(("CLUSTER", "SLOTS"), timeout):
            self.server_info[b"mode"] = b"cluster"

    async def _request_if_available(self, command: Command, timeout: float) -> Any:
        """Return the reply, or None if the command is unknown, disabled or denied."""
        try:
            return await self.request(command, timeout)
        except redis.ResponseError as error:
            if not failures.may_be_unavailable_command(error):
                raise

    def _new_connection(
        self, module: Any, new_tls_connection: Callable[..., Any] | None, **options: Any
    ) -> Any:
        """Make a connection from `module`: `redis.connection` or `redis.asyncio.connection`."""
        options |= {"protocol": 2, **NO_DRIVER_INFO}
        host, port = self.address
        if not port:
            return module.UnixDomainSocketConnection(path=host, **options)
        if new_tls_connection:
            return new_tls_connection(host=host, port=port, **options)
        return module.Connection(host=host, port=port, **options)

    def _pack_commands(self, commands: Sequence[Command]) -> bytes:
        """Encode the commands for sending. Raises if the link is closed."""
        if not self.is_open():  # redis-py would reconnect, without the login and the database
            raise redis.ConnectionError("the connection is closed")
        return b"".join(map(_pack, commands))

    async def request(self, command: Command, timeout: float) -> Any:
        """Send one command, and return its reply."""
        await self.send([command], timeout)
        return await self.read(timeout)

    def was_just_used(self) -> bool:
        return time.monotonic() - self.idle_since < _JUST_USED_SECONDS

    @abstractmethod
    async def _connect(self, endpoint: Endpoint, server_name: str, timeout: float) -> None:
        """Open the socket and do the TLS handshake, but send no command."""

    @abstractmethod
    async def send(self, commands: Sequence[Command], timeout: float) -> None:
        """Send commands without reading their replies. Any interruption closes the link."""

    @abstractmethod
    async def read(self, timeout: float) -> Any:
        """Return the next reply. Any interruption closes the link.

        An error reply is raised as `redis.ResponseError`, and leaves the link open.
        """

    @abstractmethod
    def is_open(self) -> bool:
        """False if the link was closed on this side, or was never connected."""

    @abstractmethod
    def is_usable(self) -> bool:
        """Check an idle link. False if the server has closed the link, as after a restart."""

    @abstractmethod
    def close(self) -> None: ...


class _Parser(redis.connection.DefaultParser):  # type: ignore[misc,valid-type]
    # Keep an error reply whole. redis-py would remove its code, and choose an exception class.
    parse_error = staticmethod(redis.ResponseError)


class BlockingLink(Link):
    """Its coroutines block the thread, and never suspend."""

    _connection: Any = None

    async def _connect(self, endpoint: Endpoint, server_name: str, timeout: float) -> None:
        self._socket_timeout = timeout
        new_tls_connection = None
        if endpoint.tls:
            context = tls.create_context(endpoint.tls)
            new_tls_connection = partial(private_apis.blocking_tls_connection, context, server_name)
        self._connection = self._new_connection(
            redis.connection,
            new_tls_connection,
            parser_class=_Parser,
            redis_connect_func=private_apis.attach_parser,
            retry=Retry(NoBackoff(), retries=0),
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
        )
        self._connection.connect()

    def _set_timeout(self, timeout: float) -> None:
        if abs(timeout - self._socket_timeout) <= _TIMEOUT_TOLERANCE_SECONDS:
            return  # a change costs a system call
        if sock := private_apis.blocking_socket(self._connection):
            self._socket_timeout = timeout
            sock.settimeout(timeout)

    async def send(self, commands: Sequence[Command], timeout: float) -> None:
        self._set_timeout(timeout)
        self._connection.send_packed_command([self._pack_commands(commands)], check_health=False)

    async def read(self, timeout: float) -> Any:
        self._set_timeout(timeout)
        return self._connection.read_response()

    def is_open(self) -> bool:
        connection = self._connection
        return connection is not None and private_apis.blocking_socket(connection) is not None

    def is_usable(self) -> bool:
        if self.was_just_used():
            return True
        self._socket_timeout = _UNKNOWN_TIMEOUT  # some releases of redis-py reset it in `can_read`
        try:
            # An idle link has nothing to read, unless the server has closed it.
            return self.is_open() and not self._connection.can_read(timeout=0)
        except failures.REDIS_ERRORS:
            return False

    def close(self) -> None:
        if self._connection:
            self._connection.disconnect()


class LinkPool:
    """Idle links, by address. A link belongs to one thread or task from `acquire` to `release`.

    Threads share a pool without a lock, because a deque's `pop` and `append` are atomic.
    """

    def __init__(self) -> None:
        self._idle: defaultdict[Address, deque[Link]] = defaultdict(deque)
        self._pid = os.getpid()

    def _pop(self, address: Address) -> Link | None:
        if self._pid != os.getpid():  # after a fork, the sockets belong to the parent
            self._idle = defaultdict(deque)
            self._pid = os.getpid()
        try:
            return self._idle[address].pop()
        except IndexError:
            return None

    def acquire(self, address: Address) -> Link | None:
        """Return a usable idle link, or None if the caller has to open a new link."""
        while (link := self._pop(address)) and not link.is_usable():
            link.close()
        return link

    def release(self, link: Link) -> None:
        if link.is_open():
            link.idle_since = time.monotonic()
            self._idle[link.address].append(link)

    def close(self, only_to: Address | None = None) -> None:
        """Close the idle links to one server, or to all servers."""
        addresses = [only_to] if only_to else list(self._idle)
        for address in addresses:
            while link := self._pop(address):
                link.close()


def call_password_function(function: Callable[[], object]) -> str | bytes:
    """Get the password for a new link from the user's function. This may block."""
    try:
        password = function()
    except Exception as error:  # name only the type, because the message may contain a secret
        raise failures.NotReady(f"the password function raised {type(error).__name__}") from error
    if inspect.iscoroutine(password):
        password.close()  # avoids the warning that it was never awaited
    if not isinstance(password, str | bytes):
        raise InvalidInput(
            f"the password function returned {type(password).__name__}, not a string",
            "It must be a plain function. Under asyncio it is called in a thread.",
        )
    return password
