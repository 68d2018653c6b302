import asyncio

import pytest

import qctl
from tests.support import servers


@pytest.fixture(params=["blocking", "asyncio"])
def publish(request):
    """A function that connects with the given arguments and publishes one message."""

    async def publish_async(*arguments, **options):
        async with qctl.aio.connect(*arguments, **options) as client:
            return await client.queue("jobs").publish("x")

    def publish(*arguments, **options):
        if request.param == "asyncio":
            return asyncio.run(publish_async(*arguments, **options))
        with qctl.connect(*arguments, **options) as client:
            return client.queue("jobs").publish("x")

    return publish


@pytest.mark.parametrize(
    ("variable", "error", "argument"),
    [
        ("QCTL_REPLICAS", qctl.NotDurable, {"replicas": 0}),
        ("QCTL_FSYNC", qctl.Refused, {"fsync": 0}),
    ],
)
def test_durability_comes_from_the_environment_unless_given(
    box, publish, monkeypatch, variable, error, argument
):
    for name, value in ((variable, "1"), ("QCTL_URL", box.standalone()), ("QCTL_TIMEOUT", "1s")):
        monkeypatch.setenv(name, value)
    with pytest.raises(error):
        publish()
    assert publish(**argument).status == "enqueued"


@pytest.mark.parametrize("variable", ["QCTL_REPLICAS", "QCTL_FSYNC", "QCTL_TIMEOUT"])
def test_an_invalid_environment_variable_is_named_in_the_error(publish, monkeypatch, variable):
    monkeypatch.setenv(variable, "maybe")
    with pytest.raises(qctl.InvalidInput, match=variable):
        publish()


def test_a_unix_socket_url_selects_the_database_and_user_and_a_wrong_password_is_refused(
    box, publish
):
    server = box.server("--unixsocket", "r.sock")
    server.command("ACL", "SETUSER", "ada", "on", ">sécret", "~*", "+@all")
    publish(f"unix://{server.folder}/r.sock?db=2&username=ada", password="sécret")
    assert set(servers.info(server, "keyspace")) == {"db2"}
    for url in (server.url, f"{server.url}?username=ada"):
        with pytest.raises(qctl.Refused, match="refused the login"):
            publish(url, password="wrong")


def test_a_password_function_is_called_again_for_each_connection(box):
    server, tokens = box.server("--requirepass", "first"), ["first"]
    with qctl.connect(server.url, password=lambda: tokens[-1]) as client:
        queue = client.queue("jobs")
        queue.publish("x")
        tokens.append("second")
        with server.client(password="first") as node:
            node.config_set("requirepass", "second")
            node.client_kill_filter(_type="normal", skipme=True)
        assert queue.inspect().pending == 1


def test_a_failing_password_function_is_retried_and_its_error_text_is_never_shown(box, publish):
    url, failures = box.server("--requirepass", "token").url, [OSError("SECRET")] * 2

    def token():
        if failures:
            raise failures.pop()
        return "token"

    assert publish(url, password=token).status == "enqueued"
    failures += [OSError("SECRET")] * 1000
    with pytest.raises(qctl.Unavailable, match="password function raised OSError") as caught:
        publish(url, password=token, timeout=0.1)
    assert "SECRET" not in str(caught.value)
    with pytest.raises(qctl.InvalidInput, match="returned coroutine"):
        publish(url, password=lambda: asyncio.sleep(0))
