"""Edge and ridge extraction, against drawn truth."""

import numpy as np
import pytest
from scipy import ndimage, special

from sar2map.pipeline.extract import TILE_PX, choose_scale, extract_scene, extract_view
from sar2map.pipeline.registration import LINE_KINDS
from sar2map.solvers.segments import lengths, midpoints


class Picture:
    """A scene that is already a log image."""

    least_looks = 1

    def __init__(self, image):
        self.image, (self.height, self.width) = image.astype(np.float32), image.shape

    def read(self, box, looks=1):
        part = self.image[box[1] : box[3], box[0] : box[2]]
        rows, columns = np.array(part.shape) // looks
        return part[: rows * looks, : columns * looks].reshape(rows, looks, columns, looks).mean(axis=(1, 3))


def speckle(seed, shape, looks, blur_px):
    rng = np.random.default_rng(seed)
    echoes = ndimage.gaussian_filter(rng.normal(size=(2 * looks, *shape)), (0, blur_px, blur_px))
    power = (echoes**2).mean(axis=0)
    return np.log(power + 0.03 * power.mean())


def across(points, degrees, through=(100.3, 99.6)):
    return (points - through) @ [np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]


@pytest.mark.parametrize("degrees", [0, 17, 45, 90, 128])
@pytest.mark.parametrize("kind", LINE_KINDS)
def test_a_line_is_found_as_its_kind_to_a_fraction_of_a_pixel(kind, degrees):
    distance = across(np.mgrid[:200, :200][::-1].transpose(1, 2, 0) + 0.5, degrees)
    profile = {"edge": special.erf(distance), "dark": -np.exp(-(distance**2)), "bright": np.exp(-(distance**2))}[kind]
    lines = extract_view(Picture(profile + 0.3 * speckle(1, (200, 200), 8, 0)), (0, 0, 200, 200)).lines
    mine = lines.take(
        (lines.kinds == LINE_KINDS.index(kind)) & (np.abs(across(midpoints(lines.segments), degrees)) < 1)
    )
    assert lengths(mine.segments).sum() > 170
    assert abs(np.average(across(midpoints(mine.segments), degrees), weights=lengths(mine.segments))) < 0.1


@pytest.mark.parametrize(("looks", "blur_px"), [(1, 0), (4, 0), (1, 0.6), (4, 0.6), (1, 1.5), (8, 1.0)])
def test_pure_speckle_yields_next_to_no_segments(looks, blur_px):
    lines, _ = extract_scene(Picture(speckle(looks, (512, 512), looks, blur_px)))
    assert lengths(lines).sum() < 0.003 * 512**2  # a parcel scene has about 0.2 px of line for each pixel


def test_heavier_speckle_gets_a_coarser_scale():
    fields = np.kron(np.random.default_rng(0).normal(0, 0.3, (6, 6)), np.ones((80, 80)))
    light, heavy = (
        choose_scale((fields + speckle(0, fields.shape, *kind)).astype(np.float32)) for kind in ((16, 0), (1, 1.2))
    )
    assert light.looks == 1 < heavy.looks


def test_the_rim_of_missing_data_is_not_a_line():
    image = 5 + speckle(2, (300, 300), 4, 0)
    distance = across(np.mgrid[:300, :300][::-1].transpose(1, 2, 0), 30)
    lines, _ = extract_scene(Picture(np.where(distance < 0, np.nan, image)))
    assert lengths(lines[np.abs(across(midpoints(lines), 30)) < 6]).sum() < 20


def test_a_line_is_found_once_across_the_seam_of_two_tiles():
    image = 0.3 * speckle(3, (96, TILE_PX + 200), 8, 0)
    image[48:] += 2
    lines, kinds = extract_scene(Picture(image))
    on_it = (kinds == 0) & (np.abs(midpoints(lines)[:, 1] - 48) < 1)
    assert lengths(lines[on_it]).sum() == pytest.approx(image.shape[1], abs=30)
