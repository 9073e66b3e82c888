"""Seeded histories of trainers, syncs and restores: `python benchmarks/checkpoint_histories.py [N]`.

A history depends on its seed alone, so `--first-seed` lets a long run be made in pieces, whose counts add up.
The target is no violation of the invariants in tests/checkpoints/histories/oracle.py, and no run left
without a whole copy, even where the files give no evidence.
"""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# The histories are played in forks, which must not inherit a pool of threads.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.checkpoints.histories import no_evidence
from tests.checkpoints.histories.history import play

COUNTS = ("histories", "saves", "deaths", "steps back", "new runs", "syncs", "prunes", "restores")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("histories", nargs="?", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=0, help="play the N seeds from this one on")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--show", type=int, metavar="SEED", help="print one history, event by event")
    options = parser.parse_args()
    if options.show is not None:
        outcome = play(options.show)
        print(*outcome.log, outcome.violation or "no violation", sep="\n")
        return bool(outcome.violation)
    counts: Counter[str] = Counter()
    excused: Counter[str] = Counter()
    began, seeds = time.monotonic(), range(options.first_seed, options.first_seed + options.histories)
    with ProcessPoolExecutor(options.jobs) as pool:
        for outcome in pool.map(play, seeds, chunksize=10):
            counts.update(outcome.counts)
            excused.update(outcome.excused.keys())
            if deletions := [it.__name__ for it in no_evidence.DELETIONS if it.__name__ in outcome.excused]:
                last = ", and no whole copy is left" if outcome.counts["last whole copies lost"] else ""
                print(f"seed {outcome.seed}: a deletion is excused by {deletions[0]}{last}", flush=True)
            if outcome.violation:
                print(f"seed {outcome.seed}: {outcome.violation}", flush=True)
    print(*(f"{name:44}{counts[name]:8,}" for name in COUNTS), sep="\n")
    print("Histories in which the files gave no evidence:")
    print(*(f"  {it.__name__:42}{excused[it.__name__]:8,}" for it in no_evidence.ALL), sep="\n")
    print(f"Of those, a run was left with no whole copy in {counts['last whole copies lost']:,}.")
    is_missed = bool(counts["violations"] or counts["last whole copies lost"])
    verdict, took_s = "MISSED" if is_missed else "met", time.monotonic() - began
    print(f"{counts['violations']} violations (target 0), {took_s:.0f} s, --jobs {options.jobs}: {verdict}")
    return is_missed


if __name__ == "__main__":
    sys.exit(main())
