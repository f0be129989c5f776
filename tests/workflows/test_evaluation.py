"""The corrupted problems are what they claim to be, and the scores and reports follow from them."""

import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import sar2map
from sar2map.data import simulate
from sar2map.solvers.segments import directions, midpoints
from sar2map.workflows.evaluation import pair as pair_module
from sar2map.workflows.evaluation.lines import LINE_SWEEPS, LineExperiment
from sar2map.workflows.evaluation.matchers import named_matchers
from sar2map.workflows.evaluation.pair import Pair
from sar2map.workflows.evaluation.problems import REALISTIC, Corruption, make_problem, map_lines, simulated_lines
from sar2map.workflows.evaluation.run import Evaluation
from sar2map.workflows.evaluation.scenes import SCENE_SWEEPS, SceneExperiment
from sar2map.workflows.evaluation.summary import breakdown, leader_words, mean_interval, share_interval, summarise

LINES = simulated_lines()
QUICK = {"sweeps": "missing", "trials": 2, "workers": 1}
shares = st.floats(0, 0.45)


def placed(problem):
    return problem.data @ problem.best_affine[:, :2].T + problem.best_affine[:, 2]


def offsets(problem):
    """Of both ends of each true line from its model line, after the best affine."""
    true = problem.truth >= 0
    own = shapely.linestrings(problem.model[problem.truth[true]])
    return shapely.distance(shapely.points(placed(problem)[true]), own[:, None])


def words(page):
    return " ".join(re.sub("<[^>]*>", " ", page).split())


def nothing(data, model):
    return np.full(len(data), -1)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 2**32), shares, st.integers(1, 8), shares, shares, shares)
def test_true_lines_lie_on_their_labels_whatever_else_is_corrupted(seed, replaced, pieces, clutter, missing, outdated):
    corruption = Corruption(
        replaced=replaced, fragments=pieces, noise_px=0, parallel_clutter=clutter, missing=missing, outdated=outdated
    )
    problem = make_problem(LINES, corruption, seed)
    assert offsets(problem).max(initial=0) < 1e-6
    assert len(problem.model) == 90 - round(90 * missing)
    assert np.bincount(problem.truth + 1, minlength=2)[1:].max() <= pieces
    assert np.array_equal(problem.data, make_problem(LINES, corruption, seed).data)


def test_noise_and_warp_have_their_stated_size():
    noisy = [make_problem(LINES, Corruption(noise_px=2), seed) for seed in range(10)]
    moves = np.concatenate([midpoints(placed(each)) - midpoints(each.model[each.truth]) for each in noisy])
    assert moves.std() * np.sqrt(2) == pytest.approx(2, rel=0.1)
    bent = [offsets(make_problem(LINES, replace(REALISTIC, noise_px=0), seed)).max() for seed in range(10)]
    assert 8 < np.median(bent) < 18


def test_the_realistic_problem_has_its_stated_make_up():
    problem = make_problem(LINES, replace(REALISTIC, noise_px=0, warp_px=0), seed=1)
    assert (len(problem.model), len(set(problem.truth) - {-1})) == (300, 210)
    assert (problem.truth == -1).mean() == pytest.approx(0.4, abs=0.002)
    assert np.bincount(problem.truth + 1)[1:].max() == 3
    assert np.abs(directions(placed(problem)) @ directions(problem.model).T).max(1) == pytest.approx(1, abs=1e-9)


def test_scores_count_what_they_say():
    problem = make_problem(LINES, Corruption(replaced=0.2), seed=0)
    labels = problem.truth.copy()
    labels[np.flatnonzero(problem.truth >= 0)[:12]] = -1
    labels[np.flatnonzero(problem.truth < 0)[:3]] = 0
    assert problem.score(labels) == {"correct_of_all": 0.6, "correct_of_surviving": 0.75, "clutter_unmatched": 0.75}


def test_lines_come_from_a_given_map_at_its_pixel_size():
    map_ = simulate(2, (300, 300), parcel_px=60).map
    fine, coarse = (np.ptp(map_lines(map_.to_crs(4326), size), axis=(0, 1)) for size in (10, 20))
    assert fine == pytest.approx(np.ptp(map_.total_bounds.reshape(2, 2), axis=0) / 10, rel=0.05)
    assert coarse == pytest.approx(fine / 2, rel=0.05)
    with pytest.raises(sar2map.InputError, match="larger map"):
        sar2map.evaluate(maps=map_[:5], **QUICK)


