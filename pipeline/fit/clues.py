"""What the solver's matches, and the image itself, say about the displacement across each of the map's lines."""

from __future__ import annotations

import math

import numpy as np

from sar2map.pipeline.match.overlay import Overlay, Pieces
from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.field.propagation import Clues
from sar2map.solvers.segments import lengths, midpoints, normals

PROFILE_PX = 8  # a piece's profile reaches this far to each side
USUAL_PIECES = 10.0  # the mix that the pose found counts as this many pieces
OWN_PX = 6.0  # the pieces within a square this wide see the same speckle, and count as one
INDEPENDENCE = 0.7  # neighbours further off still share the map's faults, and the same long edges
RIDGE_GAIN = 1.25  # a road's flanks respond about this much more than its ridge
TIE_PX = 0.6  # the deviation of a matched line from its map line


def tie_clues(lines: Array, map_lines: Array) -> Clues:
    """Each matched line lies on its map line, unless the solver was mistaken."""
    points, across = midpoints(lines), normals(map_lines)
    bump = np.exp(-((np.arange(-PROFILE_PX, PROFILE_PX + 1) / TIE_PX) ** 2) / 2)
    ratios = np.tile((bump / bump.mean()).astype(np.float32), (len(points), 1))
    offsets = ((map_lines[:, 0] - points) * across).sum(axis=1)
    return Clues(points, across, offsets, ratios, _independence(points, lengths(lines)))


def image_clues(overlay: Overlay, pieces: Pieces) -> Clues:
    """The image's response across each piece of the map, which a line that shows raises by about one deviation.

    A piece that runs into missing data has next to no weight.
    """
    placed = pieces.in_scene
    profiles, whole = _profiles(overlay.view.response, overlay.view.valid, placed - overlay.origin)
    _gather_roads(profiles)
    profiles -= profiles.mean(axis=2, keepdims=True)
    groups = (2 * overlay.layers + overlay.map_lines.areal)[pieces.parents]
    mixed = np.einsum("nko,nk->no", profiles, appearance(profiles, groups, overlay.kinds))
    ratios = np.exp(mixed / math.sqrt((mixed**2).sum() / max(whole.sum() * mixed.shape[1], 1) + 1e-9))
    ratios /= ratios.mean(axis=1, keepdims=True)
    points, across = midpoints(placed), normals(pieces.on_map)
    centres = ((midpoints(pieces.on_map) - points) * across).sum(axis=1)
    weights = _independence(midpoints(pieces.on_map), lengths(placed)) * np.where(whole, 1, 1e-6)
    return Clues(points, across, centres, ratios, weights)


def appearance(profiles: Array, groups: Array, usual: Array) -> Array:
    """The mix of edge, dark line and bright line that best shows each piece's group: a layer's lines, or its polygons.

    It is Fisher's discriminant, drawn towards the `usual` mix where a group is small.
    """
    contrast = profiles[:, :, PROFILE_PX - 1 : PROFILE_PX + 2] @ np.array([0.25, 0.5, 0.25], np.float32)
    totals = np.array([np.bincount(groups, kind) for kind in contrast.T])
    samples = profiles[:, :, ::4].swapaxes(0, 1).reshape(len(usual), -1)
    covariance = samples @ samples.T + 1e-9 * np.eye(len(usual))
    mixes = np.linalg.solve(covariance / covariance.diagonal().mean() + 0.1 * np.eye(len(usual)), totals).T
    mixes = np.maximum(mixes + USUAL_PIECES * usual / (np.linalg.norm(usual) + 1e-9), 1e-9)
    return (mixes / np.linalg.norm(mixes, axis=1, keepdims=True)).astype(np.float32)[groups]


