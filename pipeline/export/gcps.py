"""Ground control points that reproduce a placement, for GDAL and for the QGIS Georeferencer."""

import logging
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from affine import Affine
from pyproj import CRS

from sar2map.pipeline.export.placement import (
    EXPORT_TOLERANCE_PX,
    PROBES,
    Placement,
    affine_mapping,
    lattice,
)
from sar2map.pipeline.nodes import mesh
from sar2map.pipeline.read.georeferencing import usable_gcps
from sar2map.pipeline.read.spline import ThinPlate
from sar2map.solvers.compute import Array

log = logging.getLogger(__name__)

SIDES = (5, 10, 15, 22, 32, 48)  # points a side: GDAL's time to solve a spline grows with the sixth power of this
RIM_SHARE = 0.6  # a thin-plate spline is worst at its rim, so this share of the spacing follows a cosine
PLAIN_FRAME = Affine.scale(1, -1)  # QGIS's source positions on a raster with no geotransform


class ControlPoints(NamedTuple):
    pixels: Array  # (n, 2)
    xy: Array  # (n, 2) in `crs`
    crs: CRS
    error_px: float  # the worst miss of the interpolation that they are meant for


def spline_points(placement: Placement) -> ControlPoints:
    """The smallest grid of points whose thin-plate spline (`gdalwarp -tps`) places every pixel."""
    for side in SIDES:
        oblong = math.sqrt(placement.size[0] / placement.size[1])
        fine = mesh(_spaced(side * oblong, placement.size[0]), _spaced(side / oblong, placement.size[1]))
        pixels, between = fine[::2, ::2].reshape(-1, 2), fine[1::2, 1::2].reshape(-1, 2)
        probes = np.concatenate([between, fine[[0, -1], 1::2].reshape(-1, 2), fine[1::2, [0, -1]].reshape(-1, 2)])
        xy = placement.to_map(pixels)
        error_px = _worst(ThinPlate(xy, pixels)(placement.to_map(probes)) - probes)
        if error_px <= EXPORT_TOLERANCE_PX:
            break
    if error_px > 2 * EXPORT_TOLERANCE_PX:
        log.warning("%d control points follow the scene to only %.2f px: prefer registered.tif", len(xy), error_px)
    return ControlPoints(pixels, xy, placement.crs, error_px)


def quadratic_points(placement: Placement) -> ControlPoints | None:
    """Points that place every pixel when GDAL and QGIS fit their default, a quadratic; None if no points can."""
    pixels, probes = lattice(placement.size, 11), lattice(placement.size, PROBES)
    xy = placement.to_map(pixels)
    known, wanted = (_quadratic_terms(points) for points in _normalised(xy, placement.to_map(probes)))
    error_px = _worst(wanted @ np.linalg.lstsq(known, pixels)[0] - probes)
    return ControlPoints(pixels, xy, placement.crs, error_px) if error_px <= EXPORT_TOLERANCE_PX else None


def heights_at(pixels: Array, dataset: Any) -> Array:
    """Of the surface on which a raster's own GCPs or RPCs place it."""
    if not (gcps := dataset.gcps[0]):
        return np.full(len(pixels), dataset.rpcs.height_off if dataset.rpcs else 0.0)
    known, heights = usable_gcps(
        np.array([(gcp.col, gcp.row) for gcp in gcps]), np.array([[gcp.z or 0.0] for gcp in gcps])
    )
    if len(known) < 3 or np.linalg.matrix_rank(known - known[0]) < 2:
        return np.full(len(pixels), heights.mean() if len(known) else 0.0)
    return ThinPlate(known, heights)(pixels)[:, 0].round(3)


def qgis_frame(dataset: Any) -> Affine | None:
    """From pixels to source positions as QGIS 3 reads them: through a geotransform less its rotation terms.

    None for a grid that is turned by a right angle, of which that leaves nothing.
    """
    if dataset.transform.is_identity:
        return PLAIN_FRAME
    a, _, c, _, e, f = tuple(dataset.transform)[:6]
    is_exact = math.ulp(c) < abs(a) * EXPORT_TOLERANCE_PX / 10 and math.ulp(f) < abs(e) * EXPORT_TOLERANCE_PX / 10
    return Affine(a, 0, c, 0, e, f) if is_exact else None


def qgis_shows_points(dataset: Any) -> bool:
    """The Georeferencer draws a scene where its GCPs, RPCs or rotation put it, but reads points as if it had none."""
    if dataset.transform.is_identity:
        return not (dataset.gcps[0] or dataset.rpcs)
    return dataset.transform.b == dataset.transform.d == 0


def write_qgis_points(points: ControlPoints, frame: Affine, path: Path) -> None:
    source = affine_mapping(frame)(points.pixels)
    rows = [",".join(map(repr, row)) + ",1,0,0,0" for row in np.hstack([points.xy, source + 0.0]).tolist()]
    header = [f"#CRS: {' '.join(points.crs.to_wkt().splitlines())}", "mapX,mapY,sourceX,sourceY,enable,dX,dY,residual"]
    path.write_text("\n".join(header + rows) + "\n", encoding="utf-8")


def _spaced(count: float, extent_px: int) -> Array:
    """About `count` positions, and one between each two."""
    even = np.linspace(0, 1, 2 * max(round(count), SIDES[0]) - 1)
    return (extent_px * ((1 - RIM_SHARE) * even + RIM_SHARE * (1 - np.cos(np.pi * even)) / 2)).round(2)


def _worst(errors: Array) -> float:
    return float(np.hypot(*errors.T).max())


def _normalised(known: Array, wanted: Array) -> tuple[Array, Array]:
    """As complex numbers of about unit size. Both axes share one scale, as they do in GDAL."""
    centre, scale = known.mean(axis=0), np.ptp(known, axis=0).max()
    return (known - centre) / scale @ [1, 1j], (wanted - centre) / scale @ [1, 1j]


def _quadratic_terms(points: Array) -> Array:
    x, y = points.real, points.imag
    return np.column_stack([np.ones_like(x), x, y, x * x, x * y, y * y])
