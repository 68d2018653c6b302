"""Tab completion: the shell scripts, and the `qctl --complete` that they call."""

import contextlib
import socket
from functools import partial

import pytest

from qctl.testing.sandbox import HOST, wait_until
from tests.support.processes import ROOT, Terminal, qctl

FILES = {"bash": "qctl.bash", "zsh": "_qctl", "fish": "qctl.fish"}
FOLDER = ROOT / "completions"
SHELLS = {
    "bash": (["bash", "--norc", "-i"], f"source {FOLDER}/qctl.bash"),
    "zsh": (["zsh", "-fi"], f"fpath=({FOLDER} $fpath); autoload compinit; compinit -uD"),
    "fish": (["fish", "--no-config", "-i"], f"source {FOLDER}/qctl.fish"),
}


@pytest.mark.parametrize("shell", FILES)
def test_the_checked_in_scripts_match_the_generated_scripts(shell):
    assert (FOLDER / FILES[shell]).read_text() == qctl("completion", shell).out, "make completions"


def is_paused(rig, terminal):
    terminal.read()  # a shell stalls if nothing reads its output
    return rig.queue.config().paused


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_and_hostile_queue_names(solo, shell, tmp_path):
    hostile = solo.sibling(f"odd $(touch {tmp_path}/ran) `id` 'a\" * [b];x")
    for rig in (solo, hostile):
        rig.fill("a")
    command, setup = SHELLS[shell]
    variables = {"HOME": str(tmp_path), "QCTL_URL": solo.url}
    with contextlib.closing(Terminal(command, variables)) as terminal:
        # "SET" appears only once the setup has run, and never in the echo of the typed line.
        terminal.type(f"{setup}; echo set$PATH | cut -c-3 | tr a-z A-Z\n")
        terminal.expect("SET")
        for rig, start in ((solo, "jo"), (hostile, "od")):
            terminal.type(f"qctl paus\t--namesp\t{solo.namespace} {start}\t\n")
            wait_until(partial(is_paused, rig, terminal), "the pause")
    assert not (tmp_path / "ran").exists()


def test_states_and_subcommands_complete():
    assert qctl("--complete", "retry", "jobs", "--state", "").out.split() == [
        "failed",
        "quarantined",
        "delayed",
    ]
    assert qctl("--complete", "config", "jobs", "--on-key-failure", "").out == "block\nskip\n"
    assert qctl("--complete", "utopia", "re").out.split() == ["reclaim", "retry"]


@pytest.mark.parametrize(
    ("words", "candidates"),
    [
        (["publish", "jobs", "--separator", ""], ["comma", "semicolon", "tab"]),
        (["publish", "jobs", "--file", ""], [":files"]),
        (["publish", "jobs", ""], []),
        (["--password-file", "pa"], [":files"]),
        (["work", "jobs", "--", "./send", "--ver"], [":files"]),
        (["sandbox", "--", ""], [":files"]),
        (["completion", ""], ["bash", "zsh", "fish"]),
        (["purge", "jobs", "--gr"], ["--grep"]),
    ],
)
def test_each_parameter_completes_to_the_values_that_it_declares(words, candidates):
    assert qctl("--complete", *words).out.splitlines() == candidates


def test_the_options_of_work_complete(solo):
    solo.fill("a")
    for option in ("--also", "--then"):
        assert solo.qctl("--complete", "work", "a", option, "").out == "jobs\n"
    assert solo.qctl("--complete", "work", "a", "--on-outage", "").out == "continue\nstop\n"


def test_a_server_that_never_replies_gives_no_names_and_no_error():
    with socket.create_server((HOST, 0)) as silent:
        url = f"redis://{HOST}:{silent.getsockname()[1]}"
        result = qctl("--complete", "--timeout", "1h", "-u", url, "inspect", "")
    assert (result.out, result.err) == ("", "")


def test_the_target_of_a_move_and_negated_flags_complete(solo):
    solo.fill("a")
    assert solo.qctl("--complete", "move", "x", "--to", "j").out == "jobs\n"
    assert solo.qctl("--complete", "config", "jobs", "--no").out == "--no-track\n"
