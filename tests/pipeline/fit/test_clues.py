"""What the image says across the map's lines, and where it breaks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from sar2map.pipeline.breaks import find_breaks
from sar2map.pipeline.extract import View
from sar2map.pipeline.fit.clues import _levelled
from sar2map.pipeline.fit.profiles import PROFILE_PX, _gather_roads, profiles_across
from sar2map.pipeline.response import LEVEL, respond

seeded = settings(derandomize=True, deadline=None, max_examples=10)
ACROSS = np.arange(-PROFILE_PX, PROFILE_PX + 1)


def texture(seed, shape=(400, 500)):
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)


def test_a_roads_flanks_move_on_to_its_ridge_and_a_plain_edge_stays():
    profiles = np.zeros((2, 3, len(ACROSS)), np.float32)
    profiles[:, 0] = 5 * np.exp(-((ACROSS - 1.5) ** 2))
    profiles[0, 0] += 3 * np.exp(-((ACROSS + 1.5) ** 2))
    profiles[0, 1] = 4 * np.exp(-(ACROSS**2))
    before = profiles.copy()
    _gather_roads(profiles, profiles[0].copy())
    assert profiles[0, 0, PROFILE_PX] > 2 * before[0, 0, PROFILE_PX]
    assert profiles[0, 0, PROFILE_PX + 2] < 0.6 * before[0, 0, PROFILE_PX + 2]
    np.testing.assert_array_equal(profiles[1], before[1])


def test_averaging_along_a_piece_shows_a_faint_edge_better_than_the_filters_alone():
    image = np.random.default_rng(0).normal(size=(4000, 40)).astype(np.float32)
    image[:, 20:] += 0.7
    channels = respond(image, 1.1)
    pieces = np.array([[[20.0, top], [20.0, top + 16]] for top in range(16, 3960, 16)])

    def clarity(channels):
        edges = profiles_across(View((0, 0, 40, 4000), 1, image, channels, None), pieces)[0][:, 0]
        return edges[:, PROFILE_PX].mean() / edges[:, np.abs(ACROSS) > 3].std()

    assert clarity(channels) > 1.1 * clarity(channels * (np.arange(8) != LEVEL))


def test_a_dull_piece_counts_nearly_as_much_as_a_bright_one_and_a_blank_one_for_nothing():
    peak = np.exp(-(ACROSS**2.0)) - np.exp(-(ACROSS**2.0)).mean()
    dull, bright, blank = _levelled(np.outer([1, 3, 0], peak)[:, None], np.array([True, True, False])).max(axis=2)
    assert 0.55 * bright < dull < bright
    assert blank == 0


@seeded
@given(st.integers(0, 1000), st.floats(0, np.pi), st.floats(-50, 50))
def test_a_break_is_found_to_a_pixel(seed, angle, offset):
    normal, middle = np.array([np.cos(angle), np.sin(angle)]), np.array([250, 200])
    beyond = (np.moveaxis(np.indices((400, 500))[::-1], 0, 2) + 0.5 - middle) @ normal > offset
    found = find_breaks(np.where(beyond, texture(seed), texture(seed + 1) + 0.3))[0]
    ends = middle + offset * normal + np.outer([-150, 150], normal[::-1] * [1, -1])
    assert np.abs(ends @ found.normal - found.offset).max() < 1.5


@pytest.mark.parametrize("kind", ["a blurred road", "speckle", "missing data", "blank", "tiny"])
def test_other_images_have_no_break(kind):
    image = texture(0)
    if kind == "a blurred road":
        image -= ndimage.gaussian_filter(0.4 * (np.abs(np.arange(500) - 140) < 2), 1.5)
    elif kind == "missing data":
        image[:, 200:] = np.nan
    others = {"speckle": np.random.default_rng(0).normal(size=(300, 300)), "blank": 0 * image, "tiny": image[:3]}
    assert find_breaks(others.get(kind, image)) == []
