"""A picture of the scene, and the map over it before and after the correction."""

import math
from dataclasses import dataclass

import numpy as np

from sar2map.pipeline.boxes import Box, box_around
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

WHOLE_PX = 2560  # a larger scene would make too heavy a picture, and the map's lines would run together
PART_PX = 1280  # the side of the part that is plotted of such a scene, and of its overview
STRETCH = (1, 99.5)  # the percentiles of log intensity that become black and white
STRAIGHT_PX = 40  # a longer map line is cut, since a warp bends it


@dataclass(frozen=True, eq=False)
class Picture:
    box: Box  # in the scene's pixels
    grey: Array  # uint8; zero where there are no data
    looks: int

    @classmethod
    def of(cls, scene: Scene, box: Box, looks: int = 1) -> Picture:
        image, (left, top, _, _) = scene.read(box, looks), box
        sample = image[::3, ::3][np.isfinite(image[::3, ::3])]
        low, high = np.percentile(sample, STRETCH).tolist() if sample.size else (0, 1)
        grey = np.fmax(np.clip(1 + (image - low) * (254 / (high - low or 1)), 1, 255), 0).astype(np.uint8)
        return cls((left, top, left + looks * grey.shape[1], top + looks * grey.shape[0]), grey, looks)

    @classmethod
    def overview(cls, scene: Scene) -> Picture:
        size = scene.width, scene.height
        return cls.of(scene, (0, 0, *size), min(math.ceil(max(size) / PART_PX), *size))

    def has_data(self, pixels: Array) -> Array:
        cells = np.clip((pixels - self.box[:2]) // self.looks, 0, np.subtract(self.grey.shape[::-1], 1)).astype(int)
        return self.grey[cells[:, 1], cells[:, 0]] > 0


@dataclass(frozen=True, eq=False)
class Comparison:
    """Lines are `(n, 2, 2)`, in the scene's pixels."""

    picture: Picture
    before: Array | None  # None if the scene had no georeferencing
    after: Array | None  # None if no pose was found

    @classmethod
    def of(cls, registration: Registration, scene: Scene, maps: Maps) -> Comparison:
        """Of the whole scene, or else of the part with the most matches."""
        size, pixels = registration.size, Ties.of(registration).pixels
        centre = busiest(pixels, PART_PX) if len(pixels) else np.divide(size, 2)
        box = box_around(centre, PART_PX, size) if max(size) > WHOLE_PX else (0, 0, *size)
        return cls.each(registration, scene, maps, [Picture.of(scene, box)])[0]

    @classmethod
    def each(cls, registration: Registration, scene: Scene, maps: Maps, pictures: list[Picture]) -> list[Comparison]:
        georeferencing = registration.georeferencing
        stated, draped = georeferencing, maps
        if isinstance(georeferencing, Terrain) and registration.terrain:
            ridges = Ridges(georeferencing, Cover.of(scene)) if registration.terrain["ridges_matched"] else None
            stated, draped = scene.georeferencing, DrapedMaps(maps, ridges)
        unmoved = Transform() if registration.had_georeferencing else None
        return [
            cls(
                picture,
                _map_lines(maps, stated, unmoved, picture.box),
                _map_lines(draped, georeferencing, registration.transform, picture.box),
            )
            for picture in pictures
        ]


def busiest(pixels: Array, side_px: int) -> Array:
    """The mean of those in the square of a grid that holds the most."""
    _, cell, counts = np.unique(pixels // side_px @ [1, 1j], return_inverse=True, return_counts=True)
    return pixels[cell == counts.argmax()].mean(axis=0)


def _map_lines(maps: Maps, georeferencing: Georeferencing | None, move: Transform | None, box: Box) -> Array | None:
    if not (georeferencing and move):
        return None
    reach = bounding_box(move(lattice((box[2] - box[0], box[3] - box[1]), 9) + box[:2]), 4)
    lines = maps.lines(georeferencing, reach).segments
    return clip(move.inverse(subdivide(lines, STRAIGHT_PX)[0] if move.warp else lines, 0.02), box)[0]
