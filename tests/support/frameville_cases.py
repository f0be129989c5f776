"""The paper's model bases, and seeded inputs with known truth for the Frameville tests."""

import numpy as np

from sar2map.solvers.frameville.models import ModelBase, offset
from sar2map.solvers.segments import midpoints, subdivide

# Places in a seven-segment display, as (x, y, heading) from the upper left stick. Sticks are 2 long.
ROLES = {"upper": (0, 0, 0), "lower": (0, -2, 0), "middle": (1, -1, np.pi / 2), "bottom": (1, -3, np.pi / 2)}
SHAPES = {"T": ("upper", "lower", "middle"), "L": ("upper", "lower", "bottom")}
TOLERANCE = (0.5, 0.5, 0.5)  # at 1, the objective itself prefers a shape with one stick a whole place out to no shape
T_AND_L = ModelBase(
    {shape: {role: offset(*ROLES[role], tolerance=TOLERANCE) for role in roles} for shape, roles in SHAPES.items()}
)

# Figure 2. A frame is (x, y, heading), and a jet's wing is swept back.
PLANES = ModelBase(
    parts={
        "plane": {"body": offset(0, 0, 0), "wing": offset(1, 0, 0, tolerance=(1, 1, 3))},
        "jet": {"jet wing": offset(1, 0, 0.8)},
        "propeller plane": {"propeller wing": offset(1, 0, 0)},
    },
    isa={"jet": "plane", "propeller plane": "plane", "jet wing": "wing", "propeller wing": "wing"},
)


def _stick(role, corner):
    return tuple(np.add(ROLES[role], (*corner, 0)))


def t_and_l_layout(rng, noise_sticks=10, side=5):
    """A T, an L and noise sticks on one small lattice, shuffled. Layouts that hold a third shape are drawn again.

    Returns the sticks, and each shape as its name and then its sticks' indices.
    """
    while True:
        corners = 2 * rng.integers(0, side - 1, (2, 2)) + [0, 2]
        sticks = [_stick(role, at) for roles, at in zip(SHAPES.values(), corners, strict=True) for role in roles]
        sticks += [_stick(rng.choice(["upper", "middle"]), 2 * rng.integers(0, side, 2)) for _ in range(noise_sticks)]
        shapes = sum(
            all(_stick(role, at[:2]) in sticks for role in roles) for at in sticks for roles in SHAPES.values()
        )
        if len(set(sticks)) == len(sticks) and shapes == 2:
            order = rng.permutation(len(sticks))
            place = np.argsort(order).tolist()
            jitter = rng.normal(0, 0.05, (len(sticks), 3))
            return np.array(sticks)[order] + jitter, {("T", *place[:3]), ("L", *place[3:6])}


def broken_lines(rng, count, noise_px=0.5, clutter=0.3):
    """Crossing lines cut into 3 to 8 fragments of 8 to 30 px with gaps of 1 to 8 px, amid clutter of like lengths.

    There is one line for every 100 x 100 px. Returns the fragments and the line of each; clutter has its own numbers.
    """
    cuts = rng.integers(3, 9, count)
    cuts = np.concatenate([cuts, np.ones(round(cuts.sum() * clutter / (1 - clutter)), int)])
    truth = np.repeat(np.arange(len(cuts)), cuts)
    stops = np.cumsum(rng.uniform((1, 8), (8, 30), (len(truth), 2))).reshape(-1, 2)
    stops -= stops[np.cumsum(cuts) - cuts, :1][truth]
    origins, angles = rng.uniform(0, 100 * np.sqrt(count), (len(cuts), 2)), rng.uniform(0, 2 * np.pi, len(cuts))
    headings = np.column_stack([np.cos(angles), np.sin(angles)])
    fragments = origins[truth, None] + stops[..., None] * headings[truth, None]
    order = rng.permutation(len(truth))
    return (fragments + rng.normal(0, noise_px, fragments.shape))[order], truth[order]


def pairwise_scores(level, truth):
    """The precision and recall of the pairs of fragments that a level puts in one line."""

    def pairs(groups):
        sizes = np.unique(groups, return_counts=True)[1]
        return (sizes * (sizes - 1) // 2).sum()

    found, true = level.fragments.owners(), truth[level.fragments.items]
    both = pairs(found * (truth.max() + 1) + true)
    return both / pairs(found), both / pairs(true)


def displaced_view(lines, seed, *, piece_px=20.0, seen=0.5, clutter=0.4, hills_px=4.0, jump_px=0.0):
    """Some of the 400 central lines, in pieces, amid parallel clutter, and displaced along one look direction.

    The hills are three waves of about 170 px, and half the view jumps. Returns the data, the model, and the model
    line of each of the data's first pieces, which are the true ones.
    """
    rng = np.random.default_rng(seed)
    model = lines[np.argsort(np.linalg.norm(midpoints(lines) - midpoints(lines).mean(axis=0), axis=1))[:400]]
    pieces, truth = subdivide(model, piece_px)
    kept = (rng.random(len(model)) < seen)[truth]
    pieces = 0.9 * pieces[kept] + 0.1 * pieces[kept, ::-1]
    decoys = rng.choice(pieces, round(len(pieces) * clutter / (1 - clutter)))
    data = np.concatenate([pieces, decoys + rng.normal(0, 30, (len(decoys), 1, 2))])
    angles = rng.uniform(0, 2 * np.pi, 4)
    look, *waves = np.column_stack([np.cos(angles), np.sin(angles)])
    phases = data @ np.transpose(waves) / rng.uniform(120, 230, 3) + rng.random(3)
    beyond = data[..., 0].mean(axis=1, keepdims=True) > np.median(data[..., 0])
    heights = hills_px * np.sin(2 * np.pi * phases).sum(axis=-1) + jump_px * (beyond - 0.5)
    return data + heights[..., None] * look + rng.normal(0, 0.7, data.shape), model, truth[kept]
