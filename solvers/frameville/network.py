"""A Frameville objective, written down sparsely: only the neurons that someone asks for exist.

There are two kinds of neuron. A *switch* v lies in [0, 1] and stands for a match M, a grouping ina, or a product
of them. A *parameter* is a real number F in a frame. The objective is

    E = sum over terms of  gate * (H(F) - reward)

where a gate is a product of at most two switches. The reward is the rectangle rule (equation 2.1) and H is the
gated parameter check (2.5). Every H is the energy of some springs: a sum of squares of affine functions of F.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array
from sar2map.solvers.graph import Lists

ON = 0  # the switch that is always 1; it pads gates of fewer than two switches

Sum = Sequence[tuple[Array, Array]]
"""Blocks `(keys, switches)` of equally long arrays. The switches are summed by key."""


class Springs(NamedTuple):
    """For each of `t` terms, `s` springs, each stretched by `sum(slopes * F[slots]) + stretch`."""

    slots: Array  # (t, s, w) indices of parameters
    slopes: Array  # broadcasts to (t, s, w)
    stretch: Array  # broadcasts to (t, s): the stretch when those parameters are zero


class SpringMatrix(NamedTuple):
    """All springs, as the rows of a compressed sparse matrix over the parameters."""

    starts: Array
    slots: Array
    slopes: Array
    stretch: Array
    terms: Array  # the term that each spring belongs to


class Constraints(NamedTuple):
    """The value h of each constraint is a signed sum of switches. It must be zero, or at most zero."""

    rows: Array
    switches: Array
    signs: Array
    floors: Array  # the least multiplier of each constraint: zero for an inequality, else minus infinity


class Objective(NamedTuple):
    """A finished network, as flat arrays."""

    rivals: Array  # switches rivals[g]:rivals[g + 1] sum to at most 1 (equation 3.2)
    parameters: Array  # where the parameters start
    gates: Array  # (terms, 2)
    rewards: Array
    springs: SpringMatrix
    constraints: Constraints


class Network:
    """Collects neurons, terms and constraints, an array of each at a time."""

    def __init__(self) -> None:
        integers, reals = np.empty(0, np.int64), np.empty(0)
        self._rivals = [np.array([ON + 1])]
        self._parameters = [reals]
        self._terms = [(integers.reshape(0, 2), reals)]
        self._springs = [(integers, integers, reals, reals, integers)]
        self._constraints = [Constraints(integers, integers, reals, reals)]
        self._switch_count = ON + 1

    def switches(self, owners: Array) -> Array:
        """New switches, by index. Those with the same owner are rivals: at most one of them ends up on."""
        distinct, groups = np.unique(owners, return_inverse=True)
        rivals = Lists.from_pairs(groups, np.arange(len(owners)), len(distinct))
        indices = np.empty(len(owners), np.int64)
        indices[rivals.items] = self._switch_count + np.arange(len(owners))
        self._rivals.append(self._switch_count + rivals.starts[1:])
        self._switch_count += len(owners)
        return indices

    def parameters(self, start: Array) -> Array:
        """New parameters, by index, in the shape of their starting values."""
        first = sum(map(len, self._parameters))
        self._parameters.append(np.asarray(start, float).ravel())
        return first + np.arange(start.size).reshape(start.shape)

    def terms(self, factors: Sequence[Array], rewards: Array | float, springs: Springs | None = None) -> None:
        """Add terms `product(factors) * (H - reward)`. With no factors, the springs always pull."""
        count = len(springs.slots if springs else factors[0])
        gates = np.full((count, 2), ON)
        for column, factor in enumerate(factors):
            gates[:, column] = factor
        if springs:
            _, each, width = shape = springs.slots.shape
            slopes, stretch = np.broadcast_to(springs.slopes, shape), np.broadcast_to(springs.stretch, shape[:2])
            terms = np.repeat(sum(len(block) for block, _ in self._terms) + np.arange(count), each)
            widths = np.full(len(terms), width)
            self._springs.append((widths, springs.slots.ravel(), slopes.ravel(), stretch.ravel(), terms))
        self._terms.append((gates, np.broadcast_to(rewards, count)))

    def require(self, left: Sum, right: Sum, *, at_most: bool = False) -> None:
        """For every key, the left sum must equal the right, or be `at_most` that (equations 2.2, 2.3 and 2.6)."""
        keys, switches = map(np.concatenate, zip(*left, *right, strict=True))
        distinct, rows = np.unique(keys, return_inverse=True)
        signs = np.where(np.arange(len(keys)) < sum(len(block) for block, _ in left), 1.0, -1.0)
        floors = np.full(len(distinct), 0.0 if at_most else -np.inf)
        first = sum(len(block.floors) for block in self._constraints)
        self._constraints.append(Constraints(first + rows, switches, signs, floors))

    def objective(self) -> Objective:
        widths, *springs = map(np.concatenate, zip(*self._springs, strict=True))
        gates, rewards = map(np.concatenate, zip(*self._terms, strict=True))
        return Objective(
            np.concatenate(self._rivals),
            np.concatenate(self._parameters),
            gates,
            rewards,
            SpringMatrix(np.concatenate([[0], np.cumsum(widths)]), *springs),
            Constraints(*map(np.concatenate, zip(*self._constraints, strict=True))),
        )
