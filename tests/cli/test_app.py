"""What all commands share: help, global options, usage errors and exit codes."""

import re
import shlex
import socket
from collections import defaultdict

import pytest

import qctl as library
from qctl.cli import app, error_handling
from qctl.cli.filters import FilterOptions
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
    known_flags = {flag for param in command.params for flag in param.opts}
    for example in examples:
        _, _, last_qctl_call = example.rpartition("qctl ")
        qctl_arguments, _, _job_command = last_qctl_call.partition(" -- ")
        words = shlex.split(qctl_arguments)
        assert name.split()[-1] in words
        assert {word for word in words if word.startswith("-") and word != "-"} <= known_flags


@pytest.mark.parametrize("name", ["inspect", "retry", "move", "export", "purge"])
def test_the_filtering_commands_take_every_filter(name):
    flags = {flag for param in every_command()[name].params for flag in param.opts}
    assert {f"--{field.replace('_', '-')}" for field in FilterOptions._fields} <= flags


def test_a_flag_that_cannot_be_repeated_in_one_command_cannot_be_repeated_in_any():
    once_only_by_flag = defaultdict(set)
    for command in every_command().values():
        for param in command.params:
            is_own_option = param.param_type_name == "option" and param.expose_value
            if is_own_option and not param.multiple:
                once_only_by_flag[param.opts[0]].add(command.is_once_only(param.name))
    assert (once_only_by_flag["--grep"], once_only_by_flag["--limit"]) == ({True}, {False})
    # In `drain`, --batch is a number and names no batch.
    assert [flag for flag, values in once_only_by_flag.items() if len(values) > 1] == ["--batch"]


def test_global_options_work_before_and_after_the_command_and_override_variables(solo):
    global_options = ["--url", solo.url, "-n", solo.namespace, "--json"]
    publish = ["publish", "jobs", "x", "--id", "a"]
    variables = {"QCTL_NAMESPACE": "other"}
    assert qctl(*global_options, *publish, env=variables).record["status"] == "enqueued"
    assert qctl(*publish, *global_options, env=variables).record["status"] == "existing"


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
def test_a_server_that_never_replies_gets_only_one_connection(verb):
    with socket.create_server((HOST, 0)) as silent:
        url = f"redis://{HOST}:{silent.getsockname()[1]}"
        qctl(verb, "jobs", "-u", url, "--timeout", "200ms", code=6)
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_a_bug_is_exit_70_without_a_traceback(capfd):
    assert error_handling.run_and_report_errors(lambda: 1 / 0) == 70
    assert "a bug in qctl: ZeroDivisionError at test_app.py" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("command", "code"), [("claim jobs >&-", 2), ("export jobs >&-", 2), ("publish jobs <&-", 2)]
)
def test_a_closed_standard_stream_is_never_reused_for_the_redis_connection(own, command, code):
    own.fill("a")
    assert "cannot" in run(["sh", "-c", f"qctl {command}"], own.env, code=code).err
    assert own.counts() == {"pending": 1}
    run(["sh", "-c", "qctl work jobs --until-empty -- true 2>&-"], own.env)
    assert "errorstat_ERR" not in own.redis.info("errorstats")


@pytest.mark.parametrize(
    "command", ["pause", "resume", "config", "retry --all", "reclaim", "drain"]
)
def test_a_mistyped_queue_name_gets_a_suggestion(solo, command):
    solo.sibling("job").fill("a")
    result = solo.run(*command.split(), code=0 if command == "config" else 3)
    assert "no queue named jobs" in result.err and "Did you mean job?" in result.err
    assert not any(solo.snapshot().values())
