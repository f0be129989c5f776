"""The transform models, each as a linear basis with a Gaussian prior, so that one least-squares fit serves all.

Every model is some of the six affine terms. The non-rigid ones add fields on a warp's lattice, which die away
beyond the matches and so leave the affine part there.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial import cKDTree

from sar2map.pipeline.transform import WARPS, Transform, Warp, spline_weights
from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.smoothness import MOST_SQUARES, count_squares, smooth_fields

AFFINE_DEVIATION_PX = 1000.0  # next to no prior: what the matches leave open shows up as a large error
WARP_DEVIATION_PX = 5.0  # the warp's expected size, until a fit has measured it
FEW_TIES = 2500  # a fit to no more than these can afford a finer warp
STEEPEST = 0.7  # a warp cannot fold while its slope stays below 1
_AFFINE_TERMS = {  # columns span the allowed (x: 1, u, v; y: 1, u, v)
    "shift": np.eye(6)[:, [0, 3]],
    "similarity": np.array([[1, 0, 0, 0, 0, 0], [0, 0, 0, 1, 0, 0], [0, 1, 0, 0, 0, 1], [0, 0, -1, 0, 1, 0.0]]).T,
}


@dataclass(frozen=True, eq=False)
class Basis:
    """The displacements that a model can make. Its parameters all have a prior of mean 0 and deviation 1."""

    model: str
    centre: Array
    half_px: float
    lattice: Warp | None = None  # its `coefficients` hold the scalar fields, (rows, columns, fields)
    axes: Array = field(default_factory=lambda: WARP_DEVIATION_PX * np.eye(2))  # the warp's principal deviations

    @classmethod
    def around(cls, model: str, points: Array, relief_px: float) -> Basis:
        low, high = points.min(axis=0), points.max(axis=0)
        basis = cls(model, (low + high) / 2, max(float((high - low).max()) / 2, 1.0))
        if model not in WARPS:
            return basis
        length_px = relief_px
        while count_squares(points / length_px) > (2 if len(points) <= FEW_TIES else 1) * MOST_SQUARES:
            length_px *= 1.2
        spacing_px = 0.6 * length_px
        origin = low - 5 * spacing_px
        columns, rows = np.ceil((high - low) / spacing_px).astype(int) + 11
        nodes = origin + spacing_px * np.mgrid[:rows, :columns][::-1].reshape(2, -1).T
        gaps = cKDTree(points[:: len(points) // 500 + 1]).query(nodes)[0] / spacing_px
        if model == "spline":
            fields = smooth_fields(nodes / length_px, gaps < 1.2)
        else:
            u, v = ((nodes - basis.centre) / basis.half_px).T
            fields = 4 * np.column_stack([u * u, u * v, v * v, u**3, u * u * v, u * v * v, v**3])
        fields *= (np.cos(np.clip((gaps - 2) / 3, 0, 1) * math.pi / 2) ** 2)[:, None]
        return replace(basis, lattice=Warp((origin[0], origin[1]), spacing_px, fields.reshape(rows, columns, -1)))

    @property
    def terms(self) -> Array:
        return AFFINE_DEVIATION_PX * _AFFINE_TERMS.get(self.model, np.eye(6))

    def design(self, points: Array, directions: Array) -> Array:
        """How far each parameter moves each point along its direction, `(n, parameters)`."""
        plane = np.column_stack([np.ones(len(points)), (points - self.centre) / self.half_px])
        columns = [(directions[:, :, None] * plane[:, None]).reshape(-1, 6) @ self.terms]
        if self.lattice:
            fields = _sample_fields(self.lattice.coefficients, (points - self.lattice.origin) / self.lattice.spacing_px)
            columns += [(directions @ axis)[:, None] * fields for axis in self.axes]
        return np.hstack(columns)

    def transform(self, parameters: Array) -> Transform:
        count = self.terms.shape[1]
        plane = (self.terms @ parameters[:count]).reshape(2, 3)
        linear = plane[:, 1:] / self.half_px
        matrix = np.column_stack([np.eye(2) + linear, plane[:, 0] - linear @ self.centre])
        if not self.lattice:
            return Transform(self.model, matrix)
        coefficients = self.lattice.coefficients @ (parameters[count:].reshape(len(self.axes), -1).T @ self.axes)
        straightened = coefficients @ np.linalg.pinv(matrix[:, :2]).T / self.lattice.spacing_px
        slope = math.hypot(*(np.linalg.norm(np.diff(straightened, axis=axis), axis=2).max() for axis in (0, 1)))
        coefficients *= STEEPEST / max(slope, STEEPEST)
        return Transform(self.model, matrix, replace(self.lattice, coefficients=coefficients))

    def adapted(self, transform: Transform, points: Array) -> Basis:
        """Take the warp's size and direction from a fit. Terrain displaces along the look direction only."""
        if not transform.warp or self.model != "spline":
            return self
        moves = transform.warp(points)
        variances, directions = np.linalg.eigh(moves.T @ moves / len(moves))
        deviations = np.sqrt(np.maximum(variances, 0) + 0.002 * variances[1] + 1e-3)
        return replace(self, axes=deviations[:, None] * directions.T)


@kernel
def _sample_fields(fields: Array, points: Array) -> Array:
    rows, columns, count = fields.shape
    values = np.zeros((len(points), count))
    for n in range(len(points)):
        left, top = math.floor(points[n, 0]), math.floor(points[n, 1])
        across, down = spline_weights(points[n, 0] - left), spline_weights(points[n, 1] - top)
        for j in range(4):
            for i in range(4):
                node, share = (
                    fields[min(max(top + j - 1, 0), rows - 1), min(max(left + i - 1, 0), columns - 1)],
                    across[i] * down[j],
                )
                for k in range(count):
                    values[n, k] += share * node[k]
    return values