def test_solvers_score_as_they_do_in_match_segments():
    experiment, names = LineExperiment(LINES), list(sar2map.solvers.matching.SOLVERS)
    for sweep, level in (("realistic", 18), ("replaced", 0.7)):
        problem, rows = experiment.problem(sweep, level, 3), experiment.run(sweep, level, 3, named_matchers(names))
        for name, row in zip(names, rows, strict=True):
            expected = problem.score(sar2map.match_segments(problem.data, problem.model, name).labels)
            assert expected.items() <= row.items()


def test_every_sweep_runs_and_workers_change_nothing():
    options = {"matchers": {"mine": lambda data, model: np.arange(len(data)) % 9}, "trials": 2}
    alone, shared = (sar2map.evaluate(workers=count, **options).trials.drop(columns="seconds") for count in (1, 2))
    assert alone.equals(shared) and alone.correct_of_all.any()
    assert len(alone) == 2 * sum(len(sweep.levels) for sweep in LINE_SWEEPS.values())


def test_the_report_is_self_contained_and_names_stay_text(tmp_path):
    name = "=<script>$x$"
    evaluation = sar2map.evaluate(matchers={name: nothing, "nearest": "nearest"}, **{**QUICK, "sweeps": "replaced"})
    paths = evaluation.write(tmp_path)
    page, table = paths["report"].read_text(encoding="utf-8"), pd.read_csv(paths["results"])
    assert "<script" not in page and html.escape(name) in page
    assert [source[:5] for source in re.findall('src="([^"]*)', page)] == ["data:"] * 3
    assert "Table 2 (other data) 0.45 0.56 0.47 0.42" in words(page)
    assert "rests on 2 trials" in words(page) and "nearest leads" in page and "could be noise" in str(evaluation)
    idle = table[table.matcher == f"'{name}"]
    assert len(idle) == 14 and (idle.correct_of_all == 0).all() and (idle.clutter_unmatched == 1).all()
    assert table.query("matcher == 'nearest' and level == 0.15").correct_of_surviving.min() > 0.9
    with pytest.raises(sar2map.OutputError, match="--overwrite"):
        evaluation.write(tmp_path)


def test_a_matcher_that_fails_later_is_recorded_and_one_that_fails_at_once_stops_the_run():
    def picky(data, model):
        return nothing(data, model) if len(model) > 20 else 1 / 0

    trials = sar2map.evaluate(matchers=picky, **QUICK).trials
    assert trials.failure.str.startswith("ZeroDivisionError").tolist() == (trials.level == 0.8).tolist()
    for broken in (lambda data, model: [0], lambda data, model: np.full(len(data), len(model)), lambda data: None):
        with pytest.raises(sar2map.InputError, match="first problem"):
            sar2map.evaluate(matchers=broken, **QUICK)


