"""What the solver's matches, and the image itself, say about the displacement across each of the map's lines."""

import numpy as np

from sar2map.pipeline.fit.profiles import PROFILE_PX, profiles_across
from sar2map.pipeline.match.overlay import Overlay, Pieces
from sar2map.solvers.compute import Array
from sar2map.solvers.field.propagation import Clues
from sar2map.solvers.segments import lengths, midpoints, normals

USUAL_PIECES = 10.0  # the mix that the pose found counts as this many pieces
OWN_PX = 6.0  # the pieces within a square this wide see the same speckle, and count as one
INDEPENDENCE = 1.0  # neighbours further off still share the map's faults, and the same long edges
OWN_SHARE = 0.7  # of the variance that a profile is measured against is its own, and the rest the scene's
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

    The deviation is mostly the piece's own, so that a street in a dull quarter counts, and a bright wall beside the
    map proves little. A piece that runs into missing data has next to no weight.
    """
    placed = pieces.in_scene
    profiles, whole = profiles_across(overlay.view, placed - overlay.origin)
    groups = (2 * overlay.layers + overlay.map_lines.areal)[pieces.parents]
    mixed = np.einsum("nko,nk->no", profiles, appearance(_levelled(profiles, whole), groups, overlay.kinds))
    ratios = np.exp(_levelled(mixed[:, None], whole)[:, 0])
    ratios /= ratios.mean(axis=1, keepdims=True)
    points, across = midpoints(placed), normals(pieces.on_map)
    centres = ((midpoints(pieces.on_map) - points) * across).sum(axis=1)
    weights = _independence(midpoints(pieces.on_map), lengths(placed)) * np.where(whole, 1, 1e-6)
    return Clues(points, across, centres, ratios, weights)


def appearance(profiles: Array, groups: Array, usual: Array) -> Array:
    """The mix of the profiles that best shows each piece's group: a layer's lines, or its polygons.

    It is Fisher's discriminant, drawn towards the `usual` mix where a group is small.
    """
    usual = np.append(usual, 0)
    contrast = profiles[:, :, PROFILE_PX - 1 : PROFILE_PX + 2] @ np.array([0.25, 0.5, 0.25], np.float32)
    totals = np.array([np.bincount(groups, kind) for kind in contrast.T])
    samples = profiles[:, :, [0, 4, -5, -1]].swapaxes(0, 1).reshape(len(usual), -1)  # a clear line is no noise
    covariance = samples @ samples.T + 1e-9 * np.eye(len(usual))
    mixes = np.linalg.solve(covariance / covariance.diagonal().mean() + 0.1 * np.eye(len(usual)), totals).T
    mixes += USUAL_PIECES * usual / (np.linalg.norm(usual) + 1e-9)
    mixes[:, :-1] = np.maximum(mixes[:, :-1], 1e-9)
    return (mixes / np.linalg.norm(mixes, axis=1, keepdims=True)).astype(np.float32)[groups]


def _levelled(profiles: Array, whole: Array) -> Array:
    """With a variance of 1 on average, and nearly so in each."""
    count = max(int(whole.sum()), 1)
    own = np.einsum("nko,nko->n", profiles, profiles) / (profiles.shape[1] * profiles.shape[2])
    variances = OWN_SHARE * own + (1 - OWN_SHARE) * own.sum() / count + 1e-9
    return profiles / np.sqrt(variances * (own / variances).sum() / count + 1e-9)[:, None, None]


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
