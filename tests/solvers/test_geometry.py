"""Segments, corners and graphs."""

import math

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from sar2map.solvers.graph import delaunay
from sar2map.solvers.hierarchy import find_corners
from sar2map.solvers.segments import directions, lengths, near_pairs, subdivide

seeded = settings(derandomize=True, deadline=None, max_examples=25)
seeds = st.integers(0, 10_000)


def scatter(rng, count):
    return rng.uniform(0, 200, (count, 1, 2)) + rng.normal(0, 1, (count, 2, 2)) * rng.uniform(1, 40, (count, 1, 1))


@seeded
@given(seeds, st.floats(0.5, 30), st.floats(0.1, math.pi / 2))
def test_near_pairs_are_those_that_shapely_finds(seed, radius, angle):
    rng = np.random.default_rng(seed)
    first, second = scatter(rng, 40), scatter(rng, 50)
    near = shapely.distance(shapely.linestrings(first)[:, None], shapely.linestrings(second)) <= radius
    aligned = np.abs(directions(first) @ directions(second).T) >= math.cos(angle)
    assert sorted(near_pairs(first, second, radius, (0, angle)).tolist()) == np.argwhere(near & aligned).tolist()


@seeded
@given(seeds, st.floats(1, 50))
def test_pieces_are_short_and_add_up_to_their_parents(seed, longest):
    segments = scatter(np.random.default_rng(seed), 20)
    pieces, parents = subdivide(segments, longest)
    assert lengths(pieces).max() <= longest + 1e-9
    np.testing.assert_allclose(np.bincount(parents, lengths(pieces)), lengths(segments))


@pytest.mark.parametrize(
    ("other", "corner"),
    [
        ([[22, 2], [22, 20]], [22, 0]),  # an L whose lines stop short
        ([[10, 3], [10, 20]], [10, 0]),  # a T
        ([[5, -5], [15, 5]], [10, 0]),  # an X
        ([[22, 0], [40, 3]], None),  # too shallow
        ([[30, 0], [30, 20]], None),  # too far
        ([[10, 0], [10, 0]], None),  # a point
    ],
)
def test_corners(other, corner):
    found = find_corners(np.array([[[0, 0], [20, 0]], other], float))
    np.testing.assert_allclose(found.points, np.reshape(corner or [], (-1, 2)), atol=1e-9)


@seeded
@given(seeds, st.integers(0, 40), st.sampled_from(["scattered", "collinear", "doubled"]))
def test_the_delaunay_graph_is_symmetric_cyclic_and_leaves_no_point_out(seed, count, layout):
    points = np.random.default_rng(seed).uniform(0, 100, (count, 2))
    if layout == "collinear":
        points[:, 1] = 7
    elif layout == "doubled":
        points[1::2] = points[: count // 2 * 2 : 2]
    graph = delaunay(points)
    links = set(zip(graph.owners().tolist(), graph.items.tolist(), strict=True))
    assert links == {(b, a) for a, b in links}
    for node in range(count):
        dx, dy = (points[graph.of(node)] - points[node]).T
        assert len(dx) > 0 or count == 1
        assert (np.diff(np.arctan2(dy, dx)) >= -1e-9).all()
