"""The criterion against the paper's equations written out by brute force, and the hierarchy against its Table 1."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sar2map.solvers.graph import Lists, delaunay
from sar2map.solvers.relaxation.beliefs import pass_beliefs
from sar2map.solvers.relaxation.criterion import (
    DUMMY,
    ERROR_SCHEDULE,
    P_DUMMY,
    Dictionary,
    Measurements,
    criterion,
    relax,
)
from sar2map.solvers.relaxation.levels import P_ERROR_OTHER_LEVEL, given_corners, given_lines
from sar2map.solvers.relaxation.topological import topological_dictionary

seeded = settings(derandomize=True, deadline=None, max_examples=15)
seeds = st.integers(0, 10_000)


def rule(label, mapped, p_error):
    """Equations 7 and 11."""
    if DUMMY in (label, mapped):
        return P_DUMMY
    return (1 - p_error) * (1 - P_DUMMY) if label == mapped else p_error * (1 - P_DUMMY)


def paddings(ring, size):
    for gaps in itertools.combinations(range(size), size - len(ring)):
        rest = iter(ring)
        yield [DUMMY if place in gaps else next(rest) for place in range(size)]


def structure_preserving_mappings(data, model, centre, candidates):
    """Each as a set of (data node, model node) pairs, where either may be a dummy."""
    found = set()
    for target in candidates:
        mine, theirs = data.of(centre).tolist(), model.of(target).tolist()
        size = max(len(mine), len(theirs))
        for left, right, turn in itertools.product(paddings(mine, size), paddings(theirs, size), range(size)):
            found.add(((centre, target), *sorted(zip(left, right[turn:] + right[:turn], strict=True))))
    return found


def brute_force(data, model, labels, p_error, other_level=lambda mapping: 1.0):
    """Equations 3, 5 and 6, with every model node a candidate."""
    total = 0.0
    for centre in range(len(labels)):
        mappings = structure_preserving_mappings(data, model, centre, range(len(model.starts) - 1))
        for mapping in mappings:
            match = math.prod(rule(DUMMY if u == DUMMY else labels[u], s, p_error) for u, s in mapping)
            total += match * other_level(mapping) / len(mappings)
    return total / len(labels)


def all_candidates(nodes, targets):
    return Lists(np.arange(nodes + 1) * targets, np.tile(np.arange(targets), nodes))


def small_graphs(rng, nodes=5, targets=6):
    data, model = delaunay(rng.random((nodes, 2))), delaunay(rng.random((targets, 2)))
    dictionary = topological_dictionary(data, model, all_candidates(nodes, targets))
    return data, model, dictionary, rng.integers(-1, targets, nodes)


def some_corners(rng, lines, count):
    return rng.permutation(list(itertools.combinations(range(lines), 2)))[:count]


@seeded
@given(seeds, st.floats(0.01, 0.5))
def test_the_criterion_of_one_level_is_the_papers(seed, p_error):
    data, model, dictionary, labels = small_graphs(np.random.default_rng(seed))
    assert criterion(dictionary, labels, p_error) == pytest.approx(brute_force(data, model, labels, p_error))


@seeded
@given(seeds)
def test_the_criterion_of_corners_given_lines_is_the_papers(seed):
    rng = np.random.default_rng(seed)
    data, model, dictionary, labels = small_graphs(rng, 4, 5)
    mine, theirs, line_labels = some_corners(rng, 5, 4), some_corners(rng, 5, 5), rng.integers(-1, 5, 5)

    def hierarchy_preserving(mapping):
        """Equations 9 and 10, listing every combination of the two orders of each corner's lines."""
        real = [(u, s) for u, s in mapping if u != DUMMY]
        ways = [[(DUMMY, DUMMY)] if s == DUMMY else [theirs[s], theirs[s][::-1]] for _, s in real]
        return sum(
            math.prod(
                rule(line_labels[child], q, P_ERROR_OTHER_LEVEL)
                for (u, _), order in zip(real, combination, strict=True)
                for child, q in zip(mine[u], order, strict=True)
            )
            for combination in itertools.product(*ways)
        )

    found = criterion(given_lines(dictionary, mine, theirs, line_labels), labels, 0.2)
    assert found == pytest.approx(brute_force(data, model, labels, 0.2, hierarchy_preserving), rel=1e-9, abs=0)


