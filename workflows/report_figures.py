"""The report's figures, as inline SVG in the scene's pixels, and the overlay as a Matplotlib figure."""

from __future__ import annotations

import base64
import io
from typing import Any

import numpy as np

from sar2map.pipeline.boxes import Box
from sar2map.pipeline.export.pictures import Comparison, Picture
from sar2map.solvers.compute import Array

# These stay apart with any colour vision.
BEFORE, AFTER, REJECTED, UNMATCHED = "#ff9f1c", "#19e3ff", "#ff7ad9", "#c98a35"
RESIDUAL_COLOURS = {0.5: "#3ba3ff", 1.0: "#7fe0d0", 2.0: "#ffd23f", np.inf: "#ff4d4d"}  # by upper bound, in pixels
MOST_LINES = 60_000  # in one path; a browser pans more than this slowly


def image(picture: Picture, name: str) -> str:
    """To be defined once, and shown by `use`."""
    from PIL import Image

    jpeg = io.BytesIO()
    Image.fromarray(picture.grey).save(jpeg, "JPEG", quality=80)
    left, top, right, bottom = picture.box
    return (
        f'<image id="{name}" x="{left}" y="{top}" width="{right - left}" height="{bottom - top}" '
        f'href="data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"/>'
    )


def use(name: str, opacity: float = 1.0) -> str:
    return f'<use href="#{name}" opacity="{opacity}"/>'


def svg(box: Box, label: str, *parts: str) -> str:
    left, top, right, bottom = box
    view = f"{left} {top} {right - left} {bottom - top}"
    return f'<svg class="view" viewBox="{view}" role="img" aria-label="{label}">{"".join(parts)}</svg>'


def lines(segments: Array | None, colour: str, width: float = 1.0) -> str:
    """If there are too many, the longest."""
    if segments is None or not len(segments):
        return ""
    if len(segments) > MOST_LINES:
        segments = segments[np.argsort(np.abs(segments[:, 1] - segments[:, 0]).sum(axis=1))[-MOST_LINES:]]
    path = "M%.1f %.1f %.1f %.1f" * len(segments) % tuple(segments.ravel().tolist())
    return f'<path d="{path}" stroke="{colour}" stroke-width="{width}"/>'


def boxes(corners: Any, stroke: str = "none", fill: str = "none") -> str:
    path = "".join(f"M{x0:.0f} {y0:.0f}H{x1:.0f}V{y1:.0f}H{x0:.0f}Z" for x0, y0, x1, y1 in corners)
    return f'<path d="{path}" stroke="{stroke}" stroke-width="1.5" style="fill:{fill};fill-opacity:.35"/>'


def dots(pixels: Array, residuals_px: Array) -> str:
    """Coloured by residual, with the largest on top."""
    classes = np.searchsorted(list(RESIDUAL_COLOURS), residuals_px)
    points, width = np.stack([pixels, pixels], axis=1), 5 if len(pixels) < 1500 else 3
    return "".join(lines(points[classes == k], colour, width) for k, colour in enumerate(RESIDUAL_COLOURS.values()))


def residual_key() -> list[tuple[str, str]]:
    *bounds, _ = RESIDUAL_COLOURS
    labels = [*(f"up to {bound:g} px" for bound in bounds), "more"]
    return list(zip(RESIDUAL_COLOURS.values(), labels, strict=True))


def histogram(residuals_px: Array, pixel_m: float) -> str:
    """The last bar also holds all that lie beyond it."""
    reach_px = max(float(np.ceil(np.percentile(residuals_px, 99) / 2)) * 2, 2.0)
    counts, edges = np.histogram(residuals_px.clip(max=reach_px), 40, (0, reach_px))
    colours = np.take(list(RESIDUAL_COLOURS.values()), np.searchsorted(list(RESIDUAL_COLOURS), edges[:-1], "right"))
    heights = 220 * counts / counts.max()
    bars = [
        f'<rect x="{50 + 10 * k}" y="{240 - height:.1f}" width="9" height="{height:.1f}" fill="{colour}">'
        f"<title>{count} matches</title></rect>"
        for k, (count, height, colour) in enumerate(zip(counts, heights, colours, strict=True))
    ]
    across = [
        f'<text x="{50 + 100 * k}" y="258">{px:g} px</text>'
        f'<text x="{50 + 100 * k}" y="275">{metres(px * pixel_m)}</text>'
        for k, px in enumerate(np.linspace(0, reach_px, 5))
    ]
    up = [f'<text x="44" y="{y}" class="up">{count}</text>' for y, count in ((244, 0), (24, counts.max()))]
    parts = "".join([*bars, *across, *up, '<path d="M49 20V240.5H450" stroke="currentColor"/>'])
    return f'<svg class="chart" viewBox="0 0 480 285" role="img" aria-label="Histogram of residuals">{parts}</svg>'


def metres(value: float) -> str:
    """
    >>> metres(0.1234), metres(12.34), metres(1234.5), metres(float("nan"))
    ('0.12 m', '12 m', '1,234 m', 'unknown')
    """
    if not np.isfinite(value):
        return "unknown"
    return f"{value:,.0f} m" if value >= 10 else f"{float(f'{value:.2g}'):g} m"


def panes(overlay: Comparison, is_refused: bool) -> list[tuple[str, Array | None, str]]:
    """The title, the lines and their colour, before and after."""
    before = "Before: the scene alone" if overlay.before is None else "Before: as georeferenced"
    after = (
        "No placement found" if overlay.after is None else "Best try: rejected" if is_refused else "After: registered"
    )
    return [(before, overlay.before, BEFORE), (after, overlay.after, REJECTED if is_refused else AFTER)]


def plot_overlay(overlay: Comparison, is_refused: bool) -> Any:
    from matplotlib import pyplot
    from matplotlib.collections import LineCollection

    left, top, right, bottom = overlay.picture.box
    figure, both = pyplot.subplots(1, 2, figsize=(12, 6.5), sharex=True, sharey=True, layout="compressed")
    for axes, (title, segments, colour) in zip(both, panes(overlay, is_refused), strict=True):
        axes.imshow(overlay.picture.grey, "gray", vmin=0, vmax=255, extent=(left, right, bottom, top))
        if segments is not None:
            axes.add_collection(LineCollection(list(segments), colors=colour, linewidths=0.6), autolim=False)
        axes.set(title=title, xlabel="column")
    both[0].set_ylabel("row")
    return figure
