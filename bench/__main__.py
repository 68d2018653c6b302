"""Runs the benchmarks of qctl and of other queue systems, on one private Redis server.

docs/reference/performance.md describes the method.
"""

import argparse
import compileall
import os
import platform
import sys

from bench import (
    batches,
    capacity,
    children,
    foreign,
    growth,
    index,
    keys,
    peers,
    scale,
    schedules,
    workers,
)
from bench.harness import HERE, Harness
from qctl.testing.sandbox import Sandbox

HEADLINE_GROUPS = (
    *(peers.one_publish, peers.by_hundreds, workers.slots, workers.singly, workers.threaded_peers),
    *(keys.keys_and_hand_on, scale.recover, capacity.capacity),
)
GROUPS = {
    group.__name__: group
    for group in (
        *HEADLINE_GROUPS,
        *(peers.lines, peers.memory, workers.asyncio_peers, workers.work),
        *(children.persistent, children.call, children.cpu_bound, children.worker_memory),
        *(workers.idle, workers.latency, workers.waiters, keys.key_depth, keys.limits),
        *(batches.batch, schedules.schedules, index.by_id, index.many_ids, index.migration),
        *(foreign.survey, foreign.rescue, scale.recover_a_million, scale.utopia),
        *(scale.client_memory, scale.depth, growth.growth),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--only", choices=GROUPS, nargs="+", help="the groups to run")
    parser.add_argument(
        "--quick", action="store_true", help="run fewer rounds, by default of the headline groups"
    )
    args = parser.parse_args()
    default_groups = HEADLINE_GROUPS if args.quick else GROUPS.values()
    groups = [GROUPS[name] for name in args.only] if args.only else default_groups
    # pip has compiled the other systems to bytecode, so compile qctl too.
    compileall.compile_dir(HERE.parent / "qctl", quiet=1)

    missed = 0
    with Sandbox() as sandbox:
        harness = Harness(sandbox, args.quick)
        version = harness.redis.info("server")["redis_version"]
        print(f"{os.cpu_count()} cores, Python {platform.python_version()}, Redis {version}\n")
        print("| Work | Measured | Result | Target | Holds |\n|---|---|---|---|---|")
        for group in groups:
            for *cells, meets_target in group(harness):
                verdict = {True: "yes", False: "NO", None: ""}[meets_target]
                missed += meets_target is False
                print(f"| {' | '.join(cell.strip() for cell in cells)} | {verdict} |", flush=True)
    print(
        "\nMost other systems do more for each job than qctl: they keep results and emit events.",
        flush=True,
    )
    if missed:
        sys.exit(f"Rows that miss their target: {missed}")


main()
