"""Runs the benchmarks of qctl and of other queue systems, on one private Redis server.

docs/reference/performance.md describes the method.
"""

import argparse
import compileall
import os
import platform

from bench import (
    batches,
    children,
    foreign,
    growth,
    index,
    keys,
    peers,
    recording,
    scale,
    schedules,
    workers,
)
from bench.harness import HERE, Harness
from qctl.testing.sandbox import Sandbox

GROUPS = {
    group.__name__: group
    for group in (
        *(peers.one_publish, peers.lines, peers.by_hundreds, peers.memory),
        *(workers.slots, workers.singly, workers.work, recording.recording),
        *(children.persistent, children.call, children.cpu_bound, children.worker_memory),
        *(workers.idle, workers.latency, workers.waiters),
        *(keys.keyed, keys.key_depth, keys.limits, keys.hand_on),
        *(batches.batch, schedules.schedules),
        *(index.index_cost, index.by_id, index.many_ids, index.migration),
        *(foreign.survey, foreign.rescue),
        *(scale.recover, scale.utopia, scale.client_memory, scale.depth, growth.growth),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "--only", choices=GROUPS, nargs="+", default=list(GROUPS), help="the groups to run"
    )
    chosen = parser.parse_args().only
    # pip has compiled the other systems to bytecode, so compile qctl too.
    compileall.compile_dir(HERE.parent / "qctl", quiet=1)

    with Sandbox() as sandbox:
        harness = Harness(sandbox)
        version = harness.redis.info("server")["redis_version"]
        print(f"{os.cpu_count()} cores, Python {platform.python_version()}, Redis {version}\n")
        print("| Work | Measured | Result | Target | Holds |\n|---|---|---|---|---|")
        for name in chosen:
            for *cells, meets_target in GROUPS[name](harness):
                verdict = {True: "yes", False: "NO", None: ""}[meets_target]
                print(f"| {' | '.join(cell.strip() for cell in cells)} | {verdict} |", flush=True)
    print("\nThe other systems do more for each job than qctl: they keep results and emit events.")


main()
