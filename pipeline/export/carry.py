"""Carrying a correction from the scene that was registered to other rasters of the same scene."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from sar2map.pipeline.credentials import public
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.placement import EXPORT_TOLERANCE_PX, Placement, lattice
from sar2map.pipeline.export.raster import CORRECTION_TAG
from sar2map.pipeline.nodes import Mapping
from sar2map.pipeline.read.crs import operation
from sar2map.pipeline.read.georeferencing import Georeferencing, read_georeferencing
from sar2map.pipeline.read.raster import name_of
from sar2map.solvers.compute import Array

log = logging.getLogger(__name__)


def placement_of(dataset: Any, scene: Placement, stated: Georeferencing | None) -> Placement:
    """For an open raster that is misplaced as the scene was. `stated` is the scene's own georeferencing, if any.

    The two are related by their georeferencing if both have one, and else by their sizes.
    """
    size, own = (dataset.width, dataset.height), read_georeferencing(dataset)[0]
    if own and _is_corrected(dataset, own, scene, stated):
        raise InputError(
            f"{name_of(dataset)} already has this correction: give a raster that lies as the original did."
        )
    if own and stated:
        there, back = pixel_mappings(own, stated, scene.size)
        check_overlap(there(lattice(size, 9)), scene.size, name_of(dataset))
    else:
        factors = _scale_factors(size, scene.size, name_of(dataset))
        there, back = (lambda pixels: pixels * factors), (lambda pixels: pixels / factors)
    return replace(
        scene,
        size=size,
        to_map=lambda pixels: scene.to_map(there(pixels)),
        to_pixels=lambda xy: back(scene.to_pixels(xy)),
        from_uncorrected=lambda pixels: back(scene.from_uncorrected(pixels)),
    )


def pixel_mappings(one: Georeferencing, other: Georeferencing, size: tuple[int, int]) -> tuple[Mapping, Mapping]:
    """From one raster's pixels to those of another, of this size, and back."""
    across = operation(one.crs, other.crs, other.to_map(np.divide(size, 2)))
    return (
        lambda pixels: other.to_pixels(across.forward(one.to_map(pixels))),
        lambda pixels: one.to_pixels(across.backward(other.to_map(pixels))),
    )


def overlaps(pixels: Array, size: tuple[int, int]) -> bool:
    """Whether the bounds of some of the scene's pixel positions reach the scene."""
    pixels = pixels[np.isfinite(pixels).all(axis=1)]
    return bool(len(pixels) and (pixels.max(axis=0) >= 0).all() and (pixels.min(axis=0) <= size).all())


def check_overlap(pixels: Array, size: tuple[int, int], name: str) -> None:
    if not overlaps(pixels, size):
        raise InputError(f"{name} does not overlap the registered scene: check its CRS, and that it is of this scene.")


def _is_corrected(dataset: Any, own: Georeferencing, scene: Placement, stated: Georeferencing | None) -> bool:
    """It was written from this result, or it has the very position that the scene was given."""
    if dataset.tags().get(CORRECTION_TAG) == scene.fingerprint:
        return True
    pixels = lattice(scene.size, 3)
    xy = scene.from_crs(own.crs).forward(own.to_map(pixels))

    def lies_as(placed: Placement | Georeferencing) -> bool:
        return bool(np.abs(placed.to_pixels(xy) - pixels).max() < EXPORT_TOLERANCE_PX)

    return lies_as(scene) and not (stated and lies_as(stated))


def _scale_factors(size: tuple[int, int], scene_size: tuple[int, int], name: str) -> Array:
    """Scene pixels to one of the raster's: whole looks, whose remainder was dropped, or else the same extent."""
    ratios = np.divide(scene_size, size)
    looks = np.floor(ratios)
    if looks.all() and (scene_size // looks == size).all():
        factors = looks
    elif abs(size[0] * ratios[0] / ratios[1] - size[0]) <= 1 + size[0] / size[1]:  # the same shape, but for rounding
        factors = ratios
    else:
        raise InputError(
            f"{name} is {size[0]} x {size[1]} pixels and the scene {scene_size[0]} x {scene_size[1]}, and they do not "
            "both have georeferencing that relates them: give a raster of the whole scene."
        )
    if size != scene_size:
        log.warning(
            "Taking each pixel of %s to span %.6g x %.6g of the scene's, from the same corner", public(name), *factors
        )
    return factors
