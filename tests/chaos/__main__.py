"""The chaos campaign. docs/reference/evidence.md describes it."""

import argparse
import itertools
import math
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import campaign, plants
from tests.chaos.stages import STAGES


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--messages", type=int, default=1_000_000, help="at least, over all runs")
    parser.add_argument("--faults", type=int, default=500, help="at least, over all runs")
    parser.add_argument("--seed", type=int, nargs="+", default=[1], help="each runs every stage")
    parser.add_argument("--stage", choices=STAGES, nargs="+", default=list(STAGES))
    parser.add_argument("--plant", choices=plants.PLANTS, default="", help="a bug to plant")
    given = parser.parse_args()

    runs = list(itertools.product(given.seed, given.stage))
    shares = [math.ceil(total / len(runs)) for total in (given.messages, given.faults)]
    folder, messages, faults, broken = Path(tempfile.mkdtemp(prefix="qctl-chaos-")), 0, 0, 0
    for seed, stage in runs:
        began, histories = time.monotonic(), folder / f"{stage}-{seed}"
        report = campaign.run(stage, histories, *shares, seed, given.plant)
        print(f"{stage}, seed {seed}: {time.monotonic() - began:.0f} s")
        for what in ("messages", "faults", "repeats", "calls", "scripts"):
            counts = getattr(report, what)
            kinds = ", ".join(f"{name} {count:,}" for name, count in counts.most_common())
            print(f"  {counts.total():,} {what}: {kinds}", flush=True)
        for rule, cases in report.violations.items():
            print(f"  VIOLATION, {rule}: {len(cases):,}, such as {cases[:3]}", flush=True)
            broken += len(cases)
        messages, faults = messages + report.messages.total(), faults + report.faults.total()
        if not report.violations:
            shutil.rmtree(histories)

    print(f"{messages:,} messages, {faults:,} faults, {broken:,} violations")
    if broken:
        sys.exit(f"The histories are in {folder}.")
    folder.rmdir()


main()
