"""Mutation testing: removes each write from the Lua in turn, and checks that a test then fails.

It works on copies of the repository. A first run of the tests records which tests reach each write.
"""

import argparse
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, groupby
from pathlib import Path
from typing import NamedTuple

from tests.mutation import writes
from tests.support.processes import ROOT

# The first round for a write runs only this many seconds of tests. Merely collecting all the tests
# that reach the write would take longer.
_FIRST_ROUND_SECONDS = 2


class Test(NamedTuple):
    id: str
    seconds: float
    words: set


def copy_repository(parent):
    copy = Path(tempfile.mkdtemp(dir=parent))
    shutil.copytree(ROOT, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "bench"))
    return copy


def run_pytest(tree, arguments, **variables):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.mutation.plugin", *arguments]
    env = os.environ | {"PYTHONPATH": str(tree), **variables}
    return subprocess.run(command, cwd=tree, env=env, capture_output=True, text=True)


def tests_that_reach(all_writes, folder, paths):
    """Run the tests with every write logged, and return the tests that reach each write."""
    tree, reach_file, tests = copy_repository(folder), folder / "reach.jsonl", defaultdict(list)
    for file, numbered in groupby(enumerate(all_writes), lambda each: each[1].file):
        (tree / file).write_text(
            writes.with_writes_logged((tree / file).read_text(), list(numbered))
        )
    run_pytest(tree, ["-n", "4", *paths], QCTL_TEST_REACH=str(reach_file))
    for id, seconds, words, numbers in map(json.loads, reach_file.read_text().splitlines()):
        for number in numbers:
            tests[all_writes[number]].append(Test(id, seconds, set(words)))
    return tests


def likeliest_first(write, tests):
    """Sort the tests so that one is likely to fail soon when the write is removed.

    A test comes early if it is fast, and if its source shares rare words with the write. The
    further cases of a parametrized test come later, so that other test functions get their turn.
    """
    words = set(re.findall("[a-z]+", f"{write.file} {write.text}".lower()))
    tests_per_word = Counter(word for test in tests for word in words & test.words)

    def cost(test):
        similarity = sum(math.log(len(tests) / tests_per_word[word]) for word in words & test.words)
        seconds = test.seconds + 0.05
        if "cluster" in test.id:
            seconds += 1
        return seconds / (1 + similarity) ** 2

    cases, ranked = Counter(), []
    for test in sorted(tests, key=cost):
        cases[function := test.id.partition("[")[0]] += 1
        ranked.append((cost(test) * cases[function] ** 2, test.id, test))
    return [test for *_, test in sorted(ranked)]


def first_failing_test(write, tests, folder, max_seconds):
    """Remove the write, and return the name of the first test that fails, or None."""
    tree = copy_repository(folder)
    (tree / write.file).write_text(
        writes.with_write_removed((tree / write.file).read_text(), write)
    )
    starts = list(zip(tests, accumulate((test.seconds for test in tests), initial=0), strict=False))
    try:
        for since, until in ((0, _FIRST_ROUND_SECONDS), (_FIRST_ROUND_SECONDS, max_seconds)):
            if chosen := {test.id: test.seconds for test, at in starts if since <= at < until}:
                (tree / "chosen").write_text(json.dumps(chosen))
                files = {id.partition("::")[0] for id in chosen}
                done = run_pytest(tree, ["-x", "--tb=no", *files], QCTL_TEST_CHOSEN="chosen")
                if done.returncode:
                    failed = re.search(r"^(?:FAILED|ERROR) (\S+::\w+)", done.stdout, re.MULTILINE)
                    assert failed, done.stdout + done.stderr
                    return failed[1]
        return None
    finally:
        shutil.rmtree(tree)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.mutation", description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="FILE[:LINE]",
        help="the writes to remove (default: all of lua/)",
    )
    parser.add_argument(
        "--tests", nargs="+", default=[], metavar="PATH", help="the tests to run (default: all)"
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=math.inf,
        help="the most seconds of tests to run for one write",
    )
    parser.add_argument(
        "--jobs", type=int, default=os.cpu_count(), help="how many writes to test at a time"
    )
    args = parser.parse_args()

    prefixes = tuple(f"{each}:" for each in args.only) if args.only else ""
    all_writes = [write for write in writes.find(ROOT) if str(write).startswith(prefixes)]
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(args.jobs) as pool:
        tests = tests_that_reach(all_writes, Path(name), args.tests)

        def is_caught(write):
            ranked = likeliest_first(write, tests[write])
            test = first_failing_test(write, ranked, Path(name), args.seconds)
            print(f"{write}\n  {test or f'NOT CAUGHT; {len(ranked)} tests reach it'}", flush=True)
            return test is not None

        caught = sum(pool.map(is_caught, all_writes))
    print(f"{len(all_writes)} writes, and the tests caught the removal of {caught}")
    if caught < len(all_writes) or not all_writes:
        sys.exit(1)


main()
