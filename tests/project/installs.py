"""Installs qctl in each supported way, and runs the demo outside the checkout.

These tests need a package index, so only `make test-install` runs them.
"""

import shutil
import sys

import pytest

from tests.support.processes import ROOT, run


@pytest.fixture
def source(tmp_path):
    """A new git repository with a copy of the files that a build needs."""
    copy = tmp_path / "source"
    for name in ("qctl", "lua", "examples"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    author = ("-c", "user.name=qctl", "-c", "user.email=qctl@example.test")
    for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "all"]):
        run(["git", *words], cwd=copy)
    return copy


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_an_install_runs_the_demo(source, tmp_path, kind):
    package, venv = f"git+file://{source}", tmp_path / "venv"
    if kind != "git":
        run([sys.executable, "-m", "build", f"--{kind}", "--outdir", tmp_path / "dist", source])
        (package,) = (tmp_path / "dist").iterdir()
    run([sys.executable, "-m", "venv", "--without-pip", venv])
    run([sys.executable, "-m", "pip", "--python", venv / "bin" / "python", "install", package])
    shutil.rmtree(source)

    demo = f'PATH={venv}/bin:$PATH; qctl sandbox -- sh "$0"'
    shown = run(["sh", "-c", demo, ROOT / "examples" / "demo.sh"], cwd=tmp_path).out
    steps = [
        "enqueued",
        "existing",
        "conflict",
        "1 lease expired",
        "1 reclaimed",
        "lost ",
        "attempt=2",
    ]
    assert sorted(steps, key=shown.index) == steps
    assert list(venv.glob("lib/*/site-packages/qctl/py.typed"))
