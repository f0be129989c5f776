"""Tying one date to another, against the simulator's truth."""

import numpy as np
import pytest
import rasterio

from sar2map.data import simulate_series
from sar2map.data.drawing import speckle
from sar2map.pipeline.boxes import cell_centres
from sar2map.pipeline.read.scene import open_scene
from sar2map.pipeline.stack.tie import guess_between, tie

SERIES = simulate_series(3, 2)


def tied(folder, series=SERIES, alter=None, source_of=lambda pixels: pixels):
    """The tie of the second date to the first, and the true error of each cell."""
    (first, second), _ = series.write(folder)
    if alter:
        with rasterio.open(second, "r+") as file:
            file.write(alter(file.read(1)), 1)
    with open_scene(second) as scene, open_scene(first) as reference:
        found = tie(scene, reference, guess_between(scene, reference))
    if found is None:
        return None, None
    pixels = cell_centres(found.valid.shape, found.cell_px)
    truth = series.dates[0].to_pixels(series.dates[1].truth(source_of(pixels)))
    return found, np.linalg.norm(found.transform(pixels) - truth, axis=1).reshape(found.valid.shape)


@pytest.mark.parametrize("seed", range(4))
def test_dates_are_tied_though_every_crop_has_changed(seed, tmp_path):
    found, errors_px = tied(tmp_path, simulate_series(seed, 2, change=1, shift_px=20 * seed, rotation_deg=seed / 2))
    assert found.is_tight
    assert np.sqrt(np.mean(errors_px[found.tied] ** 2)) < 0.2
    assert (errors_px < 1.5 * found.errors_px)[found.valid].mean() > 0.9


def test_open_water_puts_nothing_in_doubt(tmp_path):
    def flood(image):
        return np.hstack([image[:, :200], 0.04 * speckle(np.random.default_rng(0), (512, 312), 4)])

    found, errors_px = tied(tmp_path, alter=flood)
    assert found.is_whole and (errors_px < 1.5 * found.errors_px).mean() > 0.9


def test_another_place_is_not_tied(tmp_path):
    assert tied(tmp_path, alter=lambda image: simulate_series(4, 1).dates[0].image)[0] is None


@pytest.mark.parametrize(("left", "jump"), [(300, 6), (420, 4), (420, 30)])
def test_a_part_that_lies_elsewhere_is_not_vouched_for(left, jump, tmp_path):
    def alter(image):
        return np.hstack([image[:, :left], np.roll(image, jump, axis=0)[:, left:]])

    found, errors_px = tied(tmp_path, alter=alter, source_of=lambda at: at - (at[:, :1] > left) * [0, jump])
    assert (errors_px > np.maximum(3 * found.errors_px, 1))[found.valid].mean() < 0.02
