"""Kernels and threads under awkward settings."""

import os
import subprocess
import sys

import pytest

from sar2map.solvers.compute import parallel_map


@pytest.mark.parametrize("threads", ["1", "3", "0", "all", ""])
def test_any_thread_setting_gives_results_in_order(monkeypatch, threads):
    monkeypatch.setenv("SAR2MAP_THREADS", threads)
    assert parallel_map(lambda k: parallel_map(abs, range(-k, 0)), range(3)) == [[], [1], [2, 1]]


def test_kernels_run_and_say_so_once_where_they_cannot_be_cached():
    code = "from sar2map.solvers.segments import *; print(lengths(subdivide(np.eye(2)[None], 1.0)[0]).size / 2)"
    nowhere = {**os.environ, "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    run = subprocess.run([sys.executable, "-c", code], env=nowhere, capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "1.0"
    assert run.stderr.count("NUMBA_CACHE_DIR") == 1
