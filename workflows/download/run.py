"""`download`, and the record that it returns."""

from pathlib import Path
from typing import Any, NamedTuple

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.folder import PathLike, as_path, check_files
from sar2map.pipeline.locate.scope import FAR
from sar2map.pipeline.options import Options
from sar2map.pipeline.read import osm
from sar2map.pipeline.read.scene import open_scene
from sar2map.pipeline.terrain.site import FARTHEST_M
from sar2map.workflows.arguments import DEM_URL, OSM_URL
from sar2map.workflows.download.copernicus import DemRequest
from sar2map.workflows.download.footprint import footprint
from sar2map.workflows.download.overpass import MapRequest

MARGINS_M = (1_000.0, 7_000.0)  # the usual search is held between these: a scene is seldom farther off


class Downloads(NamedTuple):
    """Each is None if it was not asked for, or if the service has nothing there."""

    map: Path | None
    dem: Path | None


def download(
    scene: Any,
    folder: PathLike,
    *,
    only: str | None = None,
    search_radius: float | None = None,
    band: Any = None,
    osm_url: str = OSM_URL,
    dem_url: str = DEM_URL,
    overwrite: bool = False,
) -> Downloads:
    """Save `map.gpkg` from OpenStreetMap and the Copernicus DEM's tiles in `dem`, for the ground around a scene.

    This tells both services where the scene lies. `only` is "map" or "dem". `search_radius` is the margin in metres.
    A second call goes on from what the first has saved, unless it is to `overwrite` that.
    """
    if only not in (None, *Downloads._fields):
        raise InputError(f"There is no {only} to download: give --only map or --only dem, or leave it out.")
    folder, margin_m = as_path(folder), Options.checked("nearest", "auto", None, search_radius, False).search_radius_m
    with open_scene(scene, band) as opened:
        pixel_m = osm.pixel_m(opened)
        margin_m = margin_m or min(max(FAR.shift * pixel_m, MARGINS_M[0]), MARGINS_M[1])
        ground, wider = footprint(opened, margin_m), footprint(opened, margin_m + FARTHEST_M)
        check_files([folder / "map.gpkg"], True, [opened.path])
    # Every limit is checked before anything is asked.
    lines = MapRequest.of(ground, pixel_m, osm_url, folder / "map.gpkg") if only != "dem" else None
    heights = DemRequest.of(wider, pixel_m, dem_url, folder / "dem") if only != "map" else None
    return Downloads(lines.fetch(overwrite) if lines else None, heights.fetch(overwrite) if heights else None)
