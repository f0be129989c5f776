"""`stac.json`: a STAC 1.1 item for the registered scene, with the projection extension."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import shapely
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

PROJECTION = "https://stac-extensions.github.io/projection/v2.0.0/schema.json"
ASSETS = {
    "raster": ("image/tiff; application=geotiff; profile=cloud-optimized", "data"),
    "mask": ("image/tiff; application=geotiff", "metadata"),
    "rpcs": ("application/xml", "metadata"),
    "error": ("image/tiff; application=geotiff", "metadata"),
    "vrt": ("application/xml", "metadata"),
    "points": ("text/csv", "metadata"),
    "matches": ("application/geopackage+sqlite3", "metadata"),
    "report": ("text/html", "overview"),
}


def write_stac(registration: Registration, dataset: Any, outputs: list[str], path: Path) -> None:
    """The other `outputs` must already lie beside `path`."""
    assert registration.accuracy and registration.transform
    placement, accuracy = Placement.of(registration), registration.accuracy
    geometry, bbox = _footprint(to_degrees(placement.crs, placement.outline(steps=8)))
    moment, source = acquisition_time(dataset)
    assets = {"result": {"href": f"./{RECORD}", "type": "application/json", "roles": ["metadata"]}}
    for name in outputs:
        if name in ASSETS:
            assets[name] = {"href": f"./{OUTPUTS[name]}", "type": ASSETS[name][0], "roles": [ASSETS[name][1]]}
    if "raster" in assets:
        assets["raster"] |= _projection(path.with_name(OUTPUTS["raster"]))
    figures = {name: getattr(accuracy, name) for name in HEADLINE_FIGURES}
    figures |= {"model": registration.transform.model, "datetime_source": source}
    item = {
        "type": "Feature",
        "stac_version": "1.1.0",
        "stac_extensions": [PROJECTION],
        "id": re.sub(r"[^\w.-]+", "_", Path(short_name(name_of(dataset))).stem) + f"-{placement.fingerprint[:8]}",
        "geometry": shapely.geometry.mapping(geometry),
        "bbox": bbox,
        "properties": {
            "datetime": moment.strftime("%Y-%m-%dT%H:%M:%SZ"),
            "gsd": accuracy.pixel_m,
            **_crs_fields(placement.crs),
            **{f"sar2map:{name}": value for name, value in figures.items()},
        },
        "links": [],
        "assets": assets,
    }
    path.write_text(json.dumps(strict(item), indent=1, allow_nan=False) + "\n", encoding="utf-8")


def _crs_fields(crs: Any) -> dict[str, Any]:
    authority = crs.to_authority(min_confidence=100)
    return {"proj:code": ":".join(authority)} if authority else {"proj:code": None, "proj:wkt2": crs.to_wkt()}


def _projection(raster: Path) -> dict[str, Any]:
    with open_raster(raster) as dataset:
        grid, fields = own_grid(dataset), {"proj:shape": list(dataset.shape)}
    return fields | {**_crs_fields(grid.crs), "proj:transform": list(grid.affine)[:6]} if grid else fields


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
