"""Every use of a private name of another library. All of them belong to redis-py.

Each function says why no public API will do on every supported release, from redis-py 5.2 to 8.
tests/connection/test_private_apis.py runs each function against the installed redis-py, so a
release that changes one of these names fails a test.
"""

import asyncio
import socket
import ssl
from typing import Any

import redis.asyncio.connection
import redis.connection
from redis._parsers import _AsyncHiredisParser, _AsyncRESP2Parser
from redis.utils import HIREDIS_AVAILABLE


def attach_parser(connection: Any) -> None:
    """Make a new connection's parser read from its socket. Works for blocking and asyncio.

    The public `on_connect` does this too. But it also sends redis-py's own login and handshake,
    which `Link.open` replaces.
    """
    connection._parser.on_connect(connection)


def blocking_socket(connection: Any) -> socket.socket | None:
    """Return the socket of a blocking connection, or None if the connection is closed.

    redis-py 5.2 has no public way to ask whether such a connection is open, nor to change the
    timeout of one that is open.
    """
    sock: socket.socket | None = connection._sock
    return sock


def blocking_tls_connection(context: ssl.SSLContext, server_name: str, **options: Any) -> Any:
    """Return a blocking connection that uses `context`, and expects the name `server_name`.

    redis-py's `SSLConnection` builds its own context, and expects the certificate to name the host
    that it connects to. Clusters and sentinels often announce IP addresses instead of names.
    """
    return _BlockingTlsConnection(context, server_name, **options)


def asyncio_tls_connection(context: ssl.SSLContext, server_name: str, **options: Any) -> Any:
    """Like `blocking_tls_connection`, and for the same reason, but for asyncio."""
    return _AsyncioTlsConnection(context, server_name, **options)


def asyncio_resp2_parser_class() -> Any:
    """Return the class of redis-py's asyncio parser for the protocol RESP2.

    The only public name is `DefaultParser`. If redis-py finds the installed hiredis too old, that
    is a parser for RESP3, which hangs on RESP2's nil reply.
    """
    return _AsyncHiredisParser if HIREDIS_AVAILABLE else _AsyncRESP2Parser


def stream_writer(connection: Any) -> asyncio.StreamWriter | None:
    """Return the writer of an asyncio connection, or None if the connection is closed.

    No public method can abort a connection, give its socket, or write without waiting.
    `send_packed_command` waits for the buffer to drain, and an error during that wait does not
    show whether Redis has received the command.
    """
    writer: asyncio.StreamWriter | None = connection._writer
    return writer


def is_at_eof(connection: Any) -> bool:
    """Whether the event loop has seen the server close an open asyncio connection.

    The public `can_read_destructive` is a coroutine, and `LinkPool.acquire` cannot await.
    """
    return bool(connection._reader.at_eof())


def detach_streams(connection: Any) -> None:
    """Mark an asyncio connection as closed. The caller must abort the connection's transport.

    The public `disconnect` is a coroutine, so it cannot be called from outside the connection's
    event loop. It would also send any data that is still buffered.
    """
    connection._writer = None
    connection._reader = None


class _BlockingTlsConnection(redis.connection.Connection):
    def __init__(self, context: ssl.SSLContext, server_name: str, **options: Any) -> None:
        super().__init__(**options)  # type: ignore[no-untyped-call]
        self._tls_context = context
        self._tls_server_name = server_name

    def _connect(self) -> ssl.SSLSocket:  # overrides a private method
        with super()._connect() as plain:  # type: ignore[no-untyped-call]
            return self._tls_context.wrap_socket(plain, server_hostname=self._tls_server_name)


class _AsyncioTlsConnection(redis.asyncio.connection.Connection):
    def __init__(self, context: ssl.SSLContext, server_name: str, **options: Any) -> None:
        super().__init__(**options)
        self._tls_arguments = {"ssl": context, "server_hostname": server_name}

    def _connection_arguments(self) -> dict[str, Any]:  # overrides a private method
        return {**super()._connection_arguments(), **self._tls_arguments}
