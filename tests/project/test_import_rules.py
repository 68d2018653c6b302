"""Breaks each import rule of pyproject.toml in a copy of the source, to show that it can fail.

`make lint` checks that the real source keeps the rules.
"""

import shutil
import tomllib

import pytest

from tests.support.processes import ROOT, run

# The rule, the file to add an import to, that import, and what import-linter then reports.
VIOLATIONS = [
    ("layers", "storage/walks.py", "import qctl.ops.retry", "walks -> qctl.ops.retry"),
    ("layers", "aio.py", "import qctl.blocking", "qctl.aio -> qctl.blocking"),
    ("layers", "in_no_layer.py", "", "qctl.in_no_layer"),
    (
        "cli-uses-the-api",
        "cli/output.py",
        "import qctl.connection.store",
        "output -> qctl.connection.store",
    ),
    ("cli-libraries", "ops/retry.py", "import typer", "retry -> typer"),
    ("cli-libraries", "health/check.py", "import rich.table", "check -> rich"),
    ("textual", "cli/output.py", "import textual", "output -> textual"),
]


@pytest.mark.parametrize(("rule", "file", "statement", "report"), VIOLATIONS)
def test_a_violation_breaks_its_rule(tmp_path, rule, file, statement, report):
    shutil.copytree(ROOT / "qctl", tmp_path / "qctl", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    with open(tmp_path / "qctl" / file, "a") as source:
        print(statement, file=source)
    result = run(["lint-imports", "--no-cache", "--contract", rule], cwd=tmp_path, code=1)
    assert "0 kept, 1 broken" in result.out
    assert report in " ".join(result.out.split())


def test_every_rule_has_a_violation():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    assert {rule["id"] for rule in settings["contracts"]} == {rule for rule, *_ in VIOLATIONS}
