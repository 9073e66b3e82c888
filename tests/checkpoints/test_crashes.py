"""Sync, pruning and restore under kills, full disks and cut connections. See `crashes/rounds.py`.

SPAREPLAN_CRASH_ROUNDS=1000 pytest -s tests/checkpoints/test_crashes.py    # SPAREPLAN_CRASH_SEED varies it
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.labs.small_disk import in_private_mounts

ROUNDS = int(os.environ.get("SPAREPLAN_CRASH_ROUNDS", "42"))
SEED = int(os.environ.get("SPAREPLAN_CRASH_SEED", "0"))


@pytest.mark.s3
def test_no_bad_copy_is_ever_listed_and_no_last_good_copy_lost(tmp_path, bucket):
    arguments = (tmp_path, bucket.server.port, ROUNDS, SEED)
    command = in_private_mounts(sys.executable, "-m", "tests.checkpoints.crashes.rounds", *arguments)
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr[-6000:]

    struck = json.loads(ended.stdout)
    print(f"{ROUNDS} rounds with seed {SEED}; faults that struck: {struck}")
    assert all(struck.values()), "a kind of fault never struck, so nothing was shown about it"
