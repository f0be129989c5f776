"""A picture of the scene, and the map over it before and after the correction."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from sar2map.pipeline.boxes import Box
from sar2map.pipeline.export.placement import bounding_box, lattice
from sar2map.pipeline.export.ties import Ties
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.linework import clip
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.registration import Registration
from sar2map.pipeline.terrain.cover import Cover
from sar2map.pipeline.terrain.draped import DrapedMaps, Ridges
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.segments import subdivide

WHOLE_PX = 2560  # on a larger scene the map's lines would run together, so a part is shown
PART_PX = 1280  # the side of that part, and the most that any picture has
STRETCH = (1, 99.5)  # the percentiles of log intensity that become black and white
STRAIGHT_PX = 40  # a longer map line is cut, since a warp bends it


@dataclass(frozen=True, eq=False)
class Picture:
    box: Box  # in the scene's pixels
    grey: Array  # uint8; zero where there are no data

    @classmethod
    def of(cls, scene: Scene, box: Box, side_px: int = PART_PX) -> Picture:
        left, top, right, bottom = box
        looks = min(math.ceil(max(right - left, bottom - top) / side_px), right - left, bottom - top)
        image = scene.read(box, looks)
        sample = image[::3, ::3][np.isfinite(image[::3, ::3])]
        low, high = np.percentile(sample, STRETCH) if sample.size else (0, 1)
        grey = np.nan_to_num(np.clip(1 + (image - low) * (254 / (high - low or 1)), 1, 255)).astype(np.uint8)
        return cls((left, top, left + looks * grey.shape[1], top + looks * grey.shape[0]), grey)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Lines are `(n, 2, 2)`, in the scene's pixels."""

    picture: Picture
    is_whole: bool
    before: Array | None  # None if the scene had no georeferencing
    after: Array | None  # None if no pose was found

    @classmethod
    def of(cls, registration: Registration, scene: Scene, maps: Maps) -> Comparison:
        box, georeferencing = _shown(registration), registration.georeferencing
        picture = Picture.of(scene, box)

        stated, draped = georeferencing, maps
        if isinstance(georeferencing, Terrain) and registration.terrain:
            ridges = Ridges(georeferencing, Cover.of(scene)) if registration.terrain["ridges_matched"] else None
            stated, draped = scene.georeferencing, DrapedMaps(maps, ridges)

        def map_lines(maps: Maps, georeferencing: Georeferencing | None, transform: Transform | None) -> Array | None:
            if not (georeferencing and transform):
                return None
            reach = bounding_box(transform(lattice((box[2] - box[0], box[3] - box[1]), 9) + box[:2]), 4)
            lines = maps.lines(georeferencing, reach, 0.4 * (box[2] - box[0]) / picture.grey.shape[1]).segments
            return clip(transform.inverse(subdivide(lines, STRAIGHT_PX)[0] if transform.warp else lines, 0.02), box)[0]

        before = map_lines(maps, stated, Transform() if registration.had_georeferencing else None)
        return cls(
            picture,
            box == (0, 0, *registration.size),
            before,
            map_lines(draped, georeferencing, registration.transform),
        )


def _shown(registration: Registration) -> Box:
    """The whole scene, or else the part with the most matches."""
    size = np.array(registration.size)
    if size.max() <= WHOLE_PX:
        return 0, 0, *registration.size
    pixels, centre = Ties.of(registration).pixels, size / 2
    if len(pixels):
        _, cell, counts = np.unique(pixels // PART_PX @ [1, 1j], return_inverse=True, return_counts=True)
        centre = pixels[cell == counts.argmax()].mean(axis=0)
    side = np.minimum(size, PART_PX)
    corner = np.clip(centre - side / 2, 0, size - side).round()
    return bounding_box(np.array([corner, corner + side]))
