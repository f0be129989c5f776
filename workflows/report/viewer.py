"""What the report's viewer draws, in the scene's pixels."""

import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageColor

from sar2map.pipeline.boxes import Box
from sar2map.pipeline.export import legend
from sar2map.pipeline.export.legend import Classes
from sar2map.pipeline.export.pictures import Comparison, Picture
from sar2map.pipeline.export.ties import Ties
from sar2map.pipeline.read.linework import clip
from sar2map.pipeline.registration import Registration
from sar2map.solvers.compute import Array
from sar2map.workflows.report.pages import data_address
from sar2map.workflows.report.places import Errors
from sar2map.workflows.report.words import metres

MOST_LINES = 60_000  # in one path; a browser pans more than this slowly
NO_LINES = np.empty((0, 2, 2))


class Pane(NamedTuple):
    title: str
    segments: Array
    colour: str


class Shape(NamedTuple):
    outline: str  # SVG path data
    colour: str
    width: float = 1.0  # on the screen
    is_filled: bool = False


class ImageTile(NamedTuple):
    box: Box
    address: str


class ViewerLayer(NamedTuple):
    """A layer that the reader can switch on."""

    name: str
    title: str
    key: list[tuple[str, str]]  # colours and what they mean
    shapes: Sequence[Shape] = ()
    tiles: Sequence[ImageTile] = ()


def panes(looks: Sequence[Comparison], is_refused: bool) -> list[Pane]:
    """The map's lines on either side of the swipe."""
    before, after = ([lines for look in looks if (lines := getattr(look, s)) is not None] for s in ("before", "after"))
    return [
        Pane(
            "Before: as georeferenced" if before else "Before: the scene alone",
            np.concatenate([NO_LINES, *before]),
            legend.BEFORE,
        ),
        Pane(
            "No placement found" if not after else "Best try: rejected" if is_refused else "After: registered",
            np.concatenate([NO_LINES, *after]),
            legend.REJECTED if is_refused else legend.AFTER,
        ),
    ]


def tile(picture: Picture) -> ImageTile:
    return ImageTile(picture.box, _encoded(Image.fromarray(picture.grey), "jpeg", quality=80))


def lines(segments: Array, most: int = MOST_LINES) -> str:
    """If there are too many, the longest."""
    if len(segments) > most:
        segments = segments[np.argsort(np.abs(segments[:, 1] - segments[:, 0]).sum(axis=1))[-most:]]
    return "M%.1f %.1f %.1f %.1f" * len(segments) % tuple(segments.ravel().tolist())


def boxes(corners: Any) -> str:
    return "".join(f"M{x0:.0f} {y0:.0f}H{x1:.0f}V{y1:.0f}H{x0:.0f}Z" for x0, y0, x1, y1 in corners)


def overlays(registration: Registration, ties: Ties, errors: Errors | None, shown: list[Box]) -> list[ViewerLayer]:
    """From the lowest to the uppermost. The scene's own lines are drawn only in the boxes that are `shown` closely."""
    accuracy, matches, is_refused = registration.accuracy, registration.matches, registration.reason is not None
    if not (accuracy and matches):
        return []
    found = [_error(errors, legend.error_classes(accuracy))] if errors else []
    key, shapes = [(legend.BEFORE, "searched")], [Shape(boxes(matches.windows), legend.BEFORE, 1.5)]
    if not is_refused:
        key.append((legend.AFTER, f"confirmed: {accuracy.coverage:.0%} of the valid area"))
        shapes.append(Shape(boxes(accuracy.covered), legend.AFTER, 0, is_filled=True))
    found.append(ViewerLayer("coverage", "Coverage", key, shapes))

    matched, unmatched = matches.lines[ties.indices], np.delete(matches.lines, ties.indices, axis=0)
    key = [
        (legend.UNMATCHED, f"{len(unmatched):,} with no map line"),
        (legend.MATCHED, f"{len(matched):,} matched{' in the rejected try' if is_refused else ''}"),
    ]
    shapes = [
        Shape(lines(np.concatenate([clip(segments, box)[0] for box in shown])), colour, width)
        for segments, (colour, _), width in zip((unmatched, matched), key, (0.7, 1.4), strict=True)
    ]
    found.append(ViewerLayer("lines", "Lines in the scene", key, shapes))
    return [*found, _residuals(ties, legend.residual_classes(registration))] if len(matched) else found


def scale_and_heading(registration: Registration) -> Array | None:
    """Metres east and north for a step of one column and of one row. A rejected placement tells neither."""
    georeferencing, transform = registration.georeferencing, registration.transform
    centre = np.divide(registration.size, 2)
    if georeferencing and transform and registration.reason is None:
        return georeferencing.jacobian_m(transform(centre)) @ transform.matrix[:, :2]
    return georeferencing.jacobian_m(centre) if georeferencing and registration.had_georeferencing else None


def compass(to_metres: Array) -> dict[str, tuple[float, float]]:
    """Unit steps in the picture. East is given too, since a scene may be mirrored."""
    east, north = np.linalg.inv(to_metres).T
    return {name: (x / math.hypot(x, y), y / math.hypot(x, y)) for name, (x, y) in (("N", north), ("E", east))}


def _error(errors: Errors, classes: Classes) -> ViewerLayer:
    palette = np.array([ImageColor.getcolor(colour, "RGBA") for colour in classes.colours], np.uint8)
    colours = palette[classes.of(errors.ce90_m)] * ~np.isnan(errors.ce90_m)[..., None]
    rows, columns = errors.ce90_m.shape
    box = 0, 0, columns * errors.cell_px, rows * errors.cell_px
    return ViewerLayer(
        "error", "Error map", _key(classes), tiles=[ImageTile(box, _encoded(Image.fromarray(colours), "png"))]
    )


def _residuals(ties: Ties, classes: Classes) -> ViewerLayer:
    """Dots, with the largest on top."""
    kinds, width = classes.of(np.hypot(*ties.residuals_m.T)), 6 if len(ties.pixels) < 1500 else 4
    dots = [ties.pixels[kinds == k][:MOST_LINES] for k in range(len(classes.colours))]
    outlines = ["M%.1f %.1fh0" * len(each) % tuple(each.ravel().tolist()) for each in dots]
    shapes = [Shape(outline, colour, width) for outline, colour in zip(outlines, classes.colours, strict=True)]
    return ViewerLayer("residuals", "Residuals", _key(classes), shapes)


def _key(classes: Classes) -> list[tuple[str, str]]:
    return list(zip(classes.colours, classes.labels(metres), strict=True))


def _encoded(image: Image.Image, kind: str, **options: Any) -> str:
    content = io.BytesIO()
    image.save(content, kind, **options)
    return data_address(content.getvalue(), kind)
