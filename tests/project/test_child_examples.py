"""Runs the manual's examples of long-lived children. frameworks.py runs the other recipes."""

import json

import pytest

from qctl import Worker
from tests.support.docs import examples
from tests.support.processes import run

PAGES = "children.md", "child-protocol.md", "frameworks.md", "from-celery-or-rq.md"
EXAMPLES = {name: code for name, code in examples().items() if name.startswith(PAGES)}
FILE_AND_OUTPUT = {
    "children.md: A Python function": ("tasks.py", "sending to ada\n"),
    "children.md: A program in any language": ("child.py", "sending to ada\n"),
    "from-celery-or-rq.md: Several kinds of job": ("jobs.py", "ada: 3 days left\n"),
}
DJANGO, FASTAPI, SENTRY, TRACING = (
    f"frameworks.md: {name}" for name in ("Django", "FastAPI", "Sentry", "Tracing")
)
PROTOCOL = "child-protocol.md: The child protocol"


def test_every_example_of_these_pages_is_tested():
    with_commands = [*FILE_AND_OUTPUT, DJANGO, FASTAPI, SENTRY]
    tested = {*with_commands, *(f"{name} 2" for name in with_commands), TRACING, PROTOCOL}
    assert set(EXAMPLES) == tested


@pytest.mark.parametrize("name", FILE_AND_OUTPUT)
def test_a_saved_file_runs_its_job(solo, tmp_path, name):
    file, output = FILE_AND_OUTPUT[name]
    (tmp_path / file).write_text(EXAMPLES[name])
    assert run(["sh", "-ec", EXAMPLES[f"{name} 2"]], solo.env, cwd=tmp_path).out.endswith(output)


def test_the_tracing_example_prints_the_traceparent(solo):
    assert run(["sh", "-ec", EXAMPLES[TRACING]], solo.env).out.endswith("-b7ad6b7169203331-01\n")


def test_the_lines_of_the_protocol_are_those_of_a_real_exchange(solo, tmp_path):
    message, *answers = EXAMPLES[PROTOCOL].splitlines()
    solo.queue.publish({"to": "ada"}, id="welcome-42", track=True)
    script = f"""read -r line || exit; echo "$line" >{tmp_path}/line; printf '%s\\n' "$@" >&3"""
    Worker(solo.queue, ["sh", "-c", script, "sh", *answers], persistent=True, max_jobs=1).run()
    assert list(json.loads((tmp_path / "line").read_text())) == list(json.loads(message))
    assert solo.queue.wait("welcome-42").result == b"sent"
    assert [claim.json() for claim in solo.sibling("audit").consume()] == [{"mailed": "ada"}]
