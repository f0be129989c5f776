"""The files for GIS that a registered scene gets."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from sar2map.pipeline.export.folder import OUTPUTS
from sar2map.pipeline.export.gcps import spline_points, write_qgis_points
from sar2map.pipeline.export.geopackage import write_geopackage
from sar2map.pipeline.export.grid import GridChoice
from sar2map.pipeline.export.placement import Placement
from sar2map.pipeline.export.raster import write_placed
from sar2map.pipeline.export.stac import write_stac
from sar2map.pipeline.export.values import Values
from sar2map.pipeline.export.vrt import write_vrt
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.registration import Registration


def write_outputs(
    registration: Registration,
    scene: Scene,
    dataset: Any,
    maps: Maps | None,
    names: list[str],
    choice: GridChoice,
    folder: Path,
) -> dict[str, str]:
    """`dataset` is the scene's, open. Returns what each file holds, in plain words, by its name."""
    placement, paths = Placement.of(registration), {name: folder / file for name, file in OUTPUTS.items()}
    notes = {}
    if "raster" in names:
        how = write_placed(dataset, placement, Values.of_scene(dataset, scene.detected), choice, paths["raster"])
        notes["raster"] = f"The scene where it belongs, with its pixels {how}."
    if "vrt" in names or "points" in names:
        points = spline_points(placement)
        exactness = f"{len(points.pixels):,} control points, good to {max(points.error_px, 0.01):.2f} px"
    if "vrt" in names:
        write_vrt(paths["vrt"], dataset, dataset, points, {"SAR2MAP_GCP_ERROR_PX": f"{points.error_px:.3f}"})
        notes["vrt"] = f"The original pixels, with {exactness} through gdalwarp -tps."
    if "points" in names:
        write_qgis_points(points, dataset, paths["points"])
        notes["points"] = f"For the QGIS Georeferencer: {exactness} as a thin plate spline."
    if "matches" in names:
        assert maps
        write_geopackage(registration, scene, maps, paths["matches"])
        notes["matches"] = "Tie points, lines, corners, and each map feature with its share seen and its offset."
    if "stac" in names:
        write_stac(registration, dataset, names, paths["stac"])
        notes["stac"] = "A STAC item."
    return {OUTPUTS[name]: note for name, note in notes.items()}
