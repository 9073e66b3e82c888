import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT


def fuzz(*arguments):
    command = [sys.executable, ROOT / "benchmarks/fuzz.py", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_crashes_hangs_memory_and_wrong_results_are_caught_shrunk_and_saved(tmp_path):
    run = fuzz(ROOT / "tests/fuzzing/planted.py", "--inputs", 20, "--save", tmp_path)
    assert run.returncode == 1, run.stderr
    assert dict(re.findall(r"(?m)^(\w+) .*\n  (\w+):", run.stdout)) == {
        "raises": "crash",
        "dies": "crash",
        "spins": "hang",
        "waits": "hang",
        "hoards": "memory",
        "misreads": "wrong",
    }
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"!"] * 6


@pytest.mark.usefixtures("shared_data")
def test_spoiled_input_gives_a_result_or_a_clear_refusal(tmp_path):
    run = fuzz("--inputs", 10, "--save", tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr
