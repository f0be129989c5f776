"""Robust fitting, the choice of model, and the transforms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sar2map.pipeline.fit import Ties, choose_model
from sar2map.pipeline.transform import MODELS, Transform

seeded = settings(derandomize=True, deadline=None, max_examples=10)
GRID = np.mgrid[20:800:20, 20:800:20].reshape(2, -1).T.astype(float)
TRUTHS = {
    "shift": lambda p: p + np.array([30.0, -12.0]),
    "similarity": lambda p: p @ np.array([[1.01, 0.05], [-0.05, 1.01]]) + 5,
    "affine": lambda p: p @ np.array([[1.03, 0.05], [-0.02, 0.98]]) + 5,
    "spline": lambda p: p + np.outer(7 * np.sin(p @ [0.009, 0.005]), [0.8, 0.6]),
}


def ties_for(truth, seed=0, count=1500, side=800, noise_px=0.4, outliers=0.1):
    rng = np.random.default_rng(seed)
    points, angles = rng.uniform(0, side, (count, 2)), rng.uniform(0, np.pi, count)
    normals = np.column_stack([np.cos(angles), np.sin(angles)])
    noise = np.where(rng.random(count) < outliers, rng.uniform(-8, 8, count), rng.normal(0, noise_px, count))
    return Ties(points, normals, ((truth(points) - points) * normals).sum(axis=1) + noise, np.ones(count))


@pytest.mark.parametrize("model", TRUTHS)
def test_the_simplest_true_model_is_chosen_despite_outliers(model):
    transform = choose_model(ties_for(TRUTHS[model]), MODELS, 1).transform
    assert transform.model == model
    assert np.linalg.norm(transform(GRID) - TRUTHS[model](GRID), axis=1).mean() < (0.3 if transform.warp else 0.07)


def test_a_polynomial_follows_slant_range():
    def truth(points):
        return points + np.outer(25 * (points[:, 1] / 400 - 1) ** 2, [0, 1])

    transform = choose_model(ties_for(truth), ["polynomial"], 1).transform
    assert np.linalg.norm(transform(GRID) - truth(GRID), axis=1).mean() < 0.15


@pytest.mark.parametrize("model", ["spline", "polynomial"])
def test_far_from_the_matches_a_warp_gives_way_to_the_affine(model):
    transform = choose_model(ties_for(TRUTHS["spline"]), [model], 1).transform
    outward = np.column_stack([np.arange(400.0, 3000), np.full(2600, 400.0)])
    moves = transform(outward) - Transform("affine", transform.matrix)(outward)
    assert np.abs(moves[outward[:, 0] > 1500]).max() < 0.01
    assert np.abs(np.diff(moves, axis=0)).max() < 0.7


@seeded
@given(st.integers(0, 1000), st.sampled_from([3.0, 30.0, 300.0]), st.sampled_from(["spline", "polynomial"]))
def test_a_warp_never_folds_and_inverts_exactly(seed, amplitude_px, model):
    ties = ties_for(lambda p: p + amplitude_px * np.sin(p[:, ::-1] / 90 + p / 110), seed, count=400, outliers=0)
    transform = Transform.from_json(choose_model(ties, [model], 1).transform.to_json())
    points = 2 * GRID - 400
    jacobians = np.stack([transform(points + step) - transform(points) for step in np.eye(2)], axis=2)
    assert (np.linalg.det(jacobians) * np.linalg.det(transform.matrix[:, :2]) > 0).all()
    np.testing.assert_allclose(transform.inverse(transform(points)), points, atol=0.01)


def test_parallel_lines_leave_a_large_error_along_them():
    ties = ties_for(TRUTHS["shift"])
    ties = ties._replace(normals=np.tile([1.0, 0.0], (1500, 1)), offsets=np.random.default_rng(0).normal(30, 0.4, 1500))
    deviations = choose_model(ties, ["shift"], 1).draw_errors(GRID[:5], 100, np.random.default_rng(0)).std(axis=(0, 1))
    assert deviations[0] < 0.1
    assert deviations[1] > 100


def test_points_that_are_not_finite_stay_so():
    transform = choose_model(ties_for(TRUTHS["spline"]), ["spline"], 1).transform
    with np.errstate(invalid="ignore"):
        assert not np.isfinite(transform(np.array([[np.nan, 1], [np.inf, 1], [np.inf, -np.inf]]))).any()
