"""`stac.json`: a STAC 1.1 item for the registered scene, with the projection extension."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from pyproj import CRS
from pystac import Asset, Item, MediaType
from pystac.extensions.projection import ProjectionExtension
from shapely.affinity import translate

from sar2map.pipeline.export.acquisition import acquisition_time
from sar2map.pipeline.export.folder import OUTPUTS, RECORD
from sar2map.pipeline.export.grid import own_grid
from sar2map.pipeline.export.placement import Placement
from sar2map.pipeline.export.record import HEADLINE_FIGURES, strict
from sar2map.pipeline.read.crs import to_degrees
from sar2map.pipeline.read.files import short_name
from sar2map.pipeline.read.raster import name_of, open_raster
from sar2map.pipeline.registration import Registration
from sar2map.solvers.compute import Array

ASSETS = {
    "result": (MediaType.JSON, "metadata"),
    "raster": (MediaType.COG, "data"),
    "mask": (MediaType.GEOTIFF, "metadata"),
    "rpcs": (MediaType.XML, "metadata"),
    "error": (MediaType.GEOTIFF, "metadata"),
    "vrt": (MediaType.XML, "metadata"),
    "points": ("text/csv", "metadata"),
    "matches": (MediaType.GEOPACKAGE, "metadata"),
    "report": (MediaType.HTML, "overview"),
}


def write_stac(registration: Registration, dataset: Any, outputs: list[str], path: Path) -> None:
    """The raster, if it is among the other `outputs`, must already lie beside `path`."""
    assert registration.accuracy and registration.transform
    placement, accuracy = Placement.of(registration), registration.accuracy
    geometry, bbox = _footprint(to_degrees(placement.crs, placement.outline(steps=8)))
    moment, source = acquisition_time(dataset)
    figures = {name: getattr(accuracy, name) for name in HEADLINE_FIGURES}
    figures |= {"model": registration.transform.model, "datetime_source": source}
    item = Item(
        re.sub(r"[^\w.-]+", "_", Path(short_name(name_of(dataset))).stem) + f"-{placement.fingerprint[:8]}",
        shapely.geometry.mapping(geometry),
        bbox,
        moment.replace(microsecond=0),
        {"gsd": accuracy.pixel_m, **{f"sar2map:{name}": value for name, value in figures.items()}},
    )
    _set_crs(ProjectionExtension.ext(item, add_if_missing=True), placement.crs)
    for name, file in {"result": RECORD, **{name: OUTPUTS[name] for name in outputs if name in ASSETS}}.items():
        item.add_asset(name, Asset(f"./{file}", media_type=ASSETS[name][0], roles=[ASSETS[name][1]]))
    if "raster" in outputs:
        _describe(ProjectionExtension.ext(item.assets["raster"]), path.with_name(OUTPUTS["raster"]))
    path.write_text(json.dumps(strict(item.to_dict()), indent=1, allow_nan=False) + "\n", encoding="utf-8")


def _set_crs(projection: ProjectionExtension[Any], crs: CRS) -> None:
    authority = crs.to_authority(min_confidence=100)
    projection.code, projection.wkt2 = (":".join(authority), None) if authority else (None, crs.to_wkt())


def _describe(projection: ProjectionExtension[Any], raster: Path) -> None:
    with open_raster(raster) as dataset:
        grid, projection.shape = own_grid(dataset), list(dataset.shape)
    if grid:
        _set_crs(projection, grid.crs)
        projection.transform = list(grid.affine)[:6]


def _footprint(degrees: Array) -> tuple[Any, list[float]]:
    """As GeoJSON wants it: anticlockwise, cut at the antimeridian, and there with its west bound east of its east."""
    ring = np.column_stack([np.unwrap(degrees[:, 0], period=360), degrees[:, 1]])
    if abs(ring[-1, 0] - ring[0, 0]) > 180:  # it goes round a pole
        pole = np.copysign(90, ring[0, 1])
        ring = np.vstack([ring, [ring[-1, 0], pole], [ring[0, 0], pole]])
    whole = shapely.make_valid(shapely.Polygon(ring))
    parts = shapely.intersection([translate(whole, turn) for turn in (-360, 0, 360)], shapely.box(-180, -90, 180, 90))
    west, south, east, north = whole.bounds
    west, east = (-180, 180) if east - west > 359 else ((west + 180) % 360 - 180, 180 - (180 - east) % 360)
    return shapely.orient_polygons(shapely.union_all(parts[shapely.area(parts) > 0])), [west, south, east, north]
