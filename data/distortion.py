"""Known misplacements: an affine map and rolling terrain."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

WAVES = 4  # enough for the sum to show no pattern
MAX_SLOPE = 0.9  # at a slope of 1 a displacement folds the plane, and has no inverse
DRAWS = 100  # attempts at waves that do not fold


def rotation(degrees: float) -> Array:
    """Turns the first axis towards the second: clockwise on a screen, where rows run down."""
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cosine, -sine], [sine, cosine]])


def unit_vectors(rng: np.random.Generator, count: int) -> Array:
    angles = rng.uniform(0, 2 * np.pi, count)
    return np.column_stack([np.cos(angles), np.sin(angles)])


@dataclass(frozen=True, eq=False)
class Waves:
    """A smooth displacement: a sum of plane waves, each pushing in a direction of its own."""

    frequencies: Array  # (k, 2) radians a pixel
    phases: Array  # (k,)
    amplitudes: Array  # (k, 2) pixels

    @classmethod
    def random(cls, rng: np.random.Generator, peak_px: float, wavelengths_px: tuple[float, float], at: Array) -> Waves:
        """Waves whose largest displacement among the points `at` is `peak_px`."""
        for _ in range(DRAWS):
            frequencies = unit_vectors(rng, WAVES) * 2 * np.pi / rng.uniform(*wavelengths_px, (WAVES, 1))
            phases, pushes = rng.uniform(0, 2 * np.pi, WAVES), unit_vectors(rng, WAVES)
            peak = np.linalg.norm(cls(frequencies, phases, pushes)(at), axis=-1).max()
            waves = cls(frequencies, phases, pushes * peak_px / peak)
            if waves.slope < MAX_SLOPE:
                return waves
        raise ValueError(f"A warp of {peak_px} px would fold the plane. Make it smaller, or its wavelengths longer.")

    def __call__(self, points: Array) -> Array:
        return np.sin(points @ self.frequencies.T + self.phases) @ self.amplitudes

    @property
    def slope(self) -> float:
        """A bound on how fast the displacement changes, in pixels a pixel."""
        signs = 1 - 2 * (np.arange(2**WAVES)[:, None] >> np.arange(WAVES) & 1)
        return float(np.linalg.norm((self.amplitudes.T * signs[:, None]) @ self.frequencies, 2, (1, 2)).max())


@dataclass(frozen=True, eq=False)
class Distortion:
    """Takes a scene's pixel to the land: the pixel frame that the scene's georeferencing claims to be in."""

    linear: Array  # (2, 2)
    offset: Array  # (2,)
    waves: Waves

    def to_pixels(self, land: Array) -> Array:
        flat = (land - self.offset) @ np.linalg.inv(self.linear).T
        return flat + self.waves(flat) if self.waves.amplitudes.any() else flat

    def to_land(self, pixels: Array, tolerance_px: float = 1e-8) -> Array:
        flat, before = pixels - self.waves(pixels), pixels
        while (np.abs(flat - before) > tolerance_px).any():
            flat, before = pixels - self.waves(flat), flat
        return flat @ self.linear.T + self.offset
