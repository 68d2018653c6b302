"""The chaos campaign. docs/development.md describes it."""

import argparse
import math
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import campaign, plants
from tests.chaos.stages import STAGES


def listed(counts):
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common()) or "none"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--messages", type=int, default=1_000_000, help="at least, over all stages")
    parser.add_argument("--faults", type=int, default=1000, help="at least, over all stages")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--stage", choices=STAGES, action="append", help="default: each")
    parser.add_argument("--plant", choices=plants.NAMES, default="", help="a bug to plant")
    given = parser.parse_args()

    stages, folder = given.stage or list(STAGES), Path(tempfile.mkdtemp(prefix="qctl-chaos-"))
    shares = [math.ceil(total / len(stages)) for total in (given.messages, given.faults)]
    reports = []
    for stage in stages:
        began = time.monotonic()
        report = campaign.run(stage, folder / stage, *shares, given.seed, given.plant)
        reports.append(report)
        print(f"{stage}: {report.accepted:,} messages in {time.monotonic() - began:.0f} s")
        print(f"  {report.faults.total():,} faults: {listed(report.faults)}")
        print(f"  {report.repeats.total():,} repeats: {listed(report.repeats)}", flush=True)
        for rule, cases in report.violations.items():
            print(f"  VIOLATION, {rule}: {len(cases):,}, such as {cases[:3]}")

    broken = sum(len(cases) for report in reports for cases in report.violations.values())
    print(
        f"seed {given.seed}: {sum(report.accepted for report in reports):,} messages, "
        f"{sum(report.faults.total() for report in reports):,} faults, {broken:,} violations"
    )
    if broken:
        sys.exit(f"The histories are in {folder}.")
    shutil.rmtree(folder)


main()
