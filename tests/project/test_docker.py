"""docker/start-cluster.sh and `make test-docker`, tested without a Docker engine."""

import contextlib
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from qctl.testing.sandbox import HOST, free_port, wait_until
from tests.support.engine import Engine, bindings
from tests.support.processes import ROOT, Background, qctl, run


def test_the_cluster_script_forms_a_cluster_that_keeps_its_data_through_a_restart(tmp_path):
    ports = [free_port() for _ in range(3)]
    command = ["sh", ROOT / "docker" / "start-cluster.sh", *ports]
    publish = ("publish", "jobs", "x", "--id", "a", "-u", f"redis://{HOST}:{ports[0]}")
    for status in ("enqueued", "existing"):
        with contextlib.closing(Background(command, {"BIND": HOST}, cwd=tmp_path)) as script:
            try:
                wait_until(lambda: "is formed" in script.out, "the cluster")
                assert qctl(*publish).out == f"{status} a\n"
            finally:
                script.signal(signal.SIGTERM)
                script.wait()


@pytest.mark.long
def test_the_suite_runs_through_testcontainers():
    with tempfile.TemporaryDirectory() as folder, Engine(Path(folder)) as engine:
        variables = {"DOCKER_HOST": engine.url, "TESTCONTAINERS_RYUK_DISABLED": "true"}
        command = [sys.executable, "-m", "pytest", "tests/ops/test_quarantine.py"]
        assert " passed" in run(command, variables | {"QCTL_TEST_DOCKER": "1"}, cwd=ROOT).out
        assert engine.running == {}
    published = [bindings(config) for config in engine.created.values()]
    assert sorted(map(len, published)) == [1, 3]
    for inside, outside in (pair for ports in published for pair in ports.items()):
        assert outside == [{"HostIp": HOST, "HostPort": inside.removesuffix("/tcp")}]
