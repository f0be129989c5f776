"""Measure on the image itself where the map's lines lie, within 2 px of where the solver's matches put them."""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sar2map.pipeline.fit import FEWEST_MATCHES, Fit, Ties, fit_model
from sar2map.pipeline.overlay import Overlay
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.segments import lengths, normals

REACH_PX = 2  # finding the correspondence is the solver's job; this only sharpens it
MOST_PIECES = 2500  # more no longer lower the error
IMAGE_SHARE = 0.5  # of the weight of the solver's ties, which are more and come from the same pixels
LEAST_CONTRAST = 2.0  # a piece shows in the image if its peak is this many deviations of speckle
BLUR_PX = 5  # a profile is averaged over this width, which merges the two flanks of a road or a hedge into one peak
CENTRE = REACH_PX + 1 + BLUR_PX // 2


def image_ties(overlay: Overlay, transform: Transform) -> Ties:
    """Tie each piece of the map that shows in the image to the peak of the response across it."""
    view, map_lines = overlay.view, overlay.map_lines
    pieces, placed, parents = overlay.pieces(transform)
    longest = np.sort(np.argsort(-lengths(pieces), kind="stable")[:MOST_PIECES])
    pieces, placed, parents = pieces[longest], placed[longest], parents[longest]
    profiles = _profiles(view.response, placed)
    groups = 2 * map_lines.features[parents, 0] + map_lines.areal[parents]
    mixed = np.einsum("nko,nk->no", profiles, appearance(profiles, groups))
    mixed = sliding_window_view(mixed, BLUR_PX, axis=1).mean(axis=2)
    peak = mixed[:, 1:-1].argmax(axis=1) + 1
    before, top, after = (mixed[np.arange(len(mixed)), peak + step] for step in (-1, 0, 1))
    shows = (top > before) & (top > after) & (top > LEAST_CONTRAST)
    across = (peak - REACH_PX - 1 + (after - before) / np.maximum(2 * (2 * top - before - after), 1e-9))[shows]
    lines = (placed[shows] + (across[:, None] * normals(placed[shows]))[:, None]) * view.looks + view.box[:2]
    return Ties.between(lines, pieces[shows], np.minimum(top[shows], 2 * LEAST_CONTRAST))


def refine(fit: Fit, measured: Ties) -> Fit:
    """Refit the same model with the image's ties beside the solver's."""
    if len(measured.points) < FEWEST_MATCHES:
        return fit
    parts = [ties.scaled(1 / ties.weights.sum()) for ties in (fit.ties, measured)]
    refined = fit_model(Ties.join([parts[0], parts[1].scaled(IMAGE_SHARE)]), fit.basis, fit.looks, fit.transform)
    moves = refined.transform(fit.ties.points) - fit.transform(fit.ties.points)
    return refined if np.linalg.norm(moves, axis=1).max() <= REACH_PX * fit.looks else fit


def appearance(profiles: Array, groups: Array) -> Array:
    """How much each piece's group (a layer's lines, or its polygons) shows as edge, dark line and bright line."""
    contrast = profiles[:, :, CENTRE] - (profiles[:, :, 0] + profiles[:, :, -1]) / 2
    totals = np.zeros((groups.max(initial=0) + 1, contrast.shape[1]))
    np.add.at(totals, groups, contrast)
    totals = np.maximum(totals, 0)
    return (totals / np.maximum(np.linalg.norm(totals, axis=1, keepdims=True), 1e-9))[groups]


@kernel
def _profiles(response: Array, pieces: Array) -> Array:
    """Each kind's response in the piece's direction, summed along it, at each whole offset across it."""
    kinds, _, rows, columns = response.shape
    profiles = np.zeros((len(pieces), kinds, 2 * CENTRE + 1))
    for n in range(len(pieces)):
        dx, dy = pieces[n, 1, 0] - pieces[n, 0, 0], pieces[n, 1, 1] - pieces[n, 0, 1]
        size = math.sqrt(dx * dx + dy * dy) + 1e-12
        nx, ny, steps = -dy / size, dx / size, int(size / 2) + 1
        gain = math.sqrt(size / 2) / steps  # samples 2 px apart are about independent
        cosine, sine = gain * (nx * nx - ny * ny), gain * 2 * nx * ny
        for step in range(steps):
            for offset in range(2 * CENTRE + 1):
                x = pieces[n, 0, 0] + (step + 0.5) / steps * dx + (offset - CENTRE) * nx - 0.5
                y = pieces[n, 0, 1] + (step + 0.5) / steps * dy + (offset - CENTRE) * ny - 0.5
                if not (0 <= x < columns - 1 and 0 <= y < rows - 1):
                    continue
                for row in range(int(y), int(y) + 2):
                    for column in range(int(x), int(x) + 2):
                        share = (1 - abs(x - column)) * (1 - abs(y - row))
                        for kind in range(kinds):
                            along = cosine * response[kind, 0, row, column] + sine * response[kind, 1, row, column]
                            profiles[n, kind, offset] += share * along
    return profiles
