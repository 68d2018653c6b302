import ast
import re
import sys

import typer

import qctl
from qctl.connection import scripts
from qctl.format import checks, keys
from tests.support.processes import ROOT, run

# A module may import from its own layer and from those after it.
LAYERS = [
    {"__main__", "cli"},
    {"testing"},
    {"worker"},
    {"client", "queue", "utopia"},
    {"aio"},
    {"health"},
    {"monitor"},
    {"foreign"},
    {"ops"},
    {"connection"},
    {"input"},
    {"format"},
    {"files", "models", "redaction", "text"},
    {"errors"},
]
LAYER_OF = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imports():
    for path in (ROOT / "qctl").rglob("*.py"):
        module = path.relative_to(ROOT / "qctl").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())) if module != "__init__" else ():
            if isinstance(node, ast.ImportFrom):
                yield from ((module, f"{node.module}.{a.name}".split(".")) for a in node.names)
            elif isinstance(node, ast.Import):
                yield from ((module, alias.name.split(".")) for alias in node.names)


def test_imports_run_one_way():
    own = {(module, path[1]) for module, path in imports() if path[0] == "qctl" and path[1:]}
    assert {(a, b) for a, b in own if b != "__version__" and LAYER_OF[a] > LAYER_OF[b]} == set()


def test_the_command_line_reaches_redis_only_through_the_public_face():
    inner = {"connection", "foreign", "health", "monitor", "ops"}
    used = {path[-1] for module, path in imports() if module == "cli" and inner & set(path[1:2])}
    results = {"Deleted", "Imported", "Orphan", "Overview", "PublishedLines", "Purged"}
    results |= {"Event", "Moved", "Report", "Rescue", "Story", "Stuck", "Surveyed"}
    results |= {"Policy", "Reclaimed", "Retried", "Activity", "Durations", "ReasonGroup"}
    results |= {"Finding", "Judged", "Summary"}
    assert used == {
        *results,
        "Rescued",
        "Wanted",
        "age_rule",
        "worst_first",
        "DEFAULT_URL",
        "Password",
        "parse_replicas",
        "parse_timeout",
    }
    for path in (ROOT / "qctl" / "cli").rglob("*.py"):
        assert not re.search(r"(?<!self)\._(source|store|transport)\b", path.read_text()), path


def test_lua_and_python_agree_on_the_order_of_keys_and_on_the_bounds():
    source = "".join(
        scripts.read(f"lib.{n}")
        for n in ("queue", "settings.features", "index.pending_numbers", "history.waiters")
    )
    places = re.findall(r"(\w+) = KEYS\[(\d+)\]", source)
    places += [(name.lower(), at) for name, at in re.findall(r"(STATS|WAITS) = (\d+)", source)]
    places.sort(key=lambda place: int(place[1]))
    assert places == [(part, str(n)) for n, part in enumerate(("pending", *keys.PARTS), 1)]
    assert f"PARTS = {len(places)}," in scripts.read("lib.queue")
    mebibytes = checks.BATCH_BYTES // 1024**2
    bounds = f"COUNT = {checks.BATCH_COUNT}, BYTES = {mebibytes} * 1024 * 1024"
    assert bounds in scripts.read("lib.util.bounds")


def test_only_the_command_line_uses_typer_and_rich():
    assert {module for module, path in imports() if path[0] in ("typer", "rich")} == {"cli"}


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
    heavy = "worker", "health", "monitor", "foreign", "testing", "connection.asynchronous"
    heavy += "format.entry", "input.thresholds"
    heavy += "ops.config", "ops.listing", "ops.reclaim", "ops.retry", "ops.summary"
    assert [name for name in heavy if f" qctl.{name}" in result.err] == []


def test_the_exported_names_stay():
    expected = """
        Claim ClaimLost Client Conflict InvalidInput Job Message NoResult NotDone NotDurable
        NotFound OutcomeUnknown PermanentFailure Policy Published QctlError Queue Reclaimed Refused
        Retried Snooze State Status Summary TimedOut Totals Unavailable Wedged Worker connect
    """
    assert [getattr(qctl, name).__name__ for name in qctl.__all__] == expected.split()
