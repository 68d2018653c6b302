"""Follows the tutorial from top to bottom, in one folder and against one server."""

import re

from tests.support.docs import code, text_of
from tests.support.processes import run


def test_each_step_prints_what_the_tutorial_shows(solo, tmp_path):
    sections = re.split(r"^## ", text_of("tutorial.md"), flags=re.M)
    steps = [section for section in sections if code(section)]
    assert len(steps) == 4
    for step in steps:
        printed = run(["sh", "-ec", "".join(code(step))], solo.env, cwd=tmp_path).out
        (shown,) = code(step, "text")
        assert [line for line in shown.splitlines() if line not in printed] == []
    assert "reclaimed" in printed
    assert solo.sibling("mail").counts() == {}
