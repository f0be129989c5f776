"""A map's lines as borders, each from one junction or sharp corner to the next, and the places at which to look."""

import math
from dataclasses import dataclass

import numpy as np
import shapely
from scipy import sparse, spatial

from sar2map.pipeline.read.linework import dissolve
from sar2map.solvers.compute import Array
from sar2map.solvers.segments import directions, lengths, midpoints, normals, subdivide

# In multilooked pixels.
SAME_PX = 0.75  # lines and ends that lie closer are one, as those of two parcels often are
CORNER = math.radians(45)
ACROSS_PX = np.arange(-6, 6.1, 0.5)  # where a border's profile is read
CLEAR_PX = 1.5  # it keeps this far from any other line,
BESIDE_PX = 1.5  # but one that is nearer than this to the border cannot be told from it
END_PX = 2.0  # and this far from the border's ends
PIECE = 6  # places that are averaged, after which their speckle is all but independent of the next ones'


def join(segments: Array, kinds: Array, same_px: float = SAME_PX) -> tuple[Array, Array]:
    """LineStrings, and for each one of the segments that it is made of. Only segments of one kind are joined."""
    pieces, parents = subdivide(segments, 20.0)
    pieces, kept = dissolve(pieces, same_px)
    pieces, cut = _cut_at_junctions(pieces, same_px)
    parents, ends = parents[kept][cut], pieces.reshape(-1, 2)
    nodes = _components(spatial.KDTree(ends).query_pairs(same_px, output_type="ndarray"), len(ends))
    real = np.flatnonzero((nodes[::2] != nodes[1::2]).repeat(2))
    through = real[np.bincount(nodes[real], minlength=len(ends))[nodes[real]] == 2]
    one, other = through[np.argsort(nodes[through], kind="stable")].reshape(-1, 2).T
    outwards = (directions(pieces)[:, None] * np.array([[-1], [1]])).reshape(-1, 2)
    goes_on = (outwards[one] * outwards[other]).sum(axis=1) < -math.cos(CORNER)
    goes_on &= kinds[parents[one // 2]] == kinds[parents[other // 2]]
    ends[one[goes_on]] = ends[other[goes_on]]
    real = real[::2] // 2
    labels = _components(np.column_stack([one, other])[goes_on] // 2, len(pieces))[real]
    order = real[np.argsort(labels, kind="stable")]
    _, firsts, indices = np.unique(np.sort(labels), return_index=True, return_inverse=True)
    if not len(order):
        return np.empty(0, object), np.empty(0, int)
    merged = shapely.line_merge(shapely.multilinestrings(shapely.linestrings(pieces[order]), indices=indices))
    lines, owners = shapely.get_parts(merged, return_index=True)
    return lines, parents[order[firsts[owners]]]


def _components(pairs: Array, count: int) -> Array:
    links = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))
    return sparse.csgraph.connected_components(links, directed=False)[1]


def _cut_at_junctions(segments: Array, same_px: float) -> tuple[Array, Array]:
    """Wherever another segment crosses one or ends on it. Also returns each part's segment."""
    tree = shapely.STRtree(shapes := shapely.linestrings(segments))
    crossings = shapely.get_coordinates(shapely.intersection(*shapes[tree.query(shapes, "crosses")]))
    points = np.vstack([segments.reshape(-1, 2), crossings])
    point, owner = tree.query(shapely.points(points), "dwithin", same_px)
    along, whole = ((points[point] - segments[owner, 0]) * directions(segments)[owner]).sum(axis=1), lengths(segments)
    inner, each = (along > same_px) & (along < whole[owner] - same_px), np.arange(len(segments))
    owner, along = np.concatenate([owner[inner], each, each]), np.concatenate([along[inner], 0 * whole, whole])
    order = np.lexsort((along, owner))
    owner, along = owner[order], along[order]
    marks = segments[owner, 0] + along[:, None] * directions(segments)[owner]
    starts = np.flatnonzero((np.diff(owner) == 0) & (np.diff(along) > 1e-6))
    return np.stack([marks[starts], marks[starts + 1]], axis=1), owner[starts]


@dataclass(frozen=True, eq=False)
class Stations:
    """Places about a pixel apart along some borders, in their order."""

    points: Array  # (n, 2)
    normals: Array  # (n, 2)
    starts: Array  # (p,) the first place of each piece
    owners: Array  # (p,) the border of each piece
    windows: Array  # (borders, len(ACROSS_PX)) which part of each one's profile is clear of other lines
    ways: Array  # (borders, 2) the mean of each one's normals

    @classmethod
    def along(cls, borders: Array, others: Array) -> Stations:
        """`borders` are LineStrings, and `others` the segments of all the lines around, which may include them."""
        xy, index = shapely.get_coordinates(borders, return_index=True)
        starts = np.flatnonzero(np.diff(index) == 0)
        steps, parents = subdivide(np.stack([xy[starts], xy[starts + 1]], axis=1), 1.0)
        owners, points, across, totals = (
            index[starts][parents],
            midpoints(steps),
            normals(steps),
            shapely.length(borders),
        )
        along = np.cumsum(lengths(steps)) - lengths(steps) / 2 - (np.cumsum(totals) - totals)[owners]
        ways = np.column_stack([np.bincount(owners, each, len(borders)) for each in across.T])
        ways = ways / np.bincount(owners, minlength=len(borders)).clip(1)[:, None]
        inner = (along > END_PX) & (along < totals[owners] - END_PX)
        owners, points, across = owners[inner], points[inner], across[inner]
        reaches = np.array([_reaches(points, side * across, others) for side in (-1, 1)])
        usual = np.array([_low_quartiles(each, owners, len(borders)) for each in reaches])
        kept = (reaches >= usual[:, owners]).all(axis=0)
        owners = owners[kept]
        starts = np.flatnonzero((np.arange(len(owners)) - np.searchsorted(owners, owners)) % PIECE == 0)
        windows = (-usual[0, :, None] <= ACROSS_PX) & (usual[1, :, None] >= ACROSS_PX)
        return cls(points[kept], across[kept], starts, owners[starts], windows, ways)


def _reaches(points: Array, ways: Array, others: Array) -> Array:
    """How far each point's profile may go its way."""
    steps = np.arange(BESIDE_PX, ACROSS_PX[-1] + CLEAR_PX, 1.0)
    lines = spatial.KDTree(midpoints(subdivide(others, 0.5)[0]), balanced_tree=False)
    hits = np.isfinite(lines.query(points[:, None] + steps[:, None] * ways[:, None], distance_upper_bound=0.6)[0])
    return np.where(hits.any(axis=1), np.maximum(steps[hits.argmax(axis=1)] - CLEAR_PX, CLEAR_PX), ACROSS_PX[-1])


def _low_quartiles(values: Array, owners: Array, count: int) -> Array:
    counts = np.bincount(owners, minlength=count)
    return np.append(values[np.lexsort((values, owners))], CLEAR_PX)[np.cumsum(counts) - counts + counts // 4]
