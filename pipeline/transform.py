"""The correction of a scene's georeferencing.

Everywhere in sar2map a pixel position is (column, row), and (0, 0) is the top-left corner of the top-left pixel.
A `Transform` takes a pixel of the scene to the pixel whose old georeferencing is where it truly lies.
"""

import itertools
import math
from base64 import b64decode, b64encode
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sar2map.solvers.compute import Array
from sar2map.solvers.field.spline import Warp
from sar2map.solvers.field.trend import Seam

WARPS = ("spline", "polynomial")
MODELS = ("shift", "similarity", "affine", *WARPS)
MOST_LISTED = 2**16  # a full frame's warp has millions of numbers, which take seconds to print


@dataclass(frozen=True, eq=False)
class Transform:
    """An affine map, plus a warp for the non-rigid models, plus a jump at each seam of a mosaic.

    Points are arrays of any shape that ends in 2.

    >>> Transform("shift", np.array([[1.0, 0, 3], [0, 1, -2]])).inverse(np.array([3.0, 3.0]))
    array([0., 5.])
    """

    model: str = "shift"
    matrix: Array = field(default_factory=lambda: np.eye(2, 3))
    warp: Warp | None = None
    seams: tuple[Seam, ...] = ()

    def __call__(self, points: Array) -> Array:
        flat = np.asarray(points, float).reshape(-1, 2)
        moved = flat @ self.matrix[:, :2].T + self.matrix[:, 2]
        if self.warp:
            moved += self.warp(flat)
        for seam in self.seams:
            moved[seam.beyond(flat)] += seam.jump
        return moved.reshape(np.shape(points))

    @property
    def is_affine(self) -> bool:
        return not (self.warp or self.seams)

    def inverse(self, points: Array, tolerance_px: float = 1e-4) -> Array:
        """A seam may show some ground twice, of which one pixel is given, or skip some. That lies past a part's rim."""
        return self.nearest_inverse(points, tolerance_px)[0]

    def nearest_inverse(self, points: Array, tolerance_px: float = 1e-4) -> tuple[Array, Array]:
        """The same, and whether the scene shows each point, as far as its seams go."""
        flat = np.asarray(points, float).reshape(-1, 2)
        parts = self.inverses(flat, tolerance_px)
        best, least = next(parts)
        for pixels, trespass in parts:
            best, least = np.where((trespass < least)[:, None], pixels, best), np.minimum(trespass, least)
        return best.reshape(np.shape(points)), (least == 0).reshape(np.shape(points)[:-1])

    def inverses(self, points: Array, tolerance_px: float) -> Iterator[tuple[Array, Array]]:
        """For each part between the seams: the pixels that it would take to `points`, and how far outside it they are.

        A fitted warp's slope stays below 1, so it never folds and this fixed-point iteration converges.
        """
        back = np.linalg.inv(self.matrix[:, :2]).T
        for sides in itertools.product((False, True), repeat=len(self.seams)):
            shift = self.matrix[:, 2] + sum(seam.jump for seam, side in zip(self.seams, sides, strict=True) if side)
            pixels = straight = (points - shift) @ back
            for _ in range(100 if self.warp else 0):
                assert self.warp
                pixels, before = straight - self.warp(pixels) @ back, pixels
                if not (np.abs(pixels - before) > tolerance_px).any():
                    break
            trespass = np.zeros(len(points))
            for seam, side in zip(self.seams, sides, strict=True):
                trespass = np.maximum(trespass, (pixels @ seam.normal - seam.offset) * (-1 if side else 1))
            yield pixels, trespass

    def scaled(self, factor: float) -> Transform:
        """The same correction, for pixels that are `factor` times smaller."""
        warp = self.warp and Warp(
            (self.warp.origin[0] * factor, self.warp.origin[1] * factor),
            self.warp.spacing_px * factor,
            self.warp.coefficients * factor,
        )
        seams = tuple(Seam(seam.normal, seam.offset * factor, seam.jump * factor) for seam in self.seams)
        return Transform(self.model, self.matrix * [1, 1, factor], warp, seams)

    def shifted(self, shift: Array) -> Transform:
        return replace(self, matrix=self.matrix + np.column_stack([np.zeros((2, 2)), shift]))

    def to_json(self) -> dict[str, Any]:
        warp = self.warp and {
            "origin": list(self.warp.origin),
            "spacing_px": self.warp.spacing_px,
            "coefficients": packed(self.warp.coefficients),
        }
        seams = [{"normal": s.normal.tolist(), "offset": s.offset, "jump": s.jump.tolist()} for s in self.seams]
        return {
            "model": self.model,
            "matrix": self.matrix.tolist(),
            "warp": warp,
            **({"seams": seams} if seams else {}),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Transform:
        warp = stored["warp"]
        if warp is not None:
            warp = Warp(tuple(warp["origin"]), warp["spacing_px"], unpacked(warp["coefficients"]))
        seams = tuple(
            Seam(np.array(seam["normal"], float), float(seam["offset"]), np.array(seam["jump"], float))
            for seam in stored.get("seams", ())
        )
        return cls(stored["model"], np.array(stored["matrix"], float).reshape(2, 3), warp, seams)


def packed(values: Array) -> Any:
    """For JSON: nested lists. If they are many: a bit for each that tells whether it is not zero, and those values."""
    if values.size <= MOST_LISTED:
        return values.tolist()
    values = values.astype("<f4")
    parts = {"nonzero": np.packbits(values != 0), "float32": values[values != 0]}
    return {"shape": list(values.shape), **{key: b64encode(part.tobytes()).decode() for key, part in parts.items()}}


def unpacked(stored: Any) -> Array:
    if not isinstance(stored, dict):
        return np.array(stored, float)
    bits = np.unpackbits(np.frombuffer(b64decode(stored["nonzero"]), np.uint8))
    is_stored = bits[: math.prod(stored["shape"])].reshape(stored["shape"]) > 0
    values = np.zeros(is_stored.shape)
    values[is_stored] = np.frombuffer(b64decode(stored["float32"]), "<f4").reshape(is_stored.sum())
    return values
