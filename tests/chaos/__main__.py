"""Runs the chaos campaign, which docs/reference/evidence.md describes."""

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
    parser.add_argument(
        "--messages", type=int, default=1_000_000, help="the minimum number of messages in all runs"
    )
    parser.add_argument(
        "--faults", type=int, default=500, help="the minimum number of faults in all runs"
    )
    parser.add_argument(
        "--seed", type=int, nargs="+", default=[1], help="each seed runs every chosen stage"
    )
    parser.add_argument(
        "--stage", choices=STAGES, nargs="+", default=list(STAGES), help="the Redis setups to use"
    )
    parser.add_argument(
        "--plant", choices=plants.PLANTS, default="", help="a deliberate bug, to test the rules"
    )
    args = parser.parse_args()

    runs = list(itertools.product(args.seed, args.stage))
    minimums_per_run = [math.ceil(total / len(runs)) for total in (args.messages, args.faults)]
    folder = Path(tempfile.mkdtemp(prefix="qctl-chaos-"))
    messages = faults = violations = 0
    for seed, stage in runs:
        began, run_folder = time.monotonic(), folder / f"{stage}-{seed}"
        report = campaign.run(stage, run_folder, *minimums_per_run, seed, args.plant)
        print(f"{stage}, seed {seed}: {time.monotonic() - began:.0f} s")
        for category in ("messages", "faults", "repeats", "checks", "calls", "scripts"):
            counts = getattr(report, category)
            kinds = ", ".join(f"{name} {count:,}" for name, count in counts.most_common())
            print(f"  {counts.total():,} {category}: {kinds}", flush=True)
        for rule, cases in report.violations.items():
            print(f"  VIOLATION, {rule}: {len(cases):,}, such as {cases[:3]}", flush=True)
            violations += len(cases)
        messages, faults = messages + report.messages.total(), faults + report.faults.total()
        if not report.violations:
            shutil.rmtree(run_folder)

    print(f"{messages:,} messages, {faults:,} faults, {violations:,} violations")
    if violations:
        sys.exit(f"The histories are in {folder}.")
    folder.rmdir()


main()