@pytest.mark.parametrize(
    "options",
    [
        {"matchers": "guess"},
        {"matchers": "absent.py:match"},
        {"matchers": "math:absent"},
        {"matchers": ["nearest", "nearest"]},
        {"sweeps": "speckle"},
        {"trials": 0},
        {"seed": -1},
        {"scene": "scene.tif"},
        {"band": 1},
        {"where": "kind = 'road'"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(sar2map.InputError):
        sar2map.evaluate(**options)


@pytest.mark.parametrize("count", [1, 2, 10, 30])
@pytest.mark.parametrize("failing", [0, 0.1, 0.5])
def test_an_interval_holds_the_true_share_also_for_a_matcher_that_sometimes_fails_outright(count, failing):
    rng = np.random.default_rng(0)
    samples = rng.uniform(0.9, 1, (100, count)) * (rng.random((100, count)) >= failing)
    _, low, high = np.transpose([share_interval(sample) for sample in samples])
    assert ((low <= 0.95 * (1 - failing)) & (high >= 0.95 * (1 - failing))).mean() >= 0.93
    assert (high - low).min() > 0.1 and (high - low).mean() < 2.2 / np.sqrt(count)


def test_intervals_are_the_known_ones_where_those_apply():
    exact = stats.binomtest(7, 10).proportion_ci()
    assert share_interval(np.repeat([1.0, 0.0], [7, 3])) == pytest.approx((0.7, *exact), abs=0.015)
    intervals = [mean_interval(sample) for sample in np.random.default_rng(0).normal(5, 1, (400, 2))]
    assert 0.92 <= np.mean([low <= 5 <= high for _, low, high in intervals]) <= 0.98


def test_noise_is_seldom_called_a_lead_and_a_real_lead_is_named():
    def verdict(seed, seeds, lead):
        """Many levels repeat each seed's luck, and must not count as more evidence."""
        scores = np.random.default_rng(seed).normal((0.5, 0.5 + lead, 0.5), 0.05, (seeds, 3))
        rows = pd.DataFrame(scores, columns=list("abc")).rename_axis("seed").reset_index()
        return leader_words(pd.concat([rows.melt("seed", None, "matcher", "correct_of_surviving")] * 7))

    assert sum("more than noise" in verdict(seed, 10, 0) for seed in range(60)) <= 3
    assert re.match("b leads.*more than noise.*10 of 10", verdict(0, 10, 0.3))
    assert re.match("b leads.*2 trials.*could be noise", verdict(0, 2, 0.3))


@pytest.mark.parametrize(
    ("middle", "expected"), [("refused", (3, None)), ("wrong", (1, 2))], ids=["one refusal", "one wrong"]
)
def test_one_wrong_trial_is_a_breakdown_but_one_refusal_in_ten_is_not(middle, expected):
    outcomes = ["right"] * 19 + [middle] + ["right"] * 10
    trials = pd.DataFrame({"level": np.repeat([1, 2, 3], 10), "outcome": outcomes})
    assert breakdown(summarise(trials.assign(sweep="shift", matcher="m", seconds=0))) == expected


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return simulate(4, (400, 360), shift_px=30, rotation_deg=4).write(tmp_path_factory.mktemp("pair"), gcps=True)


def test_a_pair_survives_mild_corruption_of_each_kind_and_refuses_a_foreign_map(files, tmp_path):
    experiment, solver = SceneExperiment(Pair.of(*files, {}), 2.0), {"relaxation": "relaxation"}
    tasks = [*((name, sweep.levels[1]) for name, sweep in SCENE_SWEEPS.items()), ("shift", 3000)]
    trials = pd.DataFrame({"sweep": s, "level": level, **experiment.run(s, level, 0, solver)[0]} for s, level in tasks)
    assert trials.outcome.tolist() == ["right"] * 7 + ["refused"]
    assert (trials.error_px[:6] < 0.7).all() and (trials.reason[6:] != "").all()
    page = Evaluation(trials, SCENE_SWEEPS, {"tolerance (px)": 2.0}).write(tmp_path)["report"].read_text("utf-8")
    assert "7 came out right, 1 were refused" in page
    assert "shift (px) 50 3000" in words(page)

    elsewhere = replace(experiment, tolerance_px=1e-6).run("speckle", 0.25, 0, solver)
    assert elsewhere[0]["outcome"] == "wrong"


def test_a_large_scene_is_evaluated_in_a_part(files, monkeypatch):
    monkeypatch.setattr(pair_module, "SIDE_PX", 300)
    pair = Pair.of(*files, {})
    assert pair.power.shape == (300, 300)
    assert SceneExperiment(pair, 0.7).run("shift", 25, 0, {"": "relaxation"})[0]["outcome"] == "right"


def test_a_scene_with_no_georeferencing_is_placed_afresh_and_a_refused_one_is_bad_input(files, tmp_path):
    lost = simulate(4, (400, 360), rotation_deg=100, mirrored=True).write(tmp_path, georeferenced=False)
    pair = Pair.of(*lost, {"pixel_size": 10})
    assert SceneExperiment(pair, 0.7).run("speckle", 0, 0, {"": "relaxation"})[0]["outcome"] == "right"
    with pytest.raises(sar2map.InputError, match="choose from speckle, thinned"):
        sar2map.evaluate(*lost, pixel_size=10, sweeps="shift")
    with pytest.raises(sar2map.InputError, match="refused"):
        sar2map.evaluate(files[0], simulate(9).map)
