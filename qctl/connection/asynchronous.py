"""The link and the transport for asyncio.

They replace only the steps that wait. Logins, retries and redirects are inherited from `Link` and
`Transport`.
"""

import asyncio
import contextlib
import select
import time
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import redis
import redis.asyncio.connection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from qctl.connection import private_apis, tls
from qctl.connection.links import Command, Link
from qctl.connection.transport import Call, Transport
from qctl.connection.urls import Endpoint

T = TypeVar("T")

# Each call in progress needs a connection, and a `gather` of thousands must not open thousands.
_MAX_CONCURRENT_CALLS = 64

_Resp2Parser: Any = private_apis.asyncio_resp2_parser_class()


class _Parser(_Resp2Parser):  # type: ignore[misc]
    parse_error = staticmethod(redis.ResponseError)  # as in links.py


async def _attach_parser(connection: Any) -> None:
    private_apis.attach_parser(connection)


class AsyncioLink(Link):
    """A link that can be used only in the event loop that opened it."""

    _connection: Any = None

    async def _connect(self, endpoint: Endpoint, server_name: str, timeout: float) -> None:
        new_tls_connection = None
        if endpoint.tls:
            context = await asyncio.to_thread(tls.create_context, endpoint.tls)  # it reads files
            new_tls_connection = partial(private_apis.asyncio_tls_connection, context, server_name)
        self._loop = asyncio.get_running_loop()
        self._connection = self._new_connection(
            redis.asyncio.connection,
            new_tls_connection,
            parser_class=_Parser,
            redis_connect_func=_attach_parser,
            retry=Retry(NoBackoff(), retries=0),
            # redis-py's own timeouts use `asyncio.wait_for`, which can swallow a cancellation.
            socket_timeout=None,
            socket_connect_timeout=None,
        )
        async with self._timeout_or_abort(timeout):
            await self._connection.connect()

    @contextlib.asynccontextmanager
    async def _timeout_or_abort(self, timeout: float) -> AsyncIterator[None]:
        """Limit the block's time. Any exception except an error reply aborts the connection."""
        writer = private_apis.stream_writer(self._connection)  # redis-py drops it after an error
        try:
            async with asyncio.timeout(timeout):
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

    async def send(self, commands: Sequence[Command], timeout: float) -> None:
        """Buffer the commands without waiting. The loop sends what is left during `read`.

        An error from `send` must mean that the command did not run. An error while waiting for the
        buffer to drain would not show how much of the command Redis has received.
        """
        packed = self._pack_commands(commands)
        writer = private_apis.stream_writer(self._connection)
        assert writer  # `_pack_commands` has checked that the link is open
        writer.write(packed)

    async def read(self, timeout: float) -> Any:
        async with self._timeout_or_abort(timeout):
            return await self._connection.read_response()

    def is_open(self) -> bool:
        return self._connection is not None and self._connection.is_connected

    def is_usable(self) -> bool:
        if self._loop is not asyncio.get_running_loop() or not self.is_open():
            return False
        if self.was_just_used():
            return True
        writer = private_apis.stream_writer(self._connection)
        if not writer or writer.is_closing() or private_apis.is_at_eof(self._connection):
            return False
        # The server may have closed the connection without the loop having noticed yet.
        readable = select.poll()
        readable.register(writer.get_extra_info("socket"), select.POLLIN)
        return not readable.poll(0)

    def close(self) -> None:
        if self._connection and (writer := private_apis.stream_writer(self._connection)):
            private_apis.detach_streams(self._connection)
            with contextlib.suppress(RuntimeError):  # the link's loop is closed
                self._loop.call_soon_threadsafe(writer.transport.abort)


class AsyncioTransport(Transport):
    """Safe to share between tasks. If a task is cancelled, its link closes. Nothing is resent."""

    link_class = AsyncioLink
    # A semaphore works in only one event loop, so it is replaced when another loop makes a call.
    _loop_and_semaphore: tuple[asyncio.AbstractEventLoop, asyncio.Semaphore] | None = None

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def offload(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.to_thread(work, *arguments)

    def as_blocking(self) -> Transport:
        return Transport(self.settings)

    async def run(self, call: Call, sent_on: Link | None = None, started_at: float = 0) -> Any:
        # Calls that block in Redis could occupy the whole semaphore, so they are not limited. A
        # call that was sent ahead already has its connection.
        if call.block_seconds or sent_on:
            return await super().run(call, sent_on)
        started_at = time.monotonic()  # the wait for the semaphore counts toward the timeout
        loop = asyncio.get_running_loop()
        if self._loop_and_semaphore is None or self._loop_and_semaphore[0] is not loop:
            self._loop_and_semaphore = loop, asyncio.Semaphore(_MAX_CONCURRENT_CALLS)
        _, semaphore = self._loop_and_semaphore
        async with semaphore:
            return await super().run(call, None, started_at)
