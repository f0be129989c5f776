"""The MAP criterion over super-cliques (equations 3 to 7), and the discrete relaxation that raises it."""

from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array, helper, kernel
from sar2map.solvers.graph import Lists
from sar2map.solvers.problem import NULL

DUMMY = NULL  # a clutter node is matched to the dummy node
P_DUMMY = 0.1  # P_s, the probability of a dummy insertion
ERROR_SCHEDULE = (0.35, 0.1, 0.01)  # P_e falls from sweep to sweep, so constraints harden gradually


class Dictionary(NamedTuple):
    """The structure-preserving mappings of every super-clique of one level.

    A mapping has one model label, or DUMMY, for each member of its super-clique.
    """

    cliques: Lists  # the members of each super-clique, its centre first
    first: Array  # the mappings of super-clique j are numbered from first[j] to first[j + 1] - 1
    labels: Array  # the mappings' labels, one mapping after another
    weights: Array  # P(S | f^(l-1)) of each mapping, times P_s for each dummy that pads the data's ring

    def normalised(self) -> Dictionary:
        """With each super-clique's weights summing to 1, so that having corners does not count against it."""
        owners = np.repeat(np.arange(len(self.first) - 1), np.diff(self.first))
        return self._replace(weights=self.weights / np.bincount(owners, self.weights)[owners])

    def offsets(self) -> Array:
        """Where each mapping starts in `labels`."""
        sizes = np.repeat(np.diff(self.cliques.starts), np.diff(self.first))
        return np.cumsum(sizes) - sizes


class Measurements(NamedTuple):
    """Each node's possible labels with their densities p(x | label), as multiples of the density of clutter."""

    candidates: Lists
    densities: Array


def super_cliques(graph: Lists) -> Lists:
    """Each node followed by its neighbours."""
    nodes = np.arange(len(graph.starts) - 1)
    return Lists(graph.starts + np.arange(len(graph.starts)), np.insert(graph.items, graph.starts[:-1], nodes))


@helper
def label_probability(label: int, mapped: int, p_error: float) -> float:
    """Equations 7 and 11."""
    if label == DUMMY or mapped == DUMMY:
        return P_DUMMY
    return (1 - p_error if label == mapped else p_error) * (1 - P_DUMMY)


def criterion(dictionary: Dictionary, labels: Array, p_error: float) -> float:
    """Equation 3: the mean probability of the super-cliques' matches."""
    cliques, first, mapped, weights = dictionary
    return float(_terms(*cliques, first, dictionary.offsets(), mapped, weights, labels, p_error).sum() / len(labels))


def relax(dictionary: Dictionary, measurements: Measurements, labels: Array) -> Array:
    """Sweep over the nodes, giving each the label that most raises its density times the criterion.

    Only the super-cliques that hold the node enter its update, since no others change.
    """
    cliques, first, mapped, weights = dictionary
    labels, offsets, owners = labels.copy(), dictionary.offsets(), cliques.owners()
    places = Lists.from_pairs(cliques.items, np.arange(len(cliques.items)), len(labels))
    for p_error in ERROR_SCHEDULE:
        terms = _terms(*cliques, first, offsets, mapped, weights, labels, p_error)
        _sweep(
            *places, owners, cliques.starts, first, offsets, mapped, terms, *measurements.candidates,
            measurements.densities, labels, p_error,
        )  # fmt: skip
    return labels


@kernel
def likeliest(starts: Array, candidates: Array, densities: Array) -> Array:
    """The labels that the measurements alone suggest: where relaxation starts."""
    labels = np.full(len(starts) - 1, NULL)
    for node in range(len(labels)):
        best = 0.0
        for at in range(starts[node], starts[node + 1]):
            if densities[at] > best:
                best, labels[node] = densities[at], candidates[at]
    return labels


@kernel
def _terms(
    starts: Array, members: Array, first: Array, offsets: Array, mapped: Array, weights: Array, labels: Array,
    p_error: float,
) -> Array:  # fmt: skip
    """Each mapping's term P(Gamma | S) P(S | f^(l-1)) of equation 5, with equation 6 for the first factor."""
    terms = np.empty(len(weights))
    for j in range(len(starts) - 1):
        for m in range(first[j], first[j + 1]):
            terms[m] = weights[m]
            for k in range(starts[j + 1] - starts[j]):
                terms[m] *= label_probability(labels[members[starts[j] + k]], mapped[offsets[m] + k], p_error)
    return terms


@kernel
def _sweep(
    place_starts: Array, places: Array, owners: Array, clique_starts: Array, first: Array, offsets: Array,
    mapped: Array, terms: Array, starts: Array, candidates: Array, densities: Array, labels: Array, p_error: float,
) -> None:  # fmt: skip
    backing = np.empty(len(candidates))
    for node in range(len(labels)):
        if starts[node] == starts[node + 1] and labels[node] == NULL:
            continue
        for at in range(starts[node], starts[node + 1]):
            backing[at] = 0
        old, silent, spoken = labels[node], 0.0, 0.0
        for place in places[place_starts[node] : place_starts[node + 1]]:
            j = owners[place]
            for m in range(first[j], first[j + 1]):
                wanted = mapped[offsets[m] + place - clique_starts[j]]
                rest = terms[m] / label_probability(old, wanted, p_error)  # the other members' factors
                if wanted == DUMMY:
                    silent += rest
                    continue
                spoken += rest
                for at in range(starts[node], starts[node + 1]):
                    if candidates[at] == wanted:
                        backing[at] += rest
        new, best = NULL, P_DUMMY * (silent + spoken)
        for at in range(starts[node], starts[node + 1]):
            structure = P_DUMMY * silent + (1 - P_DUMMY) * (p_error * spoken + (1 - 2 * p_error) * backing[at])
            if densities[at] * structure > best:
                new, best = candidates[at], densities[at] * structure
        if new == old:
            continue
        labels[node] = new
        for place in places[place_starts[node] : place_starts[node + 1]]:
            j = owners[place]
            for m in range(first[j], first[j + 1]):
                wanted = mapped[offsets[m] + place - clique_starts[j]]
                terms[m] *= label_probability(new, wanted, p_error) / label_probability(old, wanted, p_error)
