"""Changed boundaries, against the simulator's truth."""

import numpy as np
import pytest
import shapely

import sar2map
from sar2map.data import simulate_series
from sar2map.pipeline.stack.borders import join
from sar2map.workflows.benchmark.series import scores


def stacked(folder, *words, **options):
    series = simulate_series(*words, **options)
    return series, sar2map.stack(*series.write(folder))


def test_gone_and_moved_borders_are_found_over_six_dates(tmp_path):
    gone_precision, gone_recall, moved_precision, moved_recall, miss_px, new, _ = scores([stacked(tmp_path, 11)])
    assert min(gone_precision, gone_recall, moved_precision) > 0.8 and moved_recall > 0.7
    assert miss_px < 0.5 and new > 0.2


@pytest.mark.parametrize("options", [{"dates": 1}, {"dates": 5, "change": 0}])
def test_nothing_has_gone_where_the_crops_never_change(options, tmp_path):
    statuses = stacked(tmp_path, 12, size=(320, 320), **options)[1].boundaries.status
    assert "gone" not in set(statuses) and (statuses == "seen").mean() > 0.3


@pytest.mark.parametrize("seed", range(5))
def test_borders_run_from_junction_to_junction_however_the_lines_were_drawn(seed):
    """A grid whose lines are drawn twice, a little apart, either way round, and cut anywhere."""
    rng, count = np.random.default_rng(seed), 4
    marks = np.cumsum(rng.uniform(8, 40, count))
    lines = np.array([[[mark, marks[0]], [mark, marks[-1]]] for mark in marks])
    lines = np.vstack([lines, lines[..., ::-1]])
    cuts = lines[:, 0] + rng.uniform(0.1, 0.9, (len(lines), 1)) * (lines[:, 1] - lines[:, 0])
    halves = [np.stack([lines[:, end], cuts], axis=1) for end in (0, 1)]
    drawn = np.vstack([*halves, lines + rng.uniform(-0.2, 0.2, (len(lines), 1, 2))])
    borders, _ = join(drawn, np.zeros(len(drawn)))
    expected = np.sort(np.diff(marks).repeat(2 * count))
    np.testing.assert_allclose(np.sort(shapely.length(borders)), expected, atol=1)
