"""Compiled lanes against the same lines run by NumPy."""

import numba
import numpy as np
import pytest

from sar2map.solvers.lanes import LANES, load, store


def blend(source, weight, target):
    total = weight * load(source, 3)
    total += load(source, 1) * load(source, source.size - LANES) + load(source, 0)
    store(target, 5, total)
    return total[2]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lanes_compute_what_numpy_does_and_write_nothing_else(dtype):
    source = np.random.default_rng(0).normal(size=(3, 7)).astype(dtype)
    compiled, plain = np.zeros((2, 4, 5), dtype)
    assert numba.njit(blend)(source, 0.3, compiled) == pytest.approx(blend(source, 0.3, plain), abs=1e-6)
    np.testing.assert_allclose(compiled, plain, atol=1e-6)
    assert np.count_nonzero(compiled) == LANES
