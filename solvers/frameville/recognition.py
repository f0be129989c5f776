"""Find instances of a model base's models among data frames (sections 2 and 3.1 of the paper).

Every level has one frame at each *place*, the position of a data frame. The frames above the data start with that
data frame's parameters and are free to move. Nothing says which of them will be used, or for which model.

Each rectangle `ina[i, j] * M[whole, i] * M[part, j]` has a switch of its own. That makes the objective and the
constraints linear in the switches, which removes the local minima that the paper needed a hint to escape.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from sar2map.solvers.compute import Array
from sar2map.solvers.frameville.dynamics import Schedule, State, is_consistent, settle
from sar2map.solvers.frameville.models import Metric, ModelBase
from sar2map.solvers.frameville.network import Network, Objective, Springs

PLAUSIBLE = 9.0  # of H at the start; a frame that begins two tolerances from its best fit still finds its parts
TETHER = 0.4  # the slope of a weak spring to a frame's start, which keeps idle frames from drifting on to their rivals
IDLE = 0.05  # the cost of an M or an ina, so that one that is in no rectangle goes off
ATTEMPTS = 5  # crowded random sticks seldom need a second
SCHEDULE = Schedule(steps=1000, gain=(5.0, 30.0), time_step=0.7, penalty=0.8, multiplier_rate=0.1, binary=1.0)


class Instance(NamedTuple):
    models: list[str]  # the model that the frame matches, then its specialisations
    parameters: Array
    parts: dict[str, int | Instance]  # by the part's model: the index of a data frame, or an instance


class Rectangles(NamedTuple):
    """The plausible rectangles of one INA link."""

    whole: str
    part: str
    i: Array  # the place of the whole
    j: Array  # the place of the part
    switches: Array


class Neurons(NamedTuple):
    """Where a recognition network keeps its variables."""

    matches: dict[str, Array]  # (n,) the M of each model with the frames of its level
    links: Array  # (k, 2) the frames that an ina may join, whole then part; a frame's number is level * n + place
    ina: Array  # (k,)
    rectangles: list[Rectangles]
    slots: Array  # (levels above the data, n, p) the free parameters


def recognise(base: ModelBase, data: Array, radius: float, rng: np.random.Generator | None = None) -> list[Instance]:
    """The wholes among `(n, p)` data frames, whose first two parameters are a position, lowest level first.

    A whole is sought at every data frame, with its parts within `radius`. `rng` draws the network's random start.
    """
    data = np.asarray(data, float)
    if data.ndim != 2 or data.shape[1] < 2 or not np.isfinite(data).all():
        raise ValueError(
            "Data frames must be an (n, p) array of finite numbers, with x and y in the first two columns."
        )
    if not len(data):
        return []
    objective, neurons = build(base, data, radius)
    state = _settle_consistently(objective, rng or np.random.default_rng(0))
    on = state.switches > 0.5
    found: dict[tuple[int, int], Instance] = {}
    for name in sorted(base.levels, key=lambda name: len(base.lineage(name))):
        if level := base.levels[name]:
            for place in np.flatnonzero(on[neurons.matches[name]]).tolist():
                blank = Instance([], state.parameters[neurons.slots[level - 1, place]], {})
                found.setdefault((level, place), blank).models.append(name)
    for whole, part, i, j, switches in neurons.rectangles:
        for place, held in np.column_stack([i, j])[on[switches]].tolist():
            found[base.levels[whole], place].parts[part] = found.get((base.levels[part], held), held)
    return [found[key] for key in sorted(found)]


def build(base: ModelBase, data: Array, radius: float) -> tuple[Objective, Neurons]:
    """The paper's objective for this model base and these data."""
    network, places = Network(), np.arange(len(data))
    slots = network.parameters(np.tile(data, (max(base.levels.values()), 1, 1)))
    for level in slots:
        network.terms([], 0.0, Springs(level[..., None], np.array(TETHER), -TETHER * data))
    near = KDTree(data[:, :2]).query_pairs(radius, output_type="ndarray")
    pairs = np.concatenate([np.column_stack([places, places]), near, near[:, ::-1]])
    rectangles = []
    for whole, parts in base.parts.items():
        for part, metric in parts.items():
            i, j = pairs[(metric(data[pairs[:, 0]], data[pairs[:, 1]]) ** 2).sum(axis=1) < PLAUSIBLE].T
            free = [slots[base.levels[name] - 1, at] for name, at in ((whole, i), (part, j)) if base.levels[name]]
            switches = network.switches(i)
            network.terms([switches], 1.0, _springs(metric, data[i], data[j], np.hstack(free)))  # equations 2.1, 2.5
            rectangles.append(Rectangles(whole, part, i, j, switches))

    # Equation 3.2: a frame matches one of a set of siblings, and is in one whole.
    matches: dict[str, Array] = {}
    for names in _grouped(base.levels, base.siblings):
        matches.update(zip(names, network.switches(np.tile(places, len(names))).reshape(len(names), -1), strict=True))
    links = np.unique(np.concatenate([_frames(base, link, len(data)) for link in rectangles]), axis=0)
    neurons = Neurons(matches, links, network.switches(links[:, 1]), rectangles, slots)
    network.terms([np.concatenate([*matches.values(), neurons.ina])], -IDLE)
    _constrain(network, base, neurons)
    return network.objective(), neurons


