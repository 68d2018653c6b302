"""The manual covers the whole interface, its links resolve, and its recipes work."""

import os
import re
import sys

import pytest

import qctl
import qctl.blocking
from qctl.cli import error_handling, global_options
from tests.release.interface import expanded_parameters
from tests.support.commands import every_command
from tests.support.docs import PAGES, code, section, shell, text_of
from tests.support.processes import QCTL, ROOT, run
from tests.support.rig import Rig, envelope


@pytest.mark.parametrize("name", every_command())
def test_the_reference_has_every_command_and_option(name):
    text = section("commands.md", name.split()[0]) + section("commands.md", "Filters")
    text += section("commands.md", "Options of every command")
    params = [*every_command()[name].params, *global_options.OPTIONS]
    options = {option for param in params for option in param.opts if option.startswith("--")}
    assert name in text
    assert {option for option in options if not re.search(rf"{option}(?![\w-])", text)} == set()


def test_the_reference_has_every_exit_code():
    documented = set(re.findall(r"^\| (\d+)", section("commands.md", "Exit codes"), re.M))
    assert documented >= {*map(str, error_handling.EXIT_CODES.values()), "8", "70"}


def test_the_python_page_has_every_name_and_parameter():
    text = text_of("python.md")
    classes = qctl.Client, qctl.Queue, qctl.blocking.Utopia, qctl.blocking.Schedules, qctl.Worker
    members = {m for cls in classes for m in vars(cls).items() if not m[0].startswith("_")}
    names = [*qctl.__all__, *qctl.testing.__all__, *(name for name, _ in members)]
    for function in (qctl.connect, qctl.Worker, *(m for _, m in members if callable(m))):
        names += [each.name for each in expanded_parameters(function) if each.name != "self"]
    assert [name for name in names if not re.search(rf"\b{name}\b", text)] == []


def test_the_python_examples_run(solo, tmp_path):
    *programs, test = code(text_of("python.md"), "python")

    def output_of(program):
        (tmp_path / "example.py").write_text(program)
        return run([sys.executable, tmp_path / "example.py"], solo.env).out

    assert list(map(output_of, programs)) == [
        "enqueued\nwelcome-42 1 {'to': 'ada'}\n",
        "may\n",
        "sending welcome-43\n",
        "6 words\n",
        "['atlas', 'atlas#2']\n",
        "reporting on May\n",
    ]
    (tmp_path / "test_example.py").write_text(test)
    assert "1 passed" in run([sys.executable, "-m", "pytest"], cwd=tmp_path).out


def test_the_manual_has_the_code_of_every_finding():
    source = "".join(path.read_text() for path in (ROOT / "qctl" / "health").glob("*.py"))
    codes = set(
        re.findall(
            r'yield (?:[^"\n]*|.*"(?:note|warning|critical|unknown)"[^"\n]*), "([a-z-]+)",', source
        )
    )
    manual = "".join(text_of(page) for page in ("health.md", "foreign.md", "appwrite.md"))
    assert len(codes) > 30
    assert [topic for topic in codes if f"`{topic}`" not in manual] == []


def test_the_workers_page_has_every_event():
    source = "".join(path.read_text() for path in (ROOT / "qctl" / "worker").rglob("*.py"))
    events = set(re.findall(r'log\.(?:event\(|about\(job, )"(\w+)"', source))
    assert len(events) > 10
    assert [name for name in events if f"`{name}`" not in section("workers.md", "The log")] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_every_relative_link_and_anchor_exists(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [each.lower().replace(" ", "-").replace("'", "") for each in headings]


def test_the_development_page_names_files_that_exist():
    paths = re.findall(r"`([\w/]+/[\w.]*)`", text_of("development.md"))
    folders = ["", "qctl", "lua", "lua/lib", "tests"]
    assert len(paths) > 50
    assert [p for p in paths if not any((ROOT / folder / p).exists() for folder in folders)] == []


def test_the_deploy_hook_publishes_once_through_a_lost_reply(solo, tmp_path):
    deploys = solo.sibling("deploys")
    proxy = deploys.proxy()
    proxy.drop_reply("publish")
    variables = {"QCTL_URL": proxy.url, "RELEASE": "v7"}
    result = shell(deploys, "recipes.md", "A deploy hook", tmp_path, variables)
    assert ("outcome unknown" in result.err, result.out) == (True, "existing deploy-v7\n")
    assert [claim.json() for claim in deploys.consume()] == [{"release": "v7"}]
    deploys.queue.publish("other", id="deploy-v8")
    shell(deploys, "recipes.md", "A deploy hook", tmp_path, {"RELEASE": "v8"}, code=4)


def test_the_backfill_can_be_run_again(solo, tmp_path):
    for count in (2, 3):
        lines = (f'{{"user":{{"id":{n}}}}}\n' for n in range(count))
        (tmp_path / "users.jsonl").write_text("".join(lines))
        shell(solo, "recipes.md", "A backfill", tmp_path)
    assert solo.sibling("reindex").ids() == [f"reindex-v2-{n}" for n in range(3)]


def test_the_claim_loop_recipe_acks_and_rejects(solo, tmp_path):
    mail = solo.sibling("mail")
    mail.queue.config(max_attempts=1)
    mail.fill(["good", "bad"])
    (tmp_path / "send-mail").write_text("#!/bin/sh\ngrep -q good || exit 9\n")
    (tmp_path / "send-mail").chmod(0o755)
    shell(mail, "recipes.md", "A claim and ack loop", tmp_path)
    assert [(message.id, message.reason) for message in mail.queue.messages()] == [
        ("bad", "exit 9")
    ]


def test_the_cron_lines_are_silent_in_crons_own_environment(box, tmp_path):
    (crontab,) = code(section("recipes.md", "A cron sweep"), "crontab")
    with Rig(box.standalone(), "mail", "qctl") as mail:
        mail.expired("a")
        fields = {"envelope": envelope("old"), "id": "old"}
        mail.redis.xadd(mail.keys["failed"], fields, id="1-0")
        mail.external_pushes = 1
        crontab = crontab.replace("/usr/local/bin", os.path.dirname(QCTL))
        variables = [f"HOME={tmp_path}", "PATH=/usr/bin:/bin", "SHELL=/bin/sh"]
        for line in crontab.replace("redis://redis.internal", mail.url).splitlines():
            if re.match(r"\w+=", line):
                variables.append(line)
                continue
            assert any(each.startswith("QCTL_URL=") for each in variables)
            command = re.split(r"(?<!\\)%", line.split(maxsplit=5)[5])[0].replace("\\%", "%")
            result = run(["env", "-i", *variables, "/bin/sh", "-c", command], cwd=tmp_path)
            assert result.out + result.err == ""
        assert (mail.ids(None), len(list(tmp_path.glob("failed-2???-??-??.jsonl")))) == (["a"], 1)


@pytest.mark.skipif(sys.platform != "linux", reason="systemd exists only there")
def test_systemd_accepts_the_documented_unit_and_rejects_a_broken_unit(tmp_path):
    def complaints(text):
        (tmp_path / "videos.service").write_text(text.replace("/usr/local/bin/qctl", QCTL))
        result = run(["systemd-analyze", "verify", tmp_path / "videos.service"], code=None)
        return result.code, [line for line in result.err.splitlines() if "videos" in line]

    (unit,) = code(text_of("recipes.md"), "ini")
    assert complaints(unit) == (0, [])
    assert complaints(unit.replace("KillMode=mixed", "KillMode=gently"))[1]
