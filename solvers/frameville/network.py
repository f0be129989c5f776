"""A Frameville objective, written down sparsely: only the neurons that someone asks for exist.

There are two kinds of neuron. A *switch* lies in [0, 1] and stands for a match M or a grouping ina. A *parameter*
is a real number F in a frame. The objective is

    E = sum over terms of  v1 v2 v3 (H(F) - reward)

where the v are switches. The reward is the rectangle rule (equation 2.1) and H is the parameter check that the
same switches gate (2.5). Every H is the energy of some springs: a sum of squares of affine functions of F.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array
from sar2map.solvers.graph import Lists

ON = 0  # the switch that is always 1; it pads products of fewer than three switches


class Springs(NamedTuple):
    """For each of `t` terms, `s` springs, each stretched by `sum(slopes * F[slots]) + stretch`."""

    slots: Array  # (t, s, w) indices of parameters
    slopes: Array  # broadcasts to (t, s, w)
    stretch: Array  # broadcasts to (t, s): the stretch when those parameters are zero


class Products(NamedTuple):
    """Products of three switches, each with a coefficient."""

    gates: Array  # (t, 3)
    coefficients: Array  # (t,)


class SpringMatrix(NamedTuple):
    """All springs, as the rows of a compressed sparse matrix over the parameters."""

    starts: Array
    slots: Array
    slopes: Array
    stretch: Array
    terms: Array  # the term that each spring belongs to


class Objective(NamedTuple):
    """A finished network, as flat arrays."""

    rivals: Array  # switches rivals[g]:rivals[g + 1] sum to at most 1 (equation 3.2)
    parameters: Array  # where the parameters start
    terms: Products  # the coefficient is minus the reward
    springs: SpringMatrix
    monomials: Products  # of the constraints h = 0
    rows: Array  # the constraint that each monomial belongs to
    constraint_count: int


class Network:
    """Collects neurons, terms and constraints, an array of each at a time."""

    def __init__(self) -> None:
        none, no_values = np.empty(0, np.int64), np.empty(0)
        self._rivals = [np.array([ON + 1])]
        self._parameters = [no_values]
        self._terms = [_products([], no_values)]
        self._springs = [(none, none, no_values, no_values, none)]
        self._monomials = [_products([], no_values)]
        self._rows = [none]
        self._switch_count, self._constraint_count = ON + 1, 0

    def switches(self, owners: Array) -> Array:
        """New switches, by index. Those with the same owner are rivals: at most one of them ends up on."""
        _, groups = np.unique(owners, return_inverse=True)
        rivals = Lists.from_pairs(groups, np.arange(len(owners)), 0)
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

    def terms(self, gates: Sequence[Array], rewards: Array, springs: Springs | None = None) -> None:
        """Add `product(gates) * (H - reward)` for each reward, where H is the energy of the term's springs."""
        if springs is not None:
            count, each, width = springs.slots.shape
            first = sum(len(block.gates) for block in self._terms)
            slopes = np.broadcast_to(springs.slopes, springs.slots.shape).ravel()
            stretch = np.broadcast_to(springs.stretch, (count, each)).ravel()
            terms = np.repeat(first + np.arange(count), each)
            self._springs.append((np.full(count * each, width), springs.slots.ravel(), slopes, stretch, terms))
        self._terms.append(_products(gates, -np.asarray(rewards, float)))

    def balance(self, left: tuple[Array, ...], right: tuple[Array, ...]) -> None:
        """Require two sums of products of switches to be equal for every key (equations 2.2, 2.3 and 2.6).

        Each side is `(keys, switches, ...)`: one product for each key listed, and those with one key are summed.
        """
        keys, rows = np.unique(np.concatenate([left[0], right[0]]), return_inverse=True)
        self._rows.append(self._constraint_count + rows)
        self._constraint_count += len(keys)
        for sign, side in ((1.0, left), (-1.0, right)):
            self._monomials.append(_products(side[1:], np.full(len(side[0]), sign)))

    def objective(self) -> Objective:
        widths, *springs = map(np.concatenate, zip(*self._springs, strict=True))
        return Objective(
            np.concatenate(self._rivals),
            np.concatenate(self._parameters),
            Products(*map(np.concatenate, zip(*self._terms, strict=True))),
            SpringMatrix(np.concatenate([[0], np.cumsum(widths)]), *springs),
            Products(*map(np.concatenate, zip(*self._monomials, strict=True))),
            np.concatenate(self._rows),
            self._constraint_count,
        )


def _products(factors: Sequence[Array], coefficients: Array) -> Products:
    gates = np.full((len(coefficients), 3), ON, np.int32)
    for column, factor in enumerate(factors):
        gates[:, column] = factor
    return Products(gates, coefficients)
