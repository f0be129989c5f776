"""The files for GIS that a registered scene gets."""

import logging
from pathlib import Path
from typing import Any

from sar2map.pipeline.credentials import public
from sar2map.pipeline.export.error_raster import write_error_raster
from sar2map.pipeline.export.folder import BARE, OUTPUTS, TERRAIN_OUTPUTS
from sar2map.pipeline.export.gcps import PLAIN_FRAME, qgis_frame, qgis_shows_points, spline_points, write_qgis_points
from sar2map.pipeline.export.grid import GridChoice, own_grid
from sar2map.pipeline.export.legend import error_classes
from sar2map.pipeline.export.ortho import write_mask
from sar2map.pipeline.export.placement import Placement
from sar2map.pipeline.export.raster import write_placed
from sar2map.pipeline.export.rpcs import corrected_rpcs
from sar2map.pipeline.export.styles import style_errors, style_mask, style_scene
from sar2map.pipeline.export.values import Values
from sar2map.pipeline.export.vrt import vrt_text
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.registration import Registration
from sar2map.pipeline.terrain.ground import Terrain

log = logging.getLogger(__name__)


def possible_outputs(registration: Registration, names: list[str]) -> list[str]:
    """A refused scene gets only its report. Control points cannot follow terrain, nor jump at a mosaic's seam."""
    if registration.reason is not None:
        return [name for name in names if name == "report"]
    if isinstance(registration.georeferencing, Terrain):
        if {"vrt", "points"} & set(names):
            log.info("Control points cannot follow terrain, so none are written: use registered.tif")
        has_rpcs = registration.terrain and registration.terrain["has_rpcs"]
        return [name for name in names if name not in ("vrt", "points") and (has_rpcs or name != "rpcs")]
    names = [name for name in names if name not in TERRAIN_OUTPUTS]
    if registration.transform and registration.transform.seams and {"vrt", "points"} & set(names):
        log.warning("Control points cannot follow a mosaic's seam, so none are written: use registered.tif")
        return [name for name in names if name not in ("vrt", "points")]
    return names


def write_outputs(
    registration: Registration,
    scene: Scene,
    dataset: Any,
    names: list[str],
    choice: GridChoice,
    folder: Path,
) -> dict[str, str]:
    """All but the GeoPackage. `dataset` is the scene's, open. Returns what each file holds, in words, by its name."""
    placement, paths = Placement.of(registration), {name: folder / file for name, file in OUTPUTS.items()}
    notes = {}
    if "raster" in names:
        how = write_placed(dataset, placement, Values.of_scene(dataset, scene.detected), choice, paths["raster"])
        style_scene(paths["raster"], scene.detected)
        notes["raster"] = f"The scene where it belongs, with its pixels {how}."
    if "mask" in names:
        write_mask(placement, choice.grid(placement, own_grid(dataset)), paths["mask"])
        style_mask(paths["mask"])
        notes["mask"] = "On the same grid: 0 where the ground is seen, else 1 (layover) + 2 (shadow) + 4 (no height)."
    if "rpcs" in names:
        rpcs, error_px = corrected_rpcs(dataset.rpcs, registration)
        text = vrt_text(dataset, dataset, rpcs, {"SAR2MAP_RPC_ERROR_PX": f"{error_px:.3f}"}, public)
        paths["rpcs"].write_text(text, encoding="utf-8")
        notes["rpcs"] = f"The original pixels, with corrected RPCs that are good to {max(error_px, 0.01):.2f} px."
    if "error" in names:
        write_error_raster(registration, paths["error"])
        assert registration.accuracy
        style_errors(paths["error"], error_classes(registration.accuracy))
        notes["error"] = "The error (CE90) of every position, in metres."
    if "vrt" in names or "points" in names:
        points = spline_points(placement)
        exactness = f"{len(points.pixels):,} control points, good to {max(points.error_px, 0.01):.2f} px"
    if "vrt" in names:
        text = vrt_text(dataset, dataset, points, {"SAR2MAP_GCP_ERROR_PX": f"{points.error_px:.3f}"}, public)
        paths["vrt"].write_text(text, encoding="utf-8")
        notes["vrt"] = f"The original pixels, with {exactness} through gdalwarp -tps."
    if "points" in names:
        write_qgis_points(points, qgis_frame(dataset) or PLAIN_FRAME, paths["points"])
        notes["points"] = f"For the QGIS Georeferencer: {exactness} as a thin plate spline."
        if not (qgis_shows_points(dataset) or scene.held):
            (folder / BARE).write_text(vrt_text(dataset, dataset, None, {}, public), encoding="utf-8")
            write_qgis_points(points, PLAIN_FRAME, folder / f"{BARE}.points")
            notes["points"] += f" It cannot show points on this scene: open {BARE} there, which brings its own."
    if "matches" in names:
        notes["matches"] = "Tie points, lines, corners, and each map feature with its share seen and its offset."
    if "stac" in names:
        from sar2map.pipeline.export.stac import write_stac

        write_stac(registration, dataset, names, paths["stac"])
        notes["stac"] = "A STAC item."
    return {OUTPUTS[name]: note for name, note in notes.items()}
