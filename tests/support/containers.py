"""Runs the shared standalone server and cluster in containers, for `make test-docker`."""

import contextlib
import os
from pathlib import Path

import docker
import redis
from testcontainers.core.container import DockerContainer

from qctl.testing.sandbox import HOST, free_port, wait_until
from tests.support.servers import client

IMAGE = os.environ.get("QCTL_TEST_IMAGE", "redis:8")
START_CLUSTER = Path(__file__).parents[2] / "docker" / "start-cluster.sh"


def _container(ports, command):
    try:  # DockerContainer also connects to the engine, but its error is less clear
        docker.from_env().ping()
    except Exception as error:
        raise RuntimeError(f"make test-docker needs a Docker engine: {error}") from None
    container = DockerContainer(IMAGE).with_command(command)
    for port in ports:  # the same port inside and outside, as cluster nodes announce their ports
        container.ports[str(port)] = (HOST, port)  # with_bind_ports would open every interface
    return container


def _wait_until_ready(ports, is_ready):
    def all_are_ready():
        with contextlib.suppress(redis.RedisError):
            return all(is_ready(client(port)) for port in ports)

    wait_until(all_are_ready, "the container")


@contextlib.contextmanager
def standalone():
    """Start a standalone server in a container, and yield its URL."""
    port = free_port()
    with _container([port], ["redis-server", "--port", str(port), "--save", ""]):
        _wait_until_ready([port], lambda node: node.ping())
        yield f"redis://{HOST}:{port}"


@contextlib.contextmanager
def cluster():
    """Start a cluster of three nodes in one container, and yield its URL."""
    ports = [free_port() for _ in range(3)]
    container = _container(ports, ["sh", "/start-cluster.sh", *map(str, ports)])
    with container.with_volume_mapping(str(START_CLUSTER), "/start-cluster.sh"):
        _wait_until_ready(
            ports, lambda node: b"cluster_state:ok" in node.execute_command("CLUSTER", "INFO")
        )
        yield "redis+cluster://" + ",".join(f"{HOST}:{port}" for port in ports)
