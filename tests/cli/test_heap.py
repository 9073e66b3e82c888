import platform
import subprocess
import sys

import pytest

ON_THE_HEAP = """
import ctypes, sys
from spareplan.cli.heap import give_back_large_blocks
if sys.argv[1] == "held":
    give_back_large_blocks()
bytearray(16 << 20)
block = bytearray(4 << 20)
heap = next(line for line in open("/proc/self/maps") if "[heap]" in line)
first, last = (int(end, 16) for end in heap.split()[0].split("-"))
print(first <= ctypes.addressof(ctypes.c_char.from_buffer(block)) < last)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It is about glibc's allocator.")
@pytest.mark.parametrize(("threshold", "on_the_heap"), [("usual", "True"), ("held", "False")])
def test_a_large_block_stays_off_the_heap_after_a_larger_one_was_freed(threshold, on_the_heap):
    said = subprocess.check_output([sys.executable, "-c", ON_THE_HEAP, threshold], text=True)
    assert said.strip() == on_the_heap
