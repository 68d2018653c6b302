import contextlib
import signal

from qctl.testing.sandbox import HOST, free_port, wait_until
from tests.support.processes import ROOT, Background, qctl


def test_the_cluster_script_forms_a_cluster_that_outlives_a_restart(tmp_path):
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
