"""The matched lines as tie points, and how far each is from its map line once the scene is placed."""

from dataclasses import dataclass

import numpy as np

from sar2map.pipeline.registration import Registration
from sar2map.solvers.compute import Array
from sar2map.solvers.segments import midpoints, normals


@dataclass(frozen=True, eq=False)
class Ties:
    """Apart from `pixels`, positions are in the pixels of the uncorrected georeferencing, where the map lines are."""

    indices: Array  # (k,) into `Matches.lines`
    pixels: Array  # (k, 2) the middle of each matched line, in the scene
    points: Array  # (k, 2) those middles once placed
    lines: Array  # (k, 2, 2) the lines once placed
    stretches: Array  # (k, 2, 2) the part of its map line that each runs along
    to_metres: Array  # (2, 2) from a step in pixels to metres east and north, at the scene's centre

    @classmethod
    def of(cls, registration: Registration) -> Ties:
        """None at all, if the search did not get as far as matching."""
        matches, transform, georeferencing = registration.matches, registration.transform, registration.georeferencing
        if not (matches and transform and georeferencing):
            points, lines = np.empty((0, 2)), np.empty((0, 2, 2))
            return cls(np.empty(0, int), points, points, lines, lines, np.eye(2))
        indices = np.flatnonzero(np.isfinite(matches.map_lines).all(axis=(1, 2)))
        lines, map_lines = transform(matches.lines[indices]), matches.map_lines[indices]
        across = normals(map_lines)[:, None]
        stretches = lines + ((map_lines[:, :1] - lines) * across).sum(axis=2, keepdims=True) * across
        to_metres = georeferencing.jacobian_m(transform(np.divide(registration.size, 2)))
        pixels = midpoints(matches.lines[indices])
        return cls(indices, pixels, transform(pixels), lines, stretches, to_metres)

    @property
    def residuals_px(self) -> Array:
        """`(k, 2)` from each placed point to its map line, across the latter."""
        across = normals(self.stretches)
        return ((self.stretches[:, 0] - self.points) * across).sum(axis=1, keepdims=True) * across

    @property
    def residuals_m(self) -> Array:
        """`(k, 2)` east and north."""
        return self.residuals_px @ self.to_metres.T
