"""Runs each function of `private_apis` against the installed redis-py and a real server.

If a release of redis-py renames or drops a private name that qctl uses, a test here fails.
"""

import asyncio
import inspect
import socket
import ssl
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import pytest
import redis
import redis.asyncio
import trustme

from qctl.connection import private_apis
from qctl.connection.links import NO_DRIVER_INFO
from qctl.testing.sandbox import HOST, Sandbox, free_port

CERTIFIED_NAME = "redis.test"  # never looked up: every connection goes to HOST


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def tls_port():
    return free_port()


@pytest.fixture(scope="module")
def server(authority, tls_port):
    """A server with a plain port, and a TLS port whose certificate is for CERTIFIED_NAME only."""
    with Sandbox() as box:
        pem = str(box.folder / "server.pem")
        authority.issue_cert(CERTIFIED_NAME).private_key_and_cert_chain_pem.write_to_path(pem)
        tls_options = ["--tls-port", str(tls_port), "--tls-auth-clients", "no"]
        yield box.server(*tls_options, "--tls-cert-file", pem, "--tls-key-file", pem)


@pytest.fixture
def tls_context(authority):
    context = ssl.create_default_context()
    authority.configure_trust(context)
    return context


def options_for(port):
    return {"host": HOST, "port": port, "protocol": 2, "socket_timeout": 10, **NO_DRIVER_INFO}


@contextmanager
def connected(connection):
    try:
        connection.connect()
        yield connection
    finally:
        connection.disconnect()


@asynccontextmanager
async def connected_async(connection):
    try:
        await connection.connect()
        yield connection
    finally:
        await connection.disconnect()


def blocking_connection(server, **options):
    return redis.Connection(**options_for(server.port), **options)


def asyncio_connection(server, **options):
    return redis.asyncio.Connection(**options_for(server.port), **options)


def request(connection, *command):
    connection.send_command(*command)
    return connection.read_response()


async def request_async(connection, *command):
    await connection.send_command(*command)
    return await connection.read_response()


def test_attach_parser_replaces_the_handshake_of_a_blocking_connection(server):
    connection = blocking_connection(
        server, redis_connect_func=private_apis.attach_parser, client_name="set-by-handshake"
    )
    with connected(connection):
        assert request(connection, "PING") == b"PONG"
        assert request(connection, "CLIENT", "GETNAME") is None


def test_attach_parser_replaces_the_handshake_of_an_asyncio_connection(server):
    async def attach(connection):
        private_apis.attach_parser(connection)

    async def main():
        connection = asyncio_connection(
            server, redis_connect_func=attach, client_name="set-by-handshake"
        )
        async with connected_async(connection):
            assert await request_async(connection, "PING") == b"PONG"
            assert await request_async(connection, "CLIENT", "GETNAME") is None

    asyncio.run(main())


def test_blocking_socket_is_none_unless_the_connection_is_open(server):
    connection = blocking_connection(server)
    assert private_apis.blocking_socket(connection) is None
    with connected(connection):
        sock = private_apis.blocking_socket(connection)
        assert isinstance(sock, socket.socket)
        assert sock.getpeername() == (HOST, server.port)
    assert private_apis.blocking_socket(connection) is None


def test_blocking_socket_sets_the_timeout_of_a_read(server):
    with connected(blocking_connection(server)) as connection:
        private_apis.blocking_socket(connection).settimeout(0.05)
        with pytest.raises(redis.TimeoutError):
            request(connection, "BLPOP", "empty", 5)  # would end within the original timeout


def test_blocking_tls_connection_checks_the_given_name(server, tls_port, tls_context):
    def connection_to(name):
        return private_apis.blocking_tls_connection(tls_context, name, **options_for(tls_port))

    with connected(connection_to(CERTIFIED_NAME)) as connection:
        assert request(connection, "PING") == b"PONG"
    with pytest.raises(redis.ConnectionError, match="mismatch"):
        connection_to("other.test").connect()


def test_asyncio_tls_connection_checks_the_given_name(server, tls_port, tls_context):
    def connection_to(name):
        return private_apis.asyncio_tls_connection(tls_context, name, **options_for(tls_port))

    async def main():
        async with connected_async(connection_to(CERTIFIED_NAME)) as connection:
            assert await request_async(connection, "PING") == b"PONG"
        with pytest.raises(redis.ConnectionError, match="mismatch"):
            await connection_to("other.test").connect()

    asyncio.run(main())


@pytest.mark.parametrize("has_hiredis", [True, False])
def test_asyncio_resp2_parser_class_reads_nil_replies(server, monkeypatch, has_hiredis):
    if has_hiredis and not private_apis.HIREDIS_AVAILABLE:
        pytest.skip("this redis-py does not accept the installed hiredis")
    monkeypatch.setattr(private_apis, "HIREDIS_AVAILABLE", has_hiredis)

    async def main():
        parser_class = private_apis.asyncio_resp2_parser_class()
        async with connected_async(asyncio_connection(server, parser_class=parser_class)) as opened:
            assert await request_async(opened, "GET", "missing") is None
            assert await request_async(opened, "BLPOP", "empty", 0.01) is None

    asyncio.run(main())


def test_stream_writer_writes_to_the_server_and_is_none_unless_open(server):
    async def main():
        connection = asyncio_connection(server)
        assert private_apis.stream_writer(connection) is None
        async with connected_async(connection):
            writer = private_apis.stream_writer(connection)
            assert isinstance(writer, asyncio.StreamWriter)
            writer.write(b"PING\r\n")
            assert await connection.read_response() == b"PONG"
        assert private_apis.stream_writer(connection) is None

    asyncio.run(main())


def test_is_at_eof_once_the_server_has_closed_the_connection(server):
    async def main():
        async with connected_async(asyncio_connection(server)) as connection:
            client_id = await request_async(connection, "CLIENT", "ID")
            assert not private_apis.is_at_eof(connection)
            server.command("CLIENT", "KILL", "ID", client_id)
            async with asyncio.timeout(10):
                while not private_apis.is_at_eof(connection):
                    await asyncio.sleep(0.01)

    asyncio.run(main())


def test_detach_streams_makes_redis_py_see_a_closed_connection(server):
    def streams_of(connection):
        stream_types = (asyncio.StreamReader, asyncio.StreamWriter)
        return [value for _, value in inspect.getmembers(connection) if type(value) in stream_types]

    async def main():
        async with connected_async(asyncio_connection(server)) as connection:
            writer = private_apis.stream_writer(connection)
            assert len(streams_of(connection)) == 2
            private_apis.detach_streams(connection)
            writer.transport.abort()
            assert not connection.is_connected
            assert streams_of(connection) == []  # an assignment to a stale name would leave them

    asyncio.run(main())


def test_every_function_has_a_test():
    source = Path(__file__).read_text()
    functions = [name for name, _ in inspect.getmembers(private_apis, inspect.isfunction)]
    assert functions
    assert [name for name in functions if f"def test_{name}_" not in source] == []
