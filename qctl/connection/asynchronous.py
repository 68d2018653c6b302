"""The link and the transport for asyncio. All decisions are those of the blocking ones."""

import asyncio
import contextlib
import select
import ssl
import time
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import redis
import redis.asyncio.connection
from redis._parsers import _AsyncHiredisParser, _AsyncRESP2Parser
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.utils import HIREDIS_AVAILABLE

from qctl.connection import tls
from qctl.connection.links import Command, Link
from qctl.connection.transport import Call, Transport
from qctl.connection.urls import Endpoint

T = TypeVar("T")

_CALLS_AT_ONCE = 64  # each needs a connection, and a gather of thousands must not open thousands


# Beside a hiredis that it finds too old, redis-py's default is for RESP3, and hangs on a nil reply.
_Resp2Parser: Any = _AsyncHiredisParser if HIREDIS_AVAILABLE else _AsyncRESP2Parser


class _Parser(_Resp2Parser):  # type: ignore[misc]
    parse_error = staticmethod(redis.ResponseError)


async def _attach_parser(connection: Any) -> None:
    connection._parser.on_connect(connection)


class _Secure(redis.asyncio.connection.Connection):
    def __init__(self, context: ssl.SSLContext, name: str, **options: Any) -> None:
        super().__init__(**options)
        self._tls = {"ssl": context, "server_hostname": name}

    def _connection_arguments(self) -> dict[str, Any]:
        return {**super()._connection_arguments(), **self._tls}


class AsyncioLink(Link):
    _connection: Any = None

    async def _connect(self, endpoint: Endpoint, name: str, wait: float) -> None:
        context = await asyncio.to_thread(tls.context, endpoint.tls) if endpoint.tls else None
        self._loop = asyncio.get_running_loop()
        self._connection = self._new_connection(
            redis.asyncio.connection,
            context and partial(_Secure, context, name),
            parser_class=_Parser,
            redis_connect_func=_attach_parser,
            retry=Retry(NoBackoff(), 0),
            # Its own timeouts go through wait_for, which can swallow a cancellation.
            socket_timeout=None,
            socket_connect_timeout=None,
        )
        async with self._within(wait):
            await self._connection.connect()

    @contextlib.asynccontextmanager
    async def _within(self, wait: float) -> AsyncIterator[None]:
        writer = self._connection._writer
        try:
            async with asyncio.timeout(wait):
                yield
        except redis.ResponseError:
            raise
        except BaseException as error:
            if writer:  # redis-py's own close would still send what is left in the buffer
                writer.transport.abort()
            self.close()
            if isinstance(error, TimeoutError):
                raise redis.TimeoutError(f"Timeout waiting for {self.address}") from None
            raise

    async def send(self, commands: Sequence[Command], wait: float) -> None:
        """It goes out during the read. A failure here could not tell how much Redis has got."""
        packed = self._packed(commands)
        self._connection._writer.write(*packed)

    async def read(self, wait: float) -> Any:
        async with self._within(wait):
            return await self._connection.read_response()

    def is_open(self) -> bool:
        return self._connection is not None and self._connection._writer is not None

    def is_usable(self) -> bool:
        if self._loop is not asyncio.get_running_loop() or not self.is_open():
            return False
        if self.is_fresh():
            return True
        writer = self._connection._writer
        if writer.is_closing() or self._connection._reader.at_eof():
            return False
        news = select.poll()  # that the loop has not seen yet
        news.register(writer.get_extra_info("socket"), select.POLLIN)
        return not news.poll(0)

    def close(self) -> None:
        if self.is_open():
            writer, self._connection._writer = self._connection._writer, None
            self._connection._reader = None
            with contextlib.suppress(RuntimeError):  # its loop is closed
                self._loop.call_soon_threadsafe(writer.transport.abort)


class AsyncioTransport(Transport):
    """Safe to share between tasks. A cancelled task closes its link, and repeats nothing."""

    new_link = AsyncioLink
    _turns: tuple[object, asyncio.Semaphore] | None = None

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def offload(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.to_thread(work, *arguments)

    def blocking(self) -> Transport:
        return Transport(self.settings)

    async def run(self, call: Call, sent: Link | None = None, started: float = 0) -> Any:
        if call.blocks or sent:
            return await super().run(call, sent)
        started, loop = time.monotonic(), asyncio.get_running_loop()
        if self._turns is None or self._turns[0] is not loop:
            self._turns = loop, asyncio.Semaphore(_CALLS_AT_ONCE)
        async with self._turns[1]:
            return await super().run(call, None, started)
