"""The field against dense algebra, and against displacements that are known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sar2map.pipeline.fit.hypothesis import transform_of
from sar2map.pipeline.transform import Transform
from sar2map.solvers.field import band
from sar2map.solvers.field.cuts import Cuts
from sar2map.solvers.field.posterior import Posterior, Sites
from sar2map.solvers.field.propagation import Clues, Noise, propagate
from sar2map.solvers.field.relief import TIERS, Relief
from sar2map.solvers.field.spline import STEEPEST, Warp
from sar2map.solvers.field.trend import Seam, Trend

seeded = settings(derandomize=True, deadline=None, max_examples=10)
seeds = st.integers(0, 1000)
BOX = np.array([0.0, 0, 800, 800])
GRID = np.mgrid[20:800:20, 20:800:20].reshape(2, -1).T.astype(float)
TRUTHS = {
    "shift": lambda p: p + np.array([30.0, -12.0]),
    "similarity": lambda p: p @ np.array([[1.01, 0.05], [-0.05, 1.01]]) + 5,
    "affine": lambda p: p @ np.array([[1.03, 0.05], [-0.02, 0.98]]) + 5,
    "spline": lambda p: p + np.outer(5 * np.sin(p @ [0.009, 0.005]), [0.8, 0.6]),
}


def scattered(rng, count, box=BOX):
    angles = rng.uniform(0, np.pi, count)
    return rng.uniform(box[:2], box[2:], (count, 2)), np.column_stack([np.cos(angles), np.sin(angles)])


def sites_for(truth, seed=0, count=1500, box=BOX, noise_px=0.4):
    rng = np.random.default_rng(seed)
    points, normals = scattered(rng, count, box)
    offsets = ((truth(points) - points) * normals).sum(axis=1) + rng.normal(0, noise_px, count)
    return Sites(points, normals, np.full(count, noise_px**-2), offsets / noise_px**2)


def clues_for(truth, seed, shown, count=2500):
    """Each has two peaks of clutter and a third that is, for a share `shown`, the true one."""
    rng = np.random.default_rng(seed)
    points, normals = scattered(rng, count)
    peaks = rng.uniform(-8.5, 8.5, (count, 3))
    true = ((truth(points) - points) * normals).sum(axis=1) + rng.normal(0, 0.4, count)
    peaks[:, 0] = np.where(rng.random(count) < shown, true, peaks[:, 0])
    ratios = 1e-3 + np.exp(-((np.arange(-8, 9) - peaks[..., None]) ** 2)).sum(axis=1)
    return Clues(
        points,
        normals,
        np.zeros(count),
        (ratios / ratios.mean(axis=1, keepdims=True)).astype(np.float32),
        np.ones(count),
    )


def fitted(clues, relief):
    return propagate(clues, Trend(BOX), relief, clues.centres, clues.centres + 16, Noise(0.7, 0.7))


def dense(lower):
    size = len(lower)
    matrix = sum(np.diag(lower[: size - d, d], -d) for d in range(min(lower.shape)))
    return matrix + np.tril(matrix, -1).T


@seeded
@given(seeds, st.sampled_from(TIERS), st.integers(1, 2), st.booleans())
def test_the_sparse_posterior_is_the_dense_one(seed, tier, count, is_wide):
    rng = np.random.default_rng(seed)
    box = tier.spacing_px * np.array([0, 0, *([6, 3] if is_wide else [3, 6])], float)
    relief, trend = Relief.over(box, tier, rng.normal(0, 3, (count, 2))), Trend(box, "shift", is_placed=False)
    sites = sites_for(lambda p: p + np.sin(p / 50), seed, 60, box)
    reads = np.column_stack(
        [(relief.warp(one)(sites.points) * sites.normals).sum(axis=1) for one in np.eye(np.prod(relief.shape))]
    )
    prior = reads @ np.linalg.inv(dense(relief.precision()[0])) @ reads.T + 500**2 * sites.normals @ sites.normals.T
    gain = np.linalg.solve(np.eye(60) + prior * sites.precisions, prior)
    evidence = (sites.pulls @ gain @ sites.pulls - np.linalg.slogdet(np.eye(60) + prior * sites.precisions)[1]) / 2

    posterior = Posterior.of(sites, trend, relief)
    means, variances = posterior.along(sites.points, sites.normals)
    np.testing.assert_allclose(means, gain @ sites.pulls, atol=1e-5)
    np.testing.assert_allclose(variances, gain.diagonal(), rtol=1e-4)
    assert posterior.log_evidence == pytest.approx(evidence, abs=1e-3)
    np.testing.assert_allclose((posterior.moves(sites.points) * sites.normals).sum(axis=1), means, atol=1e-5)


@pytest.mark.parametrize("model", ["shift", "similarity", "affine"])
def test_a_trend_has_no_more_freedom_than_the_evidence_pays_for(model):
    transform = transform_of(Posterior.of(sites_for(TRUTHS[model]), Trend(BOX)))
    assert transform.model == model
    assert np.linalg.norm(transform(GRID) - TRUTHS[model](GRID), axis=1).mean() < 0.07


def test_the_trend_changes_smoothly_from_a_shift_to_a_turn():
    def far_corner(turn):
        sites = sites_for(lambda p: p + turn * (p - 100) @ [[0, 1], [-1, 0]], box=BOX / 4, count=200)
        return transform_of(Posterior.of(sites, Trend(BOX)))(BOX[2:])

    corners = np.array([far_corner(turn) for turn in np.linspace(0, 0.005, 101)])
    assert np.linalg.norm(corners[0] - BOX[2:]) < 0.1
    assert np.linalg.norm(corners[-1] - BOX[2:]) == pytest.approx(0.005 * 990, rel=0.2)
    assert np.linalg.norm(np.diff(corners, axis=0), axis=1).max() < 0.25


def test_the_posterior_holds_its_errors_and_widens_away_from_the_sites():
    squares = []
    for seed in range(60):
        posterior = Posterior.of(sites_for(TRUTHS["affine"], seed, 200, BOX / 4), Trend(BOX))
        points = np.array([[100.0, 100], [800, 800]])
        means, covariances = posterior.at(points)
        misses = points + means - TRUTHS["affine"](points)
        squares.append(np.einsum("ni,nij,nj->n", misses, np.linalg.inv(covariances), misses))
    assert np.mean(squares, axis=0) == pytest.approx([2, 2], abs=0.6)
    assert np.trace(covariances[1]) > 50 * np.trace(covariances[0])


def test_parallel_lines_leave_a_large_error_along_them():
    sites = sites_for(TRUTHS["shift"])._replace(normals=np.tile([1.0, 0.0], (1500, 1)), pulls=np.zeros(1500))
    across, along = np.sqrt(Posterior.of(sites, Trend(BOX)).at(GRID[:1])[1][0].diagonal())
    assert across < 0.1
    assert along > 4


def test_a_polynomial_follows_slant_range():
    def truth(points):
        return points + np.outer(25 * (points[:, 1] / 400 - 1) ** 2, [0, 1])

    transform = transform_of(Posterior.of(sites_for(truth), Trend(BOX, "polynomial")))
    assert np.linalg.norm(transform(GRID) - truth(GRID), axis=1).mean() < 0.15


@seeded
@given(seeds)
def test_propagation_finds_a_relief_and_its_direction_among_decoy_peaks(seed):
    clues = clues_for(TRUTHS["spline"], seed, 0.7)
    estimate = fitted(clues, Relief.over(BOX, TIERS[1], 4 * np.eye(2)))
    assert np.median(np.linalg.norm(GRID + estimate.posterior.moves(GRID) - TRUTHS["spline"](GRID), axis=1)) < 0.4
    (axis,) = estimate.posterior.relief.simplified().axes
    assert abs(axis @ [0.8, 0.6]) > 0.99 * np.linalg.norm(axis)
    assert estimate.log_evidence > fitted(clues, None).log_evidence + 100


@seeded
@given(seeds, st.sampled_from([None, *TIERS[:3]]))
def test_chance_earns_no_evidence_however_free_the_field(seed, tier):
    clues = clues_for(TRUTHS["spline"], seed, 0.0)
    assert fitted(clues, tier and Relief.over(BOX, tier, 4 * np.eye(2))).log_evidence < 5


def test_a_needless_relief_loses_to_a_plane():
    clues = clues_for(lambda p: p + 2, 0, 0.7)
    assert fitted(clues, None).log_evidence > fitted(clues, Relief.over(BOX, TIERS[1], 4 * np.eye(2))).log_evidence + 5


@seeded
@given(seeds, st.sampled_from([3.0, 30.0, 300.0]))
def test_a_warp_never_folds_and_inverts_exactly(seed, amplitude_px):
    rng, linear = np.random.default_rng(seed), np.array([[1.02, -0.07], [0.06, 0.97]])
    warp = Warp((0.0, 0.0), 50.0, rng.normal(0, amplitude_px, (16, 16, 2))).unfolded(linear)
    transform = Transform.from_json(Transform("spline", np.column_stack([linear, [3, 4]]), warp).to_json())
    points = 2 * GRID - 400
    jacobians = np.stack([transform(points + step) - transform(points) for step in np.eye(2)], axis=2)
    assert (np.linalg.det(jacobians) > 0).all()
    np.testing.assert_allclose(transform.inverse(transform(points)), points, atol=0.01)


def test_the_guard_against_folding_acts_only_where_the_warp_is_steep():
    coefficients = np.random.default_rng(0).normal(0, 2, (30, 30, 2))
    coefficients[5, 5] = 3 * STEEPEST * 20
    changed = (Warp((0.0, 0.0), 20.0, coefficients).unfolded(np.eye(2)).coefficients != coefficients).any(axis=2)
    assert changed[5, 5]
    assert not changed[9:].any() and not changed[:, 9:].any()


@seeded
@given(seeds)
def test_a_seam_inverts_wherever_the_scene_shows_the_ground(seed):
    rng = np.random.default_rng(seed)
    seam = Seam(scattered(rng, 1)[1][0], 0.0, rng.normal(0, 50, 2))
    transform = Transform.from_json(Transform(seams=(seam,)).to_json())
    pixels, is_shown = transform.nearest_inverse(GRID - 400)
    np.testing.assert_allclose(transform(pixels[is_shown]), (GRID - 400)[is_shown], atol=1e-6)
    skipped = ((GRID - 400) @ seam.normal > 0) & ((GRID - 400 - seam.jump) @ seam.normal < 0)
    assert (is_shown != skipped).all()


@seeded
@given(seeds)
def test_the_likeliest_cut_is_the_seam(seed):
    rng = np.random.default_rng(seed)
    points, normals = scattered(rng, 3000)
    beyond = (points - 400) @ normals[0] > 100
    cuts = Cuts.through(points, rng.normal(np.where(beyond, 1, -1), 1), 360)
    assert (Seam(*cuts.likeliest(1.0), np.zeros(2)).beyond(points) != beyond).mean() < 0.01
    some, every = cuts.beyond(points, 8.0)
    assert some[beyond].all() and not every[~beyond].any()


def test_points_that_are_not_finite_stay_so():
    transform = Transform("spline", np.eye(2, 3), Warp((0.0, 0.0), 50.0, np.ones((5, 5, 2))))
    with np.errstate(invalid="ignore"):
        assert not np.isfinite(transform(np.array([[np.nan, 1], [np.inf, 1], [np.inf, -np.inf]]))).any()


def test_the_guard_against_folding_ends_even_under_an_affine_that_nearly_collapses():
    linear = np.diag([1.0, 1e-9])
    warp = Warp((0.0, 0.0), 20.0, np.random.default_rng(0).normal(0, 1e6, (40, 40, 2))).unfolded(linear)
    points = np.random.default_rng(1).uniform(0, 800, (500, 2))
    assert np.abs((warp(points + 0.01) - warp(points)) @ np.linalg.inv(linear).T).max() < 0.015


@pytest.mark.parametrize("seed", range(3))
def test_a_relief_does_not_run_away_from_a_wild_start(seed):
    rng = np.random.default_rng(seed)
    angles, ratios = rng.uniform(0, 7, 60), np.exp(rng.normal(size=(60, 17)))
    normals, centres = np.column_stack([np.cos(angles), np.sin(angles)]), rng.normal(0, 60, 60)
    clues = Clues(rng.uniform(0, 900, (60, 2)), normals, centres, ratios / ratios.mean(1, keepdims=True), np.ones(60))
    box = np.array([0.0, 0, 900, 900])
    relief = Relief.over(box, TIERS[1], 60 * np.eye(2))
    estimate = propagate(clues, Trend(box), relief, centres, np.full(60, 6.0), Noise(0.7, 0.7))
    assert np.linalg.norm(estimate.posterior.relief.axes, axis=1).max() < 40
    assert estimate.log_evidence < 10


@pytest.mark.parametrize("tier", TIERS[1::2])
def test_the_inverse_stays_exact_over_a_long_lattice(tier):
    prior = Relief.over(tier.spacing_px * np.array([0, 0, 30.0, 200]), tier, np.array([[3.0, 0]])).precision()[0]
    factor = band.factorise(prior.copy())
    column = band.solve(factor, np.eye(len(prior), 1))[: prior.shape[1], 0]
    np.testing.assert_allclose(band.invert(factor)[0], column, atol=1e-8)
