"""What reference rasters change in a registration. With vectors alone, nothing."""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sar2map.pipeline.boxes import cell_centres
from sar2map.pipeline.export.carry import pixel_mappings
from sar2map.pipeline.judge.accuracy import error_map, measure_accuracy
from sar2map.pipeline.judge.model import as_given
from sar2map.pipeline.judge.verdict import passed
from sar2map.pipeline.judge.words import heading
from sar2map.pipeline.options import Options
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.reference.source import Reference
from sar2map.pipeline.reference.tied import checks_of, findings_of, tie_to
from sar2map.pipeline.registration import Registration
from sar2map.pipeline.stack.carry import LEANING_PX
from sar2map.pipeline.stack.tie import MANY, Tie, nearest_affine
from sar2map.pipeline.stopwatch import Stopwatch
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.pipeline.terrain.stage import Setting
from sar2map.solvers.compute import Array

AGREEING_PX = 1.0  # two placements agree if they are nearer than this, beyond the error of the vectors' own

Run = Callable[[Setting, Options, Stopwatch], Registration]


def with_references(run: Run, setting: Setting, options: Options, watch: Stopwatch) -> Registration:
    """`run` places a scene on the lines of all the layers. Beside rasters, vectors have the last word."""
    maps, own = setting.maps, setting.scope.georeferencing
    rasters = {k: each for k, each in enumerate(maps.sources) if isinstance(each, Reference)}
    if setting.scene.flaw or not rasters:
        return run(setting, options, watch)
    images = {k: each for k, each in rasters.items() if not each.holds_classes}
    is_alone = len(maps.sources) == len(images) == 1

    def tie(layer: int, georeferencing: Georeferencing | None, start: Array | None) -> Tie | None:
        if georeferencing is None or start is None or isinstance(georeferencing, Terrain):
            return None
        with watch("solve"):
            return tie_to(setting.scene, images[layer], maps.layers[layer].crs, georeferencing, start)

    first = tie(0, own, np.eye(2, 3)) if is_alone else None
    # A few cells could agree by chance, so a small scene is first placed by its lines.
    if first and first.tied.sum() >= MANY and (found := _by_tie(first, own, setting, options, watch)):
        return found
    found = run(setting, options, watch)
    if found.errors and found.accuracy and found.transform and found.matches:
        start, used = nearest_affine(found.transform, found.size), set(found.matches.features[:, 0].tolist())
        ties = {k: tie(k, found.georeferencing, start) for k in images.keys() & used}
        if is_alone and (tied := _by_tie(ties.get(0), found.georeferencing, setting, options, watch)):
            return replace(tied, search=found.search | tied.search)
        if unlike := [images[k].pixel_m for k in ties if not ties[k]]:
            found = found.widened(LEANING_PX * max(found.accuracy.pixel_m * found.search["looks"], *unlike))
    if len(rasters) == len(maps.sources):
        return found
    vectors = copy.copy(maps)
    vectors.sources = [rasters[k].blank() if k in rasters else each for k, each in enumerate(maps.sources)]
    names = ", ".join(each.name for each in rasters.values())
    return _under_vectors(found, run(replace(setting, maps=vectors), options, watch), names)


def _by_tie(
    tie: Tie | None, georeferencing: Georeferencing | None, setting: Setting, options: Options, watch: Stopwatch
) -> Registration | None:
    """None if the tie does not settle it."""
    scope = setting.scope
    if not (tie and georeferencing and tie.is_whole):
        return None
    centre, is_placed = np.divide(scope.size, 2), georeferencing is scope.georeferencing
    if is_placed and np.linalg.norm(tie.transform(centre) - centre) > scope.searches[-1].shift:
        return None
    findings, of_model = as_given(findings_of(tie, georeferencing, scope.size), options.models, scope.size)
    checks = [*checks_of(tie), *of_model]
    found = Registration(
        None,
        scope.size,
        georeferencing,
        findings.transform,
        measure_accuracy(findings, scope.size, is_placed),
        tuple(checks),
        findings.matches,
        is_placed,
        {"solver": "correlation", "looks": findings.looks},
        watch.seconds,
        error_map(findings),
    )
    return found if passed(checks) else None


def _under_vectors(both: Registration, alone: Registration, names: str) -> Registration:
    """A reference has far more lines than vectors do, and would outvote them though it were itself misplaced."""
    if not (alone.errors and alone.accuracy and alone.transform and alone.georeferencing):
        return both
    if not (both.errors and both.transform and both.georeferencing):
        return replace(
            alone, notes=(*alone.notes, f"The scene fits the vectors only without {names}, which was set aside.")
        )
    centres = cell_centres(alone.errors.ce90_m.shape, alone.errors.cell_px)
    sure, there = centres[alone.errors.within(alone.accuracy.covered)], both.transform
    placed = there(sure)
    if both.georeferencing is not alone.georeferencing:
        placed = pixel_mappings(both.georeferencing, alone.georeferencing, alone.size)[0](placed)
    gaps_m = (alone.transform(sure) - placed) @ alone.georeferencing.jacobian_m(placed.mean(axis=0)).T
    slack_m = AGREEING_PX * alone.accuracy.pixel_m * alone.search["looks"]
    if np.median(np.linalg.norm(gaps_m, axis=1) - alone.errors.at(sure)) > slack_m:
        note = (
            f"The map's layers disagree: {names} lies {heading(-gaps_m.mean(axis=0))} of the vectors, and was set "
            "aside. Check its georeferencing."
        )
        return replace(alone, notes=(*alone.notes, note))
    return min(alone, both, key=lambda each: float(np.log(each.ce90_at(centres)).mean()))