@seeded
@given(seeds)
def test_the_criterion_of_lines_given_corners_is_the_papers(seed):
    rng = np.random.default_rng(seed)
    data, model, dictionary, labels = small_graphs(rng)
    mine, theirs, corner_labels = some_corners(rng, 5, 6), some_corners(rng, 6, 9), rng.integers(-1, 9, 6)
    mine_by_lines, theirs_by_lines = ({frozenset(pair): k for k, pair in enumerate(c.tolist())} for c in (mine, theirs))

    def figure_2(mapping):
        (centre, target), *ring = mapping
        return math.prod(
            rule(corner_labels[corner], theirs_by_lines.get(frozenset((target, s)), DUMMY), P_ERROR_OTHER_LEVEL)
            for u, s in ring
            if (corner := mine_by_lines.get(frozenset((centre, u)))) is not None
        )

    found = criterion(given_corners(dictionary, mine, theirs, 6, corner_labels), labels, 0.2)
    assert found == pytest.approx(brute_force(data, model, labels, 0.2, figure_2), rel=1e-9, abs=0)


def own_cliques(dictionary, node):
    owners = np.repeat(np.arange(len(dictionary.first) - 1), np.diff(dictionary.first))
    holding = dictionary.cliques.owners()[dictionary.cliques.items == node]
    return dictionary._replace(weights=dictionary.weights * np.isin(owners, holding))


@seeded
@given(seeds)
def test_each_update_takes_the_label_that_most_raises_density_times_criterion(seed):
    rng = np.random.default_rng(seed)
    _, _, dictionary, start = small_graphs(rng)
    densities, labels = rng.uniform(0.1, 3, (5, 6)), start.copy()
    for p_error, node in itertools.product(ERROR_SCHEDULE, range(5)):
        merits = []
        for label in range(-1, 6):
            labels[node] = label
            density = 1 if label == DUMMY else densities[node, label]
            merits.append(density * criterion(own_cliques(dictionary, node), labels, p_error))
        labels[node] = np.argmax(merits) - 1
    assert relax(dictionary, Measurements(all_candidates(5, 6), densities.ravel()), start).tolist() == labels.tolist()


def test_an_ambiguity_at_one_level_is_settled_by_the_hierarchy():
    """Figure 3: the chain 1-2-3 maps to A-B-C or to C-B-A. Only its children tell which."""
    chain = Lists(np.array([0, 1, 3, 4]), np.array([1, 0, 2, 1]))
    children = np.array([[0, 1], [1, 2], [2, 3]])
    forward, backward = np.array([0, 1, 2]), np.array([2, 1, 0])
    dictionary = topological_dictionary(chain, chain, all_candidates(3, 3))
    assert criterion(dictionary, forward, 0.1) == pytest.approx(criterion(dictionary, backward, 0.1))

    for line_labels, right, wrong in (([0, 1, 2, 3], forward, backward), ([3, 2, 1, 0], backward, forward)):
        informed = given_lines(dictionary, children, children, np.array(line_labels))
        assert criterion(informed, right, 0.1) > 5 * criterion(informed, wrong, 0.1)
        relaxed = relax(informed.normalised(), Measurements(all_candidates(3, 3), np.ones(9)), wrong)
        assert relaxed.tolist() == right.tolist()


def test_a_node_that_no_mapping_wants_goes_to_the_null_label():
    pair = Lists(np.array([0, 2, 4]), np.array([0, 1, 1, 0]))
    dictionary = Dictionary(pair, np.array([0, 1, 2]), np.array([0, DUMMY, DUMMY, 0]), np.ones(2))
    labels = relax(dictionary, Measurements(all_candidates(2, 2), np.full(4, 0.9)), np.array([1, 1]))
    assert labels.tolist() == [0, DUMMY]


@seeded
@given(seeds)
def test_beliefs_settle_on_what_neighbours_share_and_break_at_a_seam(seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, 1, (400, 2))
    truth = 12 + 4 * np.sin(4 * points[:, 1]) + 16 * (points[:, 0] > 0.5)
    peaks = np.column_stack([truth, rng.uniform(0, 40, (400, 3))])
    likelihoods = 0.01 + np.exp(-((np.arange(41) - peaks[..., None]) ** 2) / 2).sum(axis=1)[:, None]
    graph = delaunay(points)
    beliefs = pass_beliefs(points, graph, likelihoods, np.full(len(graph.items), 1.5))[:, 0]
    assert (np.abs(likelihoods[:, 0].argmax(axis=1) - truth) < 2).mean() < 0.6
    assert (np.abs(beliefs.argmax(axis=1) - truth) < 2).mean() > 0.9
