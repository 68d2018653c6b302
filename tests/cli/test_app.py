import re
import shlex
import socket

import pytest

import qctl as library
from qctl.cli import app, error_handling
from qctl.testing.sandbox import HOST
from tests.support.commands import every_command
from tests.support.processes import qctl, run


def test_version():
    assert qctl("--version").out == f"qctl {library.__version__}\n"


def test_help_is_grouped_by_task():
    shown = qctl("--help").out
    assert all(word in shown for word in (*app.PANELS, *app.COMMANDS))
    assert re.findall(r"^│ (\w+)", shown, re.MULTILINE)[:3] == ["publish", "work", "inspect"]
    assert "Usage: qctl ack [OPTIONS] QUEUE RECEIPT..." in qctl("ack", "-h").out


@pytest.mark.parametrize("name", every_command())
def test_each_command_has_an_example_with_options_that_exist(name):
    command = every_command()[name]
    examples = [line for line in command.help.splitlines() if line.strip().startswith("Example:")]
    assert examples
    known = {option for param in command.params for option in param.opts}
    for example in examples:
        words = shlex.split(example.rpartition("qctl ")[2].partition(" -- ")[0])
        assert name.split()[-1] in words
        assert {word for word in words if word.startswith("-") and word != "-"} <= known


def test_shared_options_work_before_and_after_the_name_and_beat_variables(solo):
    shared = ["--url", solo.url, "-n", solo.namespace, "--json"]
    other = {"QCTL_NAMESPACE": "other"}
    assert (
        qctl(*shared, "publish", "jobs", "x", "--id", "a", env=other).record["status"] == "enqueued"
    )
    assert (
        qctl("publish", "jobs", "x", "--id", "a", *shared, env=other).record["status"] == "existing"
    )


def test_an_unreachable_server_is_exit_6_in_two_lines():
    result = qctl("publish", "jobs", "x", "--timeout", "100ms", code=6)
    assert (result.out, len(result.err.splitlines())) == ("", 2)
    assert "did not run" in result.err


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        (["publsh"], {}, "publish"),
        (["ack", "jobs"], {}, "RECEIPT"),
        (["claim", "jobs", "--lease", "0"], {}, "longer than 0"),
        (["inspect"], {"QCTL_TIMEOUT": "soon"}, "QCTL_TIMEOUT"),
        (["inspect"], {"QCTL_URL": ""}, "URL is empty"),
        (["inspect"], {"QCTL_REPLICAS": "-1"}, "QCTL_REPLICAS"),
        (["inspect", "a{"], {}, "brace"),
        (["inspect", "jobs", "--since", "1798169188"], {}, "a time or seconds ago"),
        (["inspect", "jobs", "--until", "20270101"], {}, "a time or seconds ago"),
        (["completion"], {}, "bash, zsh, fish"),
        (["publish", "jobs", "{}\n{}"], {}, "--lines"),
    ],
)
def test_wrong_usage_is_exit_2(arguments, variables, cause):
    result = qctl(*arguments, env=variables, code=2)
    assert cause in result.err and len(result.err.splitlines()) <= 2


@pytest.mark.parametrize("verb", ["pause", "resume"])
def test_a_silent_server_is_waited_for_once(verb):
    with socket.create_server((HOST, 0)) as silent:
        url = f"redis://{HOST}:{silent.getsockname()[1]}"
        qctl(verb, "jobs", "-u", url, "--timeout", "200ms", code=6)
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_a_bug_is_exit_70_without_a_traceback(capfd):
    assert error_handling.guard(lambda: 1 / 0) == 70
    assert "a bug in qctl: ZeroDivisionError at test_app.py" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("command", "code"), [("claim jobs >&-", 2), ("export jobs >&-", 2), ("publish jobs <&-", 2)]
)
def test_a_closed_stream_is_never_confused_with_the_connection(own, command, code):
    own.fill("a")
    assert "cannot" in run(["sh", "-c", f"qctl {command}"], own.env, code=code).err
    assert own.counts() == {"pending": 1}
    run(["sh", "-c", "qctl work jobs --until-empty -- true 2>&-"], own.env)
    assert "errorstat_ERR" not in own.redis.info("errorstats")


@pytest.mark.parametrize(
    "command", ["pause", "resume", "config", "retry --all", "reclaim", "drain"]
)
def test_a_mistyped_queue_is_pointed_out(solo, command):
    solo.sibling("job").fill("a")
    result = solo.run(*command.split(), code=0 if command == "config" else 3)
    assert "no queue named jobs" in result.err and "Did you mean job?" in result.err
    assert not any(solo.snapshot().values())
