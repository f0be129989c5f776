import numpy as np
import pytest

from sar2map.solvers.periods import periods


@pytest.mark.parametrize("seed", range(12))
def test_the_periods_of_a_turned_grid_are_its_steps(seed):
    rng = np.random.default_rng(seed)
    turn, sides = rng.uniform(0, np.pi), rng.uniform(12, 30, (2, 1))
    steps = sides * np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    nodes = np.mgrid[-30:30, -30:30].reshape(2, -1).T @ steps
    found = periods(np.concatenate([np.stack([nodes, nodes + step], axis=1) for step in steps]), 8, 48)[:12]
    for step in (*steps, *-steps):
        assert np.linalg.norm(found - step, axis=1).min() < 0.4
