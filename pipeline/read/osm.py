"""What radar can see of OpenStreetMap, by the size of its pixels: for downloads, and for extracts given as the map."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyogrio

from sar2map.pipeline.read.file_source import reading
from sar2map.pipeline.read.files import suffix
from sar2map.pipeline.read.layers import FrameSource, Source
from sar2map.pipeline.read.scene import Scene

GRADES = {"5m": 5.0, "15m": 15.0, "40m": 40.0, "coarse": math.inf}  # the largest pixel of each choice of features
USUAL_PIXEL_M = 10.0  # Sentinel-1's, for a scene that does not tell its own
LAYERS = {"lines": "lines", "coast": "lines", "areas": "multipolygons"}  # each looks its own way; and GDAL's layer
SETTINGS = Path(__file__).with_name("osm.ini")


class Kind(NamedTuple):
    grade: str  # the coarsest at which it shows: that is about twice its width, or a tenth of an area's
    layer: str
    key: str
    values: str  # with spaces between them; empty for any


KINDS = (
    Kind("coarse", "coast", "natural", "coastline"),
    Kind("coarse", "areas", "natural", "water"),
    Kind("coarse", "areas", "landuse", "reservoir"),
    Kind("40m", "lines", "highway", "motorway trunk primary secondary"),
    Kind("40m", "lines", "railway", "rail"),
    Kind("40m", "lines", "aeroway", "runway"),
    Kind("40m", "areas", "landuse", "forest salt_pond"),
    Kind("40m", "areas", "natural", "wood"),
    Kind("15m", "lines", "highway", "tertiary unclassified residential motorway_link trunk_link primary_link"),
    Kind("15m", "lines", "waterway", "river canal dam"),
    Kind("15m", "lines", "aeroway", "taxiway"),
    Kind("15m", "lines", "man_made", "pier breakwater dyke"),
    Kind("15m", "areas", "landuse", "farmland meadow orchard vineyard"),
    Kind("15m", "areas", "aeroway", "apron"),
    Kind("5m", "lines", "highway", "service track living_street pedestrian"),
    Kind("5m", "lines", "waterway", "stream ditch drain"),
    Kind("5m", "lines", "barrier", "hedge"),
    Kind("5m", "lines", "natural", "tree_row"),
    Kind("5m", "areas", "building", ""),
)


def pixel_m(scene: Scene, spacing_m: tuple[float, float] | None = None) -> float:
    """The side of a square pixel of the same area: by the scene's georeferencing, or else as given."""
    if scene.georeferencing:
        return math.sqrt(abs(np.linalg.det(scene.georeferencing.jacobian_m((scene.width / 2, scene.height / 2)))))
    return math.sqrt(math.prod(spacing_m)) if spacing_m else USUAL_PIXEL_M


def grade_for(pixel_m: float) -> str:
    """A projection's scale must not tip a round size over.

    >>> grade_for(0.5), grade_for(10), grade_for(40.1), grade_for(200)
    ('5m', '15m', '40m', 'coarse')
    """
    return next(grade for grade, most_m in GRADES.items() if pixel_m <= 1.05 * most_m)


def kinds_at(grade: str) -> list[Kind]:
    return [kind for kind in KINDS if GRADES[kind.grade] >= GRADES[grade]]


def read_seen(file: str, layer: str, grade: str) -> Any:
    """One of `LAYERS` from an OSM file, as a GeoDataFrame. Nothing in a tunnel shows."""
    tests = [
        f'"{kind.key}" IN ({", ".join(map(repr, kind.values.split()))})' if kind.values else f"\"{kind.key}\" <> 'no'"
        for kind in kinds_at(grade)
        if kind.layer == layer
    ]
    where = f"({' OR '.join(tests) or '0 = 1'}) AND (tunnel IS NULL OR tunnel = 'no')"
    with reading(file):  # not through Arrow, which passes a truncated file for whole
        return pyogrio.read_dataframe(file, LAYERS[layer], where=where, on_invalid="fix", CONFIG_FILE=str(SETTINGS))


def seen_layers(file: str, names: list[str]) -> list[tuple[str, Callable[[str | None], Source]]]:
    """The layers that an OSM file has beside GDAL's own `names`, such as "lines_15m". Other files have none."""
    if suffix(file) not in (".pbf", ".osm") or "other_relations" not in names:
        return []

    def opened(layer: str, grade: str, where: str | None) -> Source:
        return FrameSource(read_seen(file, layer, grade), file, f"{layer}_{grade}", where)

    return [(f"{layer}_{grade}", partial(opened, layer, grade)) for grade in GRADES for layer in LAYERS]


def usual_layers(layers: list[tuple[str, Any]], pixel_m: float) -> list[tuple[str, Any]]:
    """Of an OSM file, those that show at this pixel size. Of any other map, all."""
    if not {"other_relations", "coast_coarse"} <= dict(layers).keys():
        return layers
    return [(name, opener) for name, opener in layers if name.endswith(f"_{grade_for(pixel_m)}")]
