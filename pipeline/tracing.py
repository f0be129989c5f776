"""Follow the crests of one response and cut them into straight segments."""

import math

import numpy as np

from sar2map.solvers.compute import Array, helper, kernel

SEED = 1.5  # a crest is followed only from a pixel this many times the floor
MAX_BEND = 0.4  # cosine of twice the angle (33 degrees) by which a crest may turn from one pixel to the next
STRAIGHT_PX = 1.0  # a piece is cut where its crest strays further than this from its chord
LONGEST_PIECE = 24  # crest pixels; longer pieces would hide a warp, and weigh too much as one node
STRIP_PX = 64  # the strongest seeds come first within strips this tall, which stay in the cache
SHORTEST_PIECE = 4  # crest pixels; fewer give no direction


def trace_segments(response: Array, floor: float, least_mass: float) -> tuple[Array, Array, Array]:
    """Sub-pixel segments `(n, 2, 2)` of a `(2, rows, columns)` response, their mean strength, and their crest's mass.

    A crest runs while its strength is above `floor`. Its mass is the sum of that excess, at least `least_mass`.
    """
    strength, index = np.empty(response.shape[1:], np.float32), np.full(response.shape[1:], -1, np.int32)
    crests = np.empty((strength.size // 2 + 1, 7), np.float32)
    crests = crests[: _crests(response, floor, strength, index, crests)]
    seeds = np.flatnonzero(crests[:, 4] > SEED * floor)
    ranks = 256 * (crests[seeds, 6] // STRIP_PX) - (16 * crests[seeds, 4]).astype(int)
    seeds = seeds[np.argsort(ranks.astype(np.int32).astype(np.int16), kind="stable")]
    segments, measures = np.empty((len(crests) // 3 + 1, 2, 2)), np.empty((len(crests) // 3 + 1, 2))
    chain, ends = np.empty(2 * len(crests) + 1, np.int32), np.empty(len(crests) + 1, np.int64)
    count = _link(index, crests, seeds, floor, least_mass, chain, ends, segments, measures)
    return segments[:count], measures[:count, 0], measures[:count, 1]


@kernel
def _crests(response: Array, floor: float, strength: Array, index: Array, crests: Array) -> int:
    """Pixels that are strongest across their own direction: x, y, unit tangent (2), strength, column, row."""
    rows, columns, cosine, sine, count = strength.shape[0], strength.shape[1], response[0], response[1], 0
    for y in range(rows):
        for x in range(columns):
            strength[y, x] = math.sqrt(cosine[y, x] * cosine[y, x] + sine[y, x] * sine[y, x])
    for y in range(1, rows - 1):
        for x in range(1, columns - 1):
            here = strength[y, x]
            if here <= floor:
                continue
            steep = cosine[y, x] < 0  # the normal is nearer to the y axis
            lean = sine[y, x] / (here + abs(cosine[y, x]))  # tangent of its angle to that axis
            side, share = (1 if lean > 0 else -1), abs(lean)
            if steep:
                ahead = strength[y + 1, x] * (1 - share) + strength[y + 1, x + side] * share
                behind = strength[y - 1, x] * (1 - share) + strength[y - 1, x - side] * share
            else:
                ahead = strength[y, x + 1] * (1 - share) + strength[y + side, x + 1] * share
                behind = strength[y, x - 1] * (1 - share) + strength[y - side, x - 1] * share
            if here > ahead and here >= behind and count < len(crests):
                offset = (ahead - behind) / (2 * (2 * here - ahead - behind))
                nx, ny = (lean, 1.0) if steep else (1.0, lean)
                size = math.sqrt(1 + lean * lean)
                crests[count, 0], crests[count, 1] = x + 0.5 + offset * nx, y + 0.5 + offset * ny
                crests[count, 2], crests[count, 3], crests[count, 4] = -ny / size, nx / size, here
                crests[count, 5], crests[count, 6] = x, y
                index[y, x] = count
                count += 1
    return count


@helper
def _next(index: Array, crests: Array, at: int, tx: float, ty: float) -> int:
    """The unused crest pixel that best continues from `at` along (tx, ty), across a gap of up to one pixel."""
    x, y = int(crests[at, 5]), int(crests[at, 6])
    cx, cy = round(x + 1.2 * tx), round(y + 1.2 * ty)
    best, least = -1, 1e9
    for j in range(max(cy - 1, 0), min(cy + 2, index.shape[0])):
        for i in range(max(cx - 1, 0), min(cx + 2, index.shape[1])):
            other = index[j, i]
            if other < 0:
                continue
            dx, dy = crests[other, 0] - crests[at, 0], crests[other, 1] - crests[at, 1]
            along, across = dx * tx + dy * ty, abs(dy * tx - dx * ty)
            bend = 2 * (crests[other, 2] * tx + crests[other, 3] * ty) ** 2 - 1
            cost = along + 2 * across + 2 * (1 - bend)
            if along > 0.1 and across < 1.0 and bend > MAX_BEND and cost < least:
                best, least = other, cost
    return best


@helper
def _follow(index: Array, crests: Array, seed: int, chain: Array, step: int) -> int:
    """Extend the chain from its middle, in the direction `step`. Returns the last place filled."""
    place, at = len(chain) // 2, seed
    tx, ty = step * crests[seed, 2], step * crests[seed, 3]
    while True:
        chain[place] = at
        index[int(crests[at, 6]), int(crests[at, 5])] = -1
        at = _next(index, crests, at, tx, ty)
        if at < 0:
            return place
        sign = 1 if crests[at, 2] * tx + crests[at, 3] * ty > 0 else -1
        tx, ty = tx + sign * crests[at, 2], ty + sign * crests[at, 3]
        size = math.sqrt(tx * tx + ty * ty)
        tx, ty, place = tx / size, ty / size, place + step


@helper
def _cut(crests: Array, chain: Array, first: int, last: int) -> int:
    """Where to cut this stretch of a chain, or -1 if it is short and straight."""
    x, y = crests[chain[first], 0], crests[chain[first], 1]
    dx, dy = crests[chain[last], 0] - x, crests[chain[last], 1] - y
    size = math.sqrt(dx * dx + dy * dy)
    where, furthest = -1, STRAIGHT_PX
    for place in range(first + 1, last):
        px, py = crests[chain[place], 0] - x, crests[chain[place], 1] - y
        away = abs(px * dy - py * dx) / size if size > 2 else math.sqrt(px * px + py * py)
        if away > furthest:
            where, furthest = place, away
    return (first + last) // 2 if where < 0 and last - first >= LONGEST_PIECE else where


@helper
def _fit(crests: Array, members: Array, segment: Array) -> float:
    """The weighted total-least-squares segment through some crest pixels. Returns their mean strength."""
    mass = x = y = 0.0
    for at in members:
        mass, x, y = mass + crests[at, 4], x + crests[at, 4] * crests[at, 0], y + crests[at, 4] * crests[at, 1]
    x, y = x / mass, y / mass
    cosine = sine = 0.0
    for at in members:
        dx, dy = crests[at, 0] - x, crests[at, 1] - y
        cosine, sine = cosine + crests[at, 4] * (dx * dx - dy * dy), sine + crests[at, 4] * 2 * dx * dy
    angle = math.atan2(sine, cosine) / 2
    tx, ty = math.cos(angle), math.sin(angle)
    for end in range(2):
        at = members[-end]
        along = (crests[at, 0] - x) * tx + (crests[at, 1] - y) * ty
        segment[end, 0], segment[end, 1] = x + along * tx, y + along * ty
    return mass / len(members)


@kernel
def _link(
    index: Array, crests: Array, order: Array, floor: float, least_mass: float, chain: Array, ends: Array,
    segments: Array, measures: Array,
) -> int:  # fmt: skip
    count = 0
    for seed in order:
        if index[int(crests[seed, 6]), int(crests[seed, 5])] < 0:
            continue
        first, ends[0] = _follow(index, crests, seed, chain, -1), _follow(index, crests, seed, chain, 1)
        mass = 0.0
        for place in range(first, ends[0] + 1):
            mass += crests[chain[place], 4] - floor
        depth = 0 if mass >= least_mass else -1
        while depth >= 0:
            cut = _cut(crests, chain, first, ends[depth])
            if cut >= 0:
                depth += 1
                ends[depth] = cut
                continue
            if ends[depth] - first + 1 >= SHORTEST_PIECE:
                measures[count, 0] = _fit(crests, chain[first : ends[depth] + 1], segments[count])
                measures[count, 1] = mass
                count += 1
            first, depth = ends[depth], depth - 1
    return count
