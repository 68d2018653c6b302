"""Measures qctl beside its peers, on one private server.

docs/reference/performance.md describes the method.
"""

import argparse
import compileall
import os
import platform

from bench import foreign, growth, index, keys, peers, recording, scale, workers
from bench.setting import HERE, Setting
from qctl.testing.sandbox import Sandbox

GROUPS = {
    group.__name__: group
    for group in (
        *(peers.one_publish, peers.lines, peers.by_hundreds, peers.memory),
        *(workers.slots, workers.singly, workers.work, recording.recording),
        *(workers.idle, workers.latency, workers.waiters),
        *(keys.keyed, keys.key_depth, keys.limits, keys.hand_on),
        *(index.index_cost, index.by_id, index.many_ids, index.migration),
        *(foreign.survey, foreign.rescue),
        *(scale.recover, scale.utopia, scale.client_memory, scale.depth, growth.growth),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--only", choices=GROUPS, nargs="+", default=list(GROUPS))
    chosen = parser.parse_args().only
    compileall.compile_dir(HERE.parent / "qctl", quiet=1)  # as pip has done for the peers

    with Sandbox() as box:
        setting = Setting(box)
        version = setting.redis.info("server")["redis_version"]
        print(f"{os.cpu_count()} cores, Python {platform.python_version()}, Redis {version}\n")
        print("| Work | Measured | Result | Target | Holds |\n|---|---|---|---|---|")
        for name in chosen:
            for *cells, holds in GROUPS[name](setting):
                verdict = {True: "yes", False: "NO", None: ""}[holds]
                print(f"| {' | '.join(cell.strip() for cell in cells)} | {verdict} |", flush=True)
    print("\nThe peers do more for each job than qctl does: they keep results and emit events.")


main()
