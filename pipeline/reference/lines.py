"""The lines of a reference raster: the edges and ridges of an image, or the borders between classes."""

from typing import Any

import numpy as np
from rasterio.windows import Window

from sar2map.pipeline.boxes import Box, box_around
from sar2map.pipeline.export.values import MOST_CLASSES, holds_classes
from sar2map.pipeline.extract import extract_view
from sar2map.pipeline.read.scene import Scene, multilook
from sar2map.pipeline.terrain.shading import ridge_lines
from sar2map.solvers.compute import Array

MOST_SAMPLES = 4  # each way, of the classes in one multilooked pixel
BORDER_CONTRAST = 2.0  # a border is drawn this bright, well over the faintest that is traced
SAMPLE_PX, MOST_BORDERS = 256, 0.2  # in a mask, a smaller share of the pixels differ from the next
NO_LINES = np.empty((0, 2, 2)), np.empty(0, bool)


def is_mask(dataset: Any) -> bool:
    """A grey picture may have a palette too, and an enlarged one repeats its values: their borders are everywhere."""
    left, top, right, bottom = box_around(np.divide(dataset.shape[::-1], 2), SAMPLE_PX, dataset.shape[::-1])
    middle = np.nan_to_num(dataset.read(1, window=((top, bottom), (left, right))))
    is_busy = len(np.unique(middle)) > MOST_CLASSES and (middle[:, 1:] != middle[:, :-1]).mean() > MOST_BORDERS
    return not is_busy and holds_classes(dataset)


def image_lines(image: Scene, box: Box, looks: int) -> tuple[Array, Array]:
    """Segments in the raster's pixels, and whether each is an edge."""
    lines = extract_view(image, box, looks).lines
    return lines.segments, lines.kinds == 0


def class_lines(mask: Scene, box: Box, looks: int) -> tuple[Array, Array]:
    """The borders are drawn, and traced as ridges: steps along them even out, and a narrow road is one line.

    Missing data are one more class, since a mask that was burnt from vectors often has those as its background.
    """
    samples, columns, rows = min(looks, MOST_SAMPLES), (box[2] - box[0]) // looks, (box[3] - box[1]) // looks
    if min(columns, rows) < 2:
        return NO_LINES
    with mask.raster.borrow() as dataset:
        window, shape = Window(*box[:2], columns * looks, rows * looks), (rows * samples, columns * samples)
        classes = np.nan_to_num(
            [dataset.read(k, window=window, out_shape=shape) for k in mask.detected["bands"]], nan=-1
        )
    across, down = (np.diff(classes, axis=axis).any(axis=0).astype(np.float32) for axis in (2, 1))
    across, down = np.pad(across, ((0, 0), (1, 1))), np.pad(down, ((1, 1), (0, 0)))
    borders = across[:, 1:] + across[:, :-1] + down[1:] + down[:-1]  # half of each goes to the pixel on either side
    segments, are_flanks = ridge_lines(multilook(borders, samples) * samples * BORDER_CONTRAST)
    segments = segments[~are_flanks] * looks + box[:2]
    return segments, np.ones(len(segments), bool)
