"""Fuzzes one parser with atheris. A failing input is printed and saved.

An input fails if it breaks an assertion, takes over 2 seconds, or needs over 512 MB.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["qctl", "cronsim"], enable_loader_override=False):
    from tests.fuzz.targets import TARGETS

parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
parser.add_argument("target", choices=TARGETS, nargs="?", help="omit it to list the targets")
parser.add_argument("--seconds", type=int, default=60, help="how long to fuzz")
args = parser.parse_args()
if not args.target:
    print(*TARGETS)
    sys.exit()

check, samples = TARGETS[args.target]
folder = Path(tempfile.mkdtemp(prefix="qctl-fuzz-"))
for number, sample in enumerate(samples):
    (folder / str(number)).write_bytes(sample)
flags = f"-seed=1 -timeout=2 -rss_limit_mb=512 -len_control=0 -max_total_time={args.seconds}"
atheris.Setup([sys.argv[0], *flags.split(), f"-artifact_prefix={folder}/", str(folder)], check)
atheris.Fuzz()
