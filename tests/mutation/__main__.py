"""Removes each write from the Lua in turn, and names those that no test misses.

It works on copies of the tree. One run of the tests first notes which of them reach each write.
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

_FIRST_GO = 2  # seconds of tests, since collecting all that reach a write takes longer


class Test(NamedTuple):
    id: str
    seconds: float
    words: set


def copy_of_the_tree(parent):
    copy = Path(tempfile.mkdtemp(dir=parent))
    shutil.copytree(ROOT, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "bench"))
    return copy


def run_pytest(tree, arguments, **variables):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.mutation.plugin", *arguments]
    env = os.environ | {"PYTHONPATH": str(tree), **variables}
    return subprocess.run(command, cwd=tree, env=env, capture_output=True, text=True)


def tests_that_reach(found, folder, paths):
    tree, notes, tests = copy_of_the_tree(folder), folder / "reach.jsonl", defaultdict(list)
    for file, numbered in groupby(enumerate(found), lambda each: each[1].file):
        (tree / file).write_text(writes.logging((tree / file).read_text(), list(numbered)))
    run_pytest(tree, ["-n", "4", *paths], QCTL_TEST_REACH=str(notes))
    for id, seconds, words, numbers in map(json.loads, notes.read_text().splitlines()):
        for number in numbers:
            tests[found[number]].append(Test(id, seconds, set(words)))
    return tests


def likeliest_first(write, tests):
    """Those that are quick and share its rarer words, and each function before its other cases."""
    words = set(re.findall("[a-z]+", f"{write.file} {write.text}".lower()))
    users = Counter(word for test in tests for word in words & test.words)

    def cost(test):
        kinship = sum(math.log(len(tests) / users[word]) for word in words & test.words)
        return (test.seconds + 0.05 + ("cluster" in test.id)) / (1 + kinship) ** 2

    cases, ranked = Counter(), []
    for test in sorted(tests, key=cost):
        cases[function := test.id.partition("[")[0]] += 1
        ranked.append((cost(test) * cases[function] ** 2, test.id, test))
    return [test for *_, test in sorted(ranked)]


def first_to_miss(write, tests, folder, most_seconds):
    tree = copy_of_the_tree(folder)
    (tree / write.file).write_text(writes.without((tree / write.file).read_text(), write))
    starts = list(zip(tests, accumulate((test.seconds for test in tests), initial=0), strict=False))
    try:
        for since, until in ((0, _FIRST_GO), (_FIRST_GO, most_seconds)):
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
    parser.add_argument("--only", nargs="+", metavar="FILE[:LINE]", help="default: all of lua/")
    parser.add_argument("--tests", nargs="+", default=[], metavar="PATH", help="default: all")
    parser.add_argument("--seconds", type=float, default=math.inf, help="of tests for one write")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    given = parser.parse_args()

    prefixes = tuple(f"{each}:" for each in given.only) if given.only else ""
    found = [write for write in writes.find(ROOT) if str(write).startswith(prefixes)]
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(given.jobs) as pool:
        tests = tests_that_reach(found, Path(name), given.tests)

        def is_missed(write):
            ranked = likeliest_first(write, tests[write])
            test = first_to_miss(write, ranked, Path(name), given.seconds)
            print(f"{write}\n  {test or f'NOT MISSED; {len(ranked)} tests reach it'}", flush=True)
            return test is not None

        missed = sum(pool.map(is_missed, found))
    print(f"{len(found)} writes, and a test misses {missed} of them")
    sys.exit(missed < len(found) or not found)


main()
