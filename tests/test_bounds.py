"""The kernels check no bounds, so this checks that they stay inside their arrays."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_kernels_stay_inside_their_arrays_and_ignore_stale_scratch():
    command = [sys.executable, Path(__file__).with_name("fenced.py")]
    called = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()
    passes = {"train_pass", "ring_pass", "mixture_pass", "gaussian_moments", "gap_moments"}
    assert passes | {"ring_cavities", "gap_cavities", "draw_paths", "draw_leaves", "tails"} <= set(
        called
    )
