"""Spoiled inputs for every reader: `python benchmarks/fuzz.py [FILE...]`. The target is no fault.

A FILE lists readers; by default all those in tests/fuzzing/targets/ are fuzzed. It needs Linux.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from pathlib import Path

# The readers are run in forks, which must not inherit a pool of threads.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.fuzzing.campaign import Fault, fuzz
from tests.fuzzing.target import FOLDER, load_targets


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(FOLDER.glob("*.py")))
    parser.add_argument("--only", action="append", metavar="READER")
    parser.add_argument("--seconds", type=float, default=10, help="of CPU inside each reader")
    parser.add_argument("--inputs", type=int, default=20_000, help="at most, for each reader")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, default=Path(tempfile.gettempdir(), "spareplan-fuzz"))
    options = parser.parse_args()
    targets = [each for each in load_targets(options.files) if not options.only or each.name in options.only]
    if not targets:
        parser.error("there is no such reader")
    print(f"{'reader':24}{'inputs':>8}{'accepted':>10}{'CPU':>9}{'slowest':>9}{'faults':>8}", flush=True)
    tried = faults = 0
    for target in targets:
        tally = fuzz(target, options.seed, options.inputs, options.seconds)
        times = f"{tally.cpu_s:7.1f} s{tally.slowest_s:7.2f} s"
        print(f"{target.name:24}{tally.tried:8,}{tally.accepted:10,}{times}{len(tally.faults):8}", flush=True)
        for number, fault in enumerate(tally.faults, 1):
            report(fault, options.save / f"{target.name}-{options.seed}-{number}")
        tried, faults = tried + tally.tried, faults + len(tally.faults)
    print(f"{tried:,} inputs, {faults} faults (target 0): {'MISSED' if faults else 'met'}")
    return bool(faults)


def report(fault: Fault, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(fault.data)
    print(f"  {fault.outcome.kind}: {fault.outcome.place}: {fault.outcome.detail}")
    print(f"    {path}, {len(fault.data):,} bytes: {fault.data[:200]!r}", flush=True)


if __name__ == "__main__":
    sys.exit(main())
