"""Pass beliefs about the displacement through a Delaunay graph, until neighbours agree or a seam parts them.

Each node holds a probability for every displacement on a grid, so rival hypotheses live on side by side. A message is
what a node believes without its receiver's help, blurred by how far the displacement may change along their edge.
"""

import math

import numpy as np

from sar2map.solvers.compute import Array, helper, kernel
from sar2map.solvers.graph import Lists

BREAK = 0.05  # the probability that the displacement jumps along an edge
WIDEST = 7  # steps of the grid that a message is blurred by


def pass_beliefs(points: Array, graph: Lists, likelihoods: Array, deviations: Array) -> Array:
    """The nodes' beliefs `(n, rows, columns)`. `deviations` is the change along each edge, in steps of the grid."""
    owners, count = graph.owners(), len(points)
    keys = owners * count + graph.items
    order = np.argsort(keys)
    back = order[np.searchsorted(keys, graph.items * count + owners, sorter=order)]
    down, right = np.argsort(points[:, 1]), np.argsort(points[:, 0])
    visits = np.concatenate([down, down[::-1], right, right[::-1]])  # each sweep carries a belief across the graph
    _, rows, columns = likelihoods.shape
    flat, width = likelihoods.reshape(count, -1).astype(np.float32), columns + WIDEST
    margin = WIDEST * (width + 1) if rows > 1 else WIDEST
    roots, beliefs = np.ones((len(back), rows * columns), np.float32), np.empty_like(flat)
    spare = np.zeros((3, rows * width + 2 * margin), np.float32)  # rows end to end, with a gap that no blur crosses
    _propagate(graph.starts, back, flat, columns, deviations, visits, margin, spare, roots, beliefs)
    return (beliefs / beliefs.sum(axis=1, keepdims=True)).reshape(likelihoods.shape)


@kernel
def _propagate(
    starts: Array, back: Array, flat: Array, columns: int, deviations: Array, visits: Array, margin: int, spare: Array,
    roots: Array, beliefs: Array,
) -> None:  # fmt: skip
    """Every edge lies on two triangles, so each message counts half: its square root is stored and multiplied."""
    count, size = flat.shape
    rows, width = size // columns, columns + WIDEST
    one, other, sent = spare[0], spare[1], spare[2, : rows * width]
    for visit in range(len(visits) + count):
        node = visits[visit] if visit < len(visits) else visit - len(visits)
        belief = beliefs[node]
        for d in range(size):
            belief[d] = flat[node, d]
        for edge in range(starts[node], starts[node + 1]):
            for d in range(size):
                belief[d] *= roots[edge, d]
        for edge in range(starts[node], starts[node + 1] if visit < len(visits) else 0):
            total = np.float32(0)
            for row in range(rows):
                cavity, own, heard = one[margin + row * width :], belief[row * columns :], roots[edge, row * columns :]
                for d in range(columns):
                    cavity[d] = own[d] / (heard[d] * heard[d])
                    total += cavity[d]
            if rows > 1:
                _blur(one, margin, width, deviations[edge], other[margin : margin + len(sent)])
            _blur(other if rows > 1 else one, margin, 1, deviations[edge], sent)
            gain = np.float32(size * (1 - BREAK)) / total
            for row in range(rows):
                root, blurred = roots[back[edge], row * columns :], sent[row * width :]
                for d in range(columns):
                    root[d] = np.sqrt(gain * blurred[d] + np.float32(BREAK))


@helper
def _blur(values: Array, margin: int, stride: int, deviation: float, out: Array) -> None:
    """By Laplace's kernel, whose tails allow for a steep slope now and then."""
    decay = np.float32(math.exp(-math.sqrt(2) / deviation))
    weight, middle = (1 - decay) / (1 + decay), values[margin:]
    for d in range(len(out)):
        out[d] = np.float32(weight) * middle[d]
    for step in range(1, min(int(3 * deviation + 1), WIDEST) + 1):
        weight *= decay
        before, after = values[margin - step * stride :], values[margin + step * stride :]
        for d in range(len(out)):
            out[d] += np.float32(weight) * (before[d] + after[d])
