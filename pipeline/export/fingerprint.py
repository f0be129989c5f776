"""Cheap marks by which a result knows its inputs again. They go by content, so a copy or a new format keeps them.

Stored results hold them: what goes into one cannot change without a new version of the record.
"""

import hashlib
from typing import TYPE_CHECKING

import numpy as np

from sar2map.pipeline.read.georeferencing import Georeferencing

if TYPE_CHECKING:
    from sar2map.pipeline.read.maps import Maps
    from sar2map.pipeline.read.scene import Scene

PATCHES, PATCH_PX = 8, 32  # so many patches each way, of this side, stand for a scene
FEATURES = 20_000  # the first so many, with the count and the bounds of all, stand for a layer
SAME_PX = 0.01  # georeferencing that agrees this well has only been rounded


def scene_fingerprint(scene: Scene) -> str:
    size = np.array([scene.width, scene.height])
    shape, digest = np.minimum(size, PATCH_PX), hashlib.sha256(size.astype("<i8").tobytes())
    lefts, tops = np.linspace(0, size - shape, PATCHES).astype(int).T.tolist()
    with scene.raster.borrow() as dataset:
        windows = [((top, top + shape[1]), (left, left + shape[0])) for top in tops for left in lefts]
        patches = [dataset.read(band, window=window) for window in windows for band in scene.detected["bands"]]
    digest.update(np.nan_to_num(np.array(patches, "<c16")).tobytes())
    return digest.hexdigest()[:16]


def map_fingerprints(maps: Maps) -> list[str]:
    """One for each layer. Attributes count only in what they select."""
    from sar2map.pipeline.reference.source import Reference

    marks = []
    for source in maps.sources:
        paths = source.first(FEATURES)
        parts = [source.count, *source.bounds], paths.ids, paths.xy
        marks.append(hashlib.sha256(b"".join(np.asarray(part, "<f8").tobytes() for part in parts)).hexdigest()[:16])
        marks[-1] += scene_fingerprint(source.image) if isinstance(source, Reference) else ""
    return marks


def lie_alike(one: Georeferencing, other: Georeferencing, size: tuple[int, int]) -> bool:
    from sar2map.pipeline.export.carry import pixel_mappings
    from sar2map.pipeline.export.placement import lattice

    pixels = lattice(size, 5)
    return bool(np.abs(pixel_mappings(one, other, size)[0](pixels) - pixels).max() < SAME_PX)
