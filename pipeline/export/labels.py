"""Training labels: a map's features burnt into the scene's own rows and columns."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import rasterio
import shapely
from affine import Affine
from rasterio.features import rasterize
from rasterio.windows import Window

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.carry_vectors import in_pixels
from sar2map.pipeline.export.placement import Placement, tiles
from sar2map.pipeline.export.raster import CORRECTION_TAG, check_whole
from sar2map.pipeline.read.files import quietly
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.layers import Source
from sar2map.pipeline.read.products import PIXELS_TAG

log = logging.getLogger(__name__)

LABELS = "labels"  # what PIXELS_TAG says of these rasters
PART_PX = 2048  # burnt at a time
MOST_NAMES = 4096  # each becomes a tag
WHOLE_TYPES = ("uint8", "uint16", "int16", "uint32", "int32", "int64")


@dataclass(frozen=True, eq=False)
class Labels:
    """Codes and type go by the whole map, so that they are the same for every scene."""

    layers: list[Source]
    attribute: str | None  # without one, every feature is 1
    names: dict[str, int] | None  # the code of each text; None if the values are numbers, which are burnt as they are
    dtype: str
    background: float  # 0, unless that is one of the values
    map_crs: Any

    @classmethod
    def of(cls, layers: list[Source], attribute: str | None, map_crs: Any = None) -> Labels:
        if attribute is None:
            return cls(layers, None, None, "uint8", 0, map_crs)
        having = [each for each in layers if attribute in each.fields]
        if not having:
            fields = ", ".join(dict.fromkeys(name for each in layers for name in each.fields)) or "none"
            raise InputError(f"There is no attribute {attribute} in {layers[0].file}, which has these: {fields}.")
        for each in (each for each in layers if each not in having):
            log.warning("There is no attribute %s in %s, which is left out", attribute, each)
        values = [value for each in having for value in each.values(attribute)]
        if not values:
            raise InputError(f"The attribute {attribute} is empty in every feature: choose another.")
        if all(isinstance(value, int | float) for value in values):
            return cls(having, attribute, None, *_type_for(np.array(values)), map_crs)
        names = {name: code for code, name in enumerate(sorted(set(map(str, values))), 1)}
        if len(names) > MOST_NAMES:
            raise InputError(
                f"The attribute {attribute} has {len(names):,} different texts, over the limit of {MOST_NAMES:,}: "
                "choose one of classes, or one of numbers."
            )
        return cls(having, attribute, names, *_type_for(np.array([len(names)])), map_crs)

    def write(self, scene: Placement, stated: Georeferencing | None, path: Path) -> int:
        """It lies as the scene's own file says, so that the two overlay. Returns the number of features."""
        shapes, codes = self._features(scene)
        index = shapely.STRtree(shapes)
        place = {"crs": stated.crs.to_wkt(), "transform": stated.affine} if stated and stated.affine else {}
        profile = {
            "dtype": self.dtype,
            "nodata": self.background or None,
            "tiled": True,
            "compress": "deflate",
            **place,
        }
        with quietly():
            target = rasterio.open(path, "w", "GTiff", *scene.size, 1, bigtiff="if_safer", **profile)
        with target:
            for left, top, right, bottom in tiles(scene.size, PART_PX):
                part = np.full((bottom - top, right - left), self.background, self.dtype)
                if len(near := np.sort(index.query(shapely.box(left, top, right, bottom)))):
                    pairs = zip(shapes[near], codes[near].tolist(), strict=True)
                    with quietly():
                        rasterize(pairs, out=part, transform=Affine.translation(left, top))
                target.write(part, 1, window=Window(left, top, right - left, bottom - top))
            target.descriptions = [self.attribute]
            classes = {f"CLASS_{code}": name for name, code in (self.names or {}).items()}
            target.update_tags(**{PIXELS_TAG: LABELS, CORRECTION_TAG: scene.fingerprint}, **classes)
        check_whole(path)
        return len(shapes)

    def _features(self, scene: Placement) -> tuple[Any, Any]:
        """In the order of burning: areas, then lines, then points, and each as the map has them."""
        shapes, codes = [], []
        for frame in (in_pixels(layer, scene, self.map_crs).sort_index() for layer in self.layers):
            values = [1] * len(frame) if self.attribute is None else frame[self.attribute].tolist()
            known = [k for k, value in enumerate(values) if pandas.isna(value) is not True]
            shapes.append(np.asarray(frame.geometry.array)[known])
            codes += [self.names[str(values[k])] if self.names else values[k] for k in known]
        order = np.argsort(-shapely.get_dimensions(joined := np.concatenate(shapes)), kind="stable")
        return joined[order], np.array(codes, self.dtype)[order]


def _type_for(values: Any) -> tuple[str, float]:
    """The smallest that holds them and a background, which is the type's largest number if 0 is taken."""
    for dtype in WHOLE_TYPES if (values == np.round(values.astype(float))).all() else ():
        limits = np.iinfo(dtype)
        largest = min(limits.max, 2**53)  # GDAL burns doubles
        if max(limits.min, -largest) <= int(values.min()) and int(values.max()) < largest:
            return dtype, largest if (values == 0).any() else 0
    if values.dtype.kind != "f":
        raise InputError("The attribute's numbers are too large to burn exactly: number the classes afresh.")
    return "float32" if (values.astype(np.float32) == values).all() else "float64", np.nan