def _independence(points: Array, sizes: Array) -> Array:
    if not len(points):
        return sizes
    places = (points - points.min(axis=0)) / OWN_PX
    (left, top), (u, v) = places.astype(int).T, (places % 1).T
    width = left.max() + 2
    cells = (top * width + left)[:, None] + [0, 1, width, width + 1]
    shares = np.column_stack([(1 - u) * (1 - v), u * (1 - v), (1 - u) * v, u * v])
    crowds = (np.bincount(cells.ravel(), (shares * sizes[:, None]).ravel())[cells] * shares).sum(axis=1)
    return np.maximum(INDEPENDENCE * sizes / np.maximum(crowds, np.maximum(sizes, OWN_PX)), 1e-6)


@kernel
def _gather_roads(profiles: Array) -> None:
    """A road, a ditch or a hedge is one object: a ridge between two edges. Those are moved on to its middle."""
    count = profiles.shape[2]
    kept, middles = np.empty(count, np.float32), np.empty(count, np.float32)
    for n in range(len(profiles)):
        edge = profiles[n, 0]
        kept[:], middles[:] = 1, -np.inf
        for at in range(2, count - 2):
            ridge = RIDGE_GAIN * max(profiles[n, 1, at], profiles[n, 2, at])
            before, after = max(edge[at - 2], edge[at - 1]), max(edge[at + 1], edge[at + 2])
            middles[at] = min(ridge, (before + after) / 2)
            if min(ridge, before, after) > 0:
                for side in (-2, -1, 1, 2):
                    kept[at + side] = min(kept[at + side], 1 - min(ridge / max(before, after), 1.0) ** 2)
        for at in range(count):
            edge[at] = max(min(edge[at], kept[at] * edge[at]), middles[at])


@kernel
def _profiles(response: Array, valid: Array, pieces: Array) -> tuple[Array, Array]:
    """Each kind's response in the piece's direction, summed along it, at each whole offset across it.

    The offsets run against the normal: a peak found to one side asks the scene to move the other way. Also returns
    whether each profile is whole. One that runs into missing data is blank, so that the rim of a mask is no line.
    """
    kinds, _, rows, columns = response.shape
    count = 2 * PROFILE_PX + 1
    profiles, whole = np.zeros((len(pieces), kinds, count), np.float32), np.ones(len(pieces), np.bool_)
    for n in range(len(pieces)):
        dx, dy = pieces[n, 1, 0] - pieces[n, 0, 0], pieces[n, 1, 1] - pieces[n, 0, 1]
        size = math.sqrt(dx * dx + dy * dy) + 1e-12
        nx, ny, steps = dy / size, -dx / size, int(size / 2.5) + 1
        gain = math.sqrt(size / 2) / steps  # samples 2 px apart are about independent
        cosine, sine, missing = np.float32(gain * (nx * nx - ny * ny)), np.float32(gain * 2 * nx * ny), 0
        for step in range(steps):
            for offset in range(count):
                x = pieces[n, 0, 0] + (step + 0.5) / steps * dx + (offset - count // 2) * nx - 0.5
                y = pieces[n, 0, 1] + (step + 0.5) / steps * dy + (offset - count // 2) * ny - 0.5
                if not (0 <= x < columns - 1 and 0 <= y < rows - 1 and valid[np.uint32(y), np.uint32(x)]):
                    missing += 1
                    continue
                left, top = np.uint32(x), np.uint32(y)
                right, bottom, u, v = np.uint32(left + 1), np.uint32(top + 1), np.float32(x - left), np.float32(y - top)
                for kind in range(kinds):
                    c, s = response[kind, 0], response[kind, 1]
                    a = cosine * c[top, left] + sine * s[top, left]
                    b = cosine * c[bottom, left] + sine * s[bottom, left]
                    a += u * (cosine * c[top, right] + sine * s[top, right] - a)
                    b += u * (cosine * c[bottom, right] + sine * s[bottom, right] - b)
                    profiles[n, kind, offset] += a + v * (b - a)
        if 4 * missing > steps * count:
            profiles[n], whole[n] = 0, False
    return profiles, whole
