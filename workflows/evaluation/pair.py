"""A user's registered scene and map, copied into one flat frame in which either can be corrupted."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

import sar2map
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.read.scene import open_scene
from sar2map.solvers.compute import Array
from sar2map.solvers.segments import midpoints

SIDE_PX = 2048  # of a larger scene only this much is used, since it is registered hundreds of times
MARGIN_PX = 600  # the map is kept this far out, past the largest misplacement and the search around it
PIECE_PX = 32  # a longer edge of the map may bend in the scene's frame
CHECK_POINTS = 500

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Pair:
    """The frame is the pixels of the scene's uncorrected georeferencing, so the scene keeps any warp that it has."""

    power: Array  # the part of the scene that is used; NaN where invalid
    box: tuple[int, int, int, int]  # of that part in the whole scene
    layers: list[Array]  # the map's geometries, in the frame
    lines: Array  # (m, 2, 2) the map's lines, in the frame
    jacobian_m: Array  # (2, 2) east and north for a step in the frame
    pixels: Array  # (k, 2) of `power`, at matched lines
    places: Array  # (k, 2) where the uncorrupted registration puts those, in the frame
    options: dict[str, Any]  # what `register` needs for the copy

    @classmethod
    def of(cls, scene: Any, maps: Any, options: dict[str, Any]) -> Pair:
        if "dem" in options:
            raise InputError("evaluate takes no DEM: give it the registered.tif that register makes with that.")
        result = sar2map.register(scene, maps, **options)
        if result.status != "registered":
            raise InputError(f"Only a scene that registers can be evaluated, and this one is refused. {result.reason}")
        found, opened_maps = result.registration, result.open_maps
        assert opened_maps and found.matches and found.transform and found.georeferencing
        matched = midpoints(found.matches.lines[found.matches.features[:, 0] >= 0])
        box = _busiest_box(matched, found.size)
        matched = matched[((matched >= box[:2]) & (matched < box[2:])).all(1)]
        matched = np.random.default_rng(0).permutation(matched)[:CHECK_POINTS]
        with open_scene(scene, options.get("band"), options.get("units"), again=True) as opened:
            power = np.exp(opened.read(box))

        outline = found.transform(shapely.get_coordinates(shapely.box(*box)))
        reach = (*(outline.min(0) - MARGIN_PX), *(outline.max(0) + MARGIN_PX))
        layers = [_in_frame(layer, found.georeferencing) for layer in opened_maps.features(found.georeferencing, reach)]
        kept = {name: value for name, value in options.items() if name in ("pixel_size", "model", "search_radius")}
        return cls(
            power,
            box,
            [layer for layer in layers if len(layer)],
            opened_maps.lines(found.georeferencing, reach).segments,
            found.georeferencing.jacobian_m(outline.mean(0)),
            matched - box[:2],
            found.transform(matched),
            {**kept, "ignore_georeferencing": not found.had_georeferencing},
        )

    @property
    def pixel_m(self) -> float:
        return float(np.sqrt(abs(np.linalg.det(self.jacobian_m))))

    @property
    def pose(self) -> Array:
        """The affine map (2, 3) that best takes the pixels of `power` to the frame."""
        return np.linalg.lstsq(np.column_stack([self.pixels, np.ones(len(self.pixels))]), self.places)[0].T


def _busiest_box(points: Array, size: tuple[int, int]) -> tuple[int, int, int, int]:
    side = np.minimum(size, SIDE_PX)
    corners = np.clip(points[:: len(points) // 200 + 1] - side / 2, 0, size - side).astype(int)
    left, top = max(corners, key=lambda corner: ((points >= corner) & (points < corner + side)).all(1).sum())
    if max(size) > SIDE_PX:
        logger.info("The scene is large: using the %d x %d px at (%d, %d), where most matches lie", *side, left, top)
    return int(left), int(top), int(left + side[0]), int(top + side[1])


def _in_frame(features: Any, georeferencing: Any) -> Array:
    shapes = features.geometry.to_numpy()
    step = np.linalg.norm(np.diff(georeferencing.to_map(np.array([[0.0, 0.0], [PIECE_PX, 0.0]])), axis=0))
    return shapely.transform(shapely.segmentize(shapes, step), georeferencing.to_pixels)