def _settle_consistently(objective: Objective, rng: np.random.Generator) -> State:
    """Where many readings tie, the network may freeze between them. It is then annealed again, half as fast."""
    for attempt in range(ATTEMPTS):
        state = settle(objective, replace(SCHEDULE, steps=SCHEDULE.steps * 2**attempt), rng)
        if is_consistent(objective, state):
            return state
    raise RuntimeError("The data frames can be read in too many ways: tighten the metrics, or use a smaller radius.")


def _constrain(network: Network, base: ModelBase, neurons: Neurons) -> None:
    count = neurons.slots.shape[1]
    matched = {name: (np.arange(count), switches) for name, switches in neurons.matches.items()}
    # Equation 2.2: a frame that matches a whole is in one rectangle for each of its parts.
    for link in neurons.rectangles:
        network.require([(link.i, link.switches)], [matched[link.whole]])
    # Equation 2.3: a frame that matches a part is in a rectangle for it, and in only one among rival wholes.
    for links in _grouped(neurons.rectangles, lambda link: link.part):
        network.require([matched[links[0].part]], [(link.j, link.switches) for link in links], at_most=True)
        for rivals in _grouped(links, lambda link: base.siblings(link.whole)):
            network.require([(link.j, link.switches) for link in rivals], [matched[links[0].part]], at_most=True)
    # Distinct parts of one whole match distinct frames.
    for links in _grouped(neurons.rectangles, lambda link: (link.whole, base.siblings(link.part))):
        sides = [(link.i * count + link.j, link.switches) for link in links]
        pairs = np.unique(np.concatenate([keys for keys, _ in sides]))
        network.require(sides, [(pairs, neurons.matches[links[0].whole][pairs // count])], at_most=True)
    # A rectangle needs its ina.
    key = np.array([count * (len(neurons.slots) + 1), 1])
    for links in _grouped(neurons.rectangles, lambda link: (base.siblings(link.whole), base.siblings(link.part))):
        sides = [(_frames(base, link, count) @ key, link.switches) for link in links]
        network.require(sides, [(neurons.links @ key, neurons.ina)], at_most=True)
    # Equation 2.6: a frame that matches a model matches one of its specialisations.
    for specials in _grouped(base.isa, base.isa.get):
        network.require([matched[name] for name in specials], [matched[base.isa[specials[0]]]])


def _frames(base: ModelBase, link: Rectangles, count: int) -> Array:
    return np.column_stack([base.levels[link.whole] * count + link.i, base.levels[link.part] * count + link.j])


def _grouped[T](items: Iterable[T], key: Callable[[T], Hashable]) -> Sequence[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _springs(metric: Metric, wholes: Array, parts: Array, slots: Array) -> Springs:
    """Read a metric's slopes off by unit steps, which is exact because it is affine in the free parameters."""
    both, stretch = np.hstack([wholes, parts]), metric(wholes, parts)
    moved = [metric(*np.hsplit(both + step, 2)) for step in np.eye(slots.shape[1], both.shape[1])]
    slopes = np.stack(moved, axis=-1) - stretch[..., None]
    at_zero = stretch - (slopes * both[:, None, : slots.shape[1]]).sum(axis=-1)
    return Springs(np.broadcast_to(slots[:, None], slopes.shape), slopes, at_zero)
