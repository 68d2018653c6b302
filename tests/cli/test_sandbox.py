import contextlib
import json
import signal
import sys

import pytest

from qctl.testing.sandbox import wait_until
from tests.support import servers
from tests.support.processes import QCTL, Background, is_running, qctl


@pytest.mark.parametrize("flags", [[], ["--cluster"]])
def test_data_in_a_folder_outlives_the_sandbox(tmp_path, flags):
    sandbox = ("sandbox", *flags, "--dir", tmp_path / "data", "--", "qctl", "--json")
    qctl(*sandbox, "publish", "jobs", "x")
    assert qctl(*sandbox, "inspect", "jobs").record["pending"] == 1


def test_sandbox_returns_the_commands_exit_code_and_leaves_no_files(tmp_path):
    qctl("sandbox", "--", "sh", "-c", "exit 42", env={"TMPDIR": str(tmp_path)}, code=42)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "signal_number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL]
)
def test_sandbox_listens_on_loopback_only_and_cleans_up_after_any_signal(tmp_path, signal_number):
    # The command watches its parent, so that it ends even if the sandbox gets SIGKILL.
    script = "import os, time; print(os.environ['QCTL_URL'], flush=True); parent = os.getppid()\n"
    script += "while os.getppid() == parent: time.sleep(0.05)"
    command = [QCTL, "sandbox", "--", sys.executable, "-c", script]
    with contextlib.closing(Background(command, {"TMPDIR": str(tmp_path)})) as sandbox:
        wait_until(lambda: sandbox.out.endswith("\n"), "the URL")
        with servers.client(servers.ports_of(sandbox.out)[0]) as node:
            assert node.config_get("bind") == {"bind": "127.0.0.1"}
            pid = node.info("server")["process_id"]
        sandbox.signal(signal_number)
        wait_until(lambda: not is_running(pid) and not list(tmp_path.iterdir()), "the clean-up")


def test_without_a_command_sandbox_opens_a_shell():
    result = qctl("sandbox", env={"SHELL": "/bin/sh"}, stdin="qctl publish jobs x --json\n")
    assert json.loads(result.out)["status"] == "enqueued"
    assert "QCTL_URL=redis://127.0.0.1:" in result.err


def test_the_error_names_redis_server_if_it_is_not_installed(tmp_path):
    assert "redis-server" in qctl("sandbox", "--", "true", env={"PATH": str(tmp_path)}, code=6).err
