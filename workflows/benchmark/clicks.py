"""What three rough control points do for real chips that are refused without them."""

import importlib
import sys
from collections import Counter
from typing import Any

import numpy as np
import pyogrio
from pyproj import Transformer

import sar2map
from sar2map.workflows.benchmark.acceptance import OUTCOMES
from sar2map.workflows.benchmark.harness import Setup, table

SEEDS = (520, 521, 522, 523, 524)
SLIP_PX, WRONG_PX = 2.5, (15.0, 45.0)  # the deviation of a click each way, and how far wrong ones all lie off


def clicks(setup: Setup) -> None:
    """Refused chips with good and with wrong control points, and foreign maps with some. Needs --acceptance."""
    if setup.acceptance is None:
        print("\nThe control points are left out: they need --acceptance.")
        return
    sys.path.insert(0, str(setup.acceptance))
    trials, score = map(importlib.import_module, ("trials", "score"))
    found = sorted(setup.acceptance.resolve().parent.glob("*/*/case.json"))
    cases = [
        case for path in found if not (case := trials.Case(path.parent)).is_simulated and trials.applies(case, "chip")
    ]
    rng, counts = np.random.default_rng(0), dict[str, Counter[str]]()

    def attempt(name: str, case: Any, kind: str, trial: Any, points: Any = None) -> str:
        outcome = score.attempt(sar2map.register, case, kind, trial, {"control_points": points}, None)[0]
        counts.setdefault(name, Counter())["refused" if kind == "foreign" and outcome == "right" else outcome] += 1
        return outcome

    for k, case in enumerate(cases[: setup.count(len(cases))]):
        for seed in SEEDS[: setup.count(len(SEEDS))]:
            chip = trials.make_trial(case, "chip", seed, case, setup.scratch)
            if attempt("Every chip, with no clicks", case, "chip", chip) == "refused":
                attempt("Those refused, with three clicks", case, "chip", chip, _clicked(case, chip, chip.map, 0, rng))
                wrong = _clicked(case, chip, chip.map, rng.uniform(*WRONG_PX), rng)
                attempt("Those refused, with three wrong clicks", case, "chip", chip, wrong)
        foreign = trials.make_trial(case, "foreign", 0, cases[k - 1], setup.scratch)
        foreign.scene = chip.scene
        attempt(
            "Another place's map, with three clicks",
            case,
            "foreign",
            foreign,
            _clicked(case, chip, foreign.map, 0, rng),
        )
    rows = ([name, *(each[outcome] for outcome in OUTCOMES)] for name, each in counts.items())
    table("Control points on real chips of 256 px", ["Trial", *map(str.capitalize, OUTCOMES)], rows)


def _clicked(case: Any, chip: Any, map_: Any, off_px: float, rng: np.random.Generator) -> Any:
    """On the map's lines, and well apart."""
    chosen = max(rng.choice(len(chip.pixels), (6, 3)), key=lambda each: chip.pixels[each].var(axis=0).prod())
    heading = rng.uniform(0, 2 * np.pi)
    slips_px = rng.normal(0, SLIP_PX, (3, 2)) + off_px * np.array([np.cos(heading), np.sin(heading)])
    to_map = Transformer.from_crs(case.crs, pyogrio.read_info(map_)["crs"], always_xy=True)
    return np.column_stack([chip.pixels[chosen], *to_map.transform(*(chip.ground[chosen] + slips_px * case.pixel_m).T)])
