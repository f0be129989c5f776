"""The places in a scene that deserve a close look, and the error that picks the worst of them."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from sar2map.pipeline.boxes import Box, box_around, cell_centres, corners
from sar2map.pipeline.export.pictures import Picture, busiest
from sar2map.pipeline.export.ties import Ties
from sar2map.pipeline.registration import Registration
from sar2map.solvers.compute import Array

LOOK_PX = 640  # the side of a close look: about a screenful, at one pixel for one
ERROR_CELLS = 160  # at least, along the scene's longer side: over terrain the error varies within the record's cells
NEIGHBOURS = 12  # matches; among fewer, one bad line would pass for a bad place


@dataclass(frozen=True, eq=False)
class Errors:
    """The stated error on a grid from the scene's top-left corner. It is NaN where the scene has no data."""

    cell_px: int
    ce90_m: Array  # (rows, columns)

    @classmethod
    def of(cls, registration: Registration, whole: Picture) -> Errors | None:
        """None for a refused scene, and for a result that has no error map."""
        if registration.reason is not None or not registration.errors:
            return None
        width, height = registration.size
        cell_px = math.ceil(min(max(width, height) / ERROR_CELLS, registration.errors.cell_px))
        shape = math.ceil(height / cell_px), math.ceil(width / cell_px)
        centres = np.minimum(cell_centres(shape, cell_px), (width - 0.5, height - 0.5))
        ce90_m = np.where(whole.has_data(centres), registration.ce90_at(centres), np.nan).reshape(shape)
        return cls(cell_px, ce90_m) if np.isfinite(ce90_m).any() else None

    @property
    def worst(self) -> Array:
        return cell_centres(self.ce90_m.shape, self.cell_px)[np.nanargmax(self.ce90_m)]


@dataclass(frozen=True, eq=False)
class CloseLook:
    why: str  # empty for one that only spreads the looks over the scene
    pixel: Array
    box: Box


def choose_places(size: tuple[int, int], ties: Ties, errors: Errors | None, whole: Picture) -> list[CloseLook]:
    """The least trustworthy comes first. Each quarter of the scene has one, unless it holds no data."""
    side_px = min(LOOK_PX, max(size) // 3 + 1)
    chosen = {"Least trustworthy": np.minimum(errors.worst, np.subtract(size, 0.5))} if errors else {}
    if len(ties.pixels) > NEIGHBOURS:
        around = KDTree(ties.pixels).query(ties.pixels, NEIGHBOURS)[1]
        chosen["Largest residuals"] = ties.pixels[np.hypot(*ties.residuals_px.T)[around].mean(axis=1).argmax()]
    if len(ties.pixels):
        chosen["Most matches"] = busiest(ties.pixels, side_px)
    spots, centre = list(chosen.items()), np.divide(size, 2)
    cells = cell_centres((16, 16), 1 / 16) * size
    candidates = ties.pixels if len(ties.pixels) else cells[whole.has_data(cells)]
    for corner in corners((0, 0, *size)):
        here = candidates[((candidates > centre) == (corner > centre)).all(axis=1)]
        if len(here) and not any(((pixel > centre) == (corner > centre)).all() for pixel in chosen.values()):
            spots.append(("", here[np.hypot(*(here - (corner + centre) / 2).T).argmin()]))
    return [CloseLook(why, pixel, box_around(pixel, side_px, size)) for why, pixel in spots]
