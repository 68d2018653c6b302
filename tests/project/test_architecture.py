"""Constants that Lua and Python share, lazy imports, and the names that the package exports."""

import importlib.util
import re
import sys

import typer

import qctl
from qctl.connection import scripts
from qctl.format import checks, keys
from tests.support.processes import run


def test_lua_and_python_agree_on_the_order_of_redis_keys_and_on_the_chunk_limits():
    source = "".join(
        scripts.read(f"lib.{n}")
        for n in ("queue", "settings.features", "index.pending_numbers", "history.waiters")
    )
    positions = re.findall(r"(\w+) = KEYS\[(\d+)\]", source)
    positions += [(name.lower(), at) for name, at in re.findall(r"(\w+)_POSITION = (\d+)", source)]
    positions.sort(key=lambda pair: int(pair[1]))
    assert positions == [(part, str(n)) for n, part in enumerate(("pending", *keys.PARTS), 1)]
    assert f"KEY_COUNT = {len(positions)}," in scripts.read("lib.queue")
    mebibytes = checks.CHUNK_BYTES // 1024**2
    bounds = f"COUNT = {checks.CHUNK_COUNT}, BYTES = {mebibytes} * 1024 * 1024"
    assert bounds in scripts.read("lib.util.bounds")


def test_only_top_loads_textual(solo):
    for arguments in (["--help"], ["top", "--help"], ["inspect"]):
        result = run([sys.executable, "-X", "importtime", "-m", "qctl", *arguments], solo.env)
        assert "typer" in result.err and "textual" not in result.err


def test_a_publish_loads_nothing_that_it_does_not_need(solo):
    result = run(
        [sys.executable, "-X", "importtime", "-m", "qctl", "publish", "jobs", "x"], solo.env
    )
    loaded = {line.rpartition("|")[2].strip().split(".")[0] for line in result.err.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"rich", "prometheus_client"}
    assert "pydantic" not in loaded or not typer.__version__.startswith("0.28")
    unneeded = "worker", "health", "foreign", "testing", "connection.asynchronous"
    unneeded += "format.entry", "input.thresholds"
    unneeded += (
        "ops.config",
        "ops.reclaim",
        "ops.retry",
        "ops.inspect",
        "ops.status",
        "ops.discover",
    )
    unneeded += "storage.listing", "storage.summary"
    assert all(importlib.util.find_spec(f"qctl.{name}") for name in unneeded)
    assert [name for name in unneeded if f" qctl.{name}" in result.err] == []


def test_the_package_exports_exactly_the_expected_names():
    expected = """
        Batch Claim ClaimLost Client Conflict InvalidInput Job Message NoResult NotDone NotDurable
        NotFound OutcomeUnknown PermanentFailure Policy Published QctlError Queue Reclaimed Refused
        Retried Schedule Snooze State Status Summary TimedOut Totals Unavailable Wedged Worker
        connect
    """
    assert [getattr(qctl, name).__name__ for name in qctl.__all__] == expected.split()
