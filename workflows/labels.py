"""Training labels for every scene of a batch. They are made from the results, so a finished batch can get them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sar2map.pipeline.errors import InputError, OutputError
from sar2map.pipeline.export.carry_vectors import chosen_layers
from sar2map.pipeline.export.folder import RECORD, PathLike, staged_file
from sar2map.pipeline.export.labels import LABELS, Labels
from sar2map.pipeline.export.placement import Placement
from sar2map.pipeline.export.raster import CORRECTION_TAG
from sar2map.pipeline.read.catalogue import source_crs
from sar2map.pipeline.read.products import PIXELS_TAG
from sar2map.pipeline.read.raster import opened_if_raster
from sar2map.pipeline.reference.source import Reference
from sar2map.solvers.compute import parallel_map
from sar2map.workflows.result import load

log = logging.getLogger(__name__)

FILE = "labels.tif"


def chosen_labels(source: PathLike | None, attribute: str | None, map_crs: Any) -> Labels | None:
    """`map_crs` is that of the maps, and stands in only for a CRS that the labels lack."""
    if source is None:
        if attribute is not None:
            raise InputError("--attribute needs --labels, the map that has it: give that, or leave it out.")
        return None
    layers = chosen_layers(source, None, many=True)
    if isinstance(layers[0], Reference):
        raise InputError(f"{layers[0].file} is a raster: give --labels vectors, or use sar2map apply --to-pixels.")
    for each in layers:
        source_crs(each, None if each.crs else map_crs)
    return Labels.of(layers, attribute, None if all(each.crs for each in layers) else map_crs)


def write_labels(labels: Labels | None, folders: Sequence[Path], overwrite: bool) -> None:
    """With or without new ones, labels that were made for an earlier result do not stay beside a later one."""

    def write(folder: Path) -> int:
        path = folder / FILE
        if not ((labels or path.exists()) and (folder / RECORD).exists()):
            return 0
        with opened_if_raster(str(path)) as earlier:
            tags = earlier.tags() if earlier else {}
        result, is_ours = load(folder), tags.get(PIXELS_TAG) == LABELS
        scene = Placement.of(result.registration) if result.status == "registered" else None
        if is_ours and not (scene and tags[CORRECTION_TAG] == scene.fingerprint):
            path.unlink()
        if not (labels and scene):
            return 0
        if path.exists() and not (is_ours or overwrite):
            raise OutputError(f"{path} is not sar2map's: move it away, or pass --overwrite to replace it.")
        with staged_file(path, True, [each.file for each in labels.layers]) as staged:
            return labels.write(scene, result.stated_georeferencing, staged)

    if not sum(parallel_map(write, folders)) and labels:
        log.warning("No feature of %s lies in any registered scene: check its CRS", labels.layers[0])
