"""However a scene or a map is stored, it registers as the clean files do."""

import map_forms
import numpy as np
import pyproj
import pytest
import scene_forms
from affine import Affine
from rasterio.control import GroundControlPoint
from scene_forms import SIDE, SIM

import sar2map

SAME_PX = 0.3
PROBES = np.stack(np.meshgrid(*[np.linspace(0.1, 0.9, 5) * SIDE] * 2)).reshape(2, -1)


def positions_px(result, pixels, crs=SIM.crs):
    assert result.status == "registered", result.reason
    to_clean_crs = pyproj.Transformer.from_crs(result.crs, crs, always_xy=True)
    return np.column_stack(to_clean_crs.transform(*result.pixel_to_map(*pixels))) / SIM.pixel_m


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """The clean scene, and where it puts the probes."""
    scene = scene_forms.power(tmp_path_factory.mktemp("clean")).path
    positions = positions_px(sar2map.register(scene, map_forms.MAP), PROBES)
    assert np.hypot(*(positions - SIM.truth(PROBES.T) / SIM.pixel_m).T).max() < 1
    return scene, positions


@pytest.mark.parametrize("name", scene_forms.FORMS)
def test_each_scene_form_registers_as_the_clean_file(name, clean, tmp_path):
    stored = scene_forms.FORMS[name](tmp_path)
    found = positions_px(sar2map.register(stored.path, map_forms.MAP), ~stored.to_clean @ tuple(PROBES))
    assert np.hypot(*(found - clean[1]).T).max() < SAME_PX


@pytest.mark.parametrize("name", map_forms.FORMS)
def test_each_map_form_registers_as_the_clean_file(name, clean, tmp_path):
    found = positions_px(sar2map.register(clean[0], map_forms.FORMS[name](tmp_path)), PROBES)
    assert np.hypot(*(found - clean[1]).T).max() < SAME_PX


@pytest.mark.parametrize(
    ("image", "words"),
    [(0 * SIM.image, "empty"), (0 * SIM.image + 1, "constant"), (SIM.image[:40, :40], "only 40 x 40")],
)
def test_a_useless_scene_is_refused_with_its_flaw(image, words, tmp_path):
    result = sar2map.register(scene_forms.write(tmp_path / "scene.tif", image), map_forms.MAP)
    assert result.status == "refused" and words in result.reason


@pytest.mark.parametrize("placed_by", ["gcps", "degrees", "metres"])
@pytest.mark.parametrize("centre", [(180, -17), (-179.99, 66)])
def test_a_scene_on_the_antimeridian_registers_as_it_does_elsewhere(centre, placed_by, clean, tmp_path):
    x, y = SIM.affine @ (SIDE / 2, SIDE / 2)
    moved = pyproj.CRS(proj="tmerc", lon_0=centre[0], lat_0=centre[1], x_0=x, y_0=y, datum="WGS84")
    to_degrees = pyproj.Transformer.from_crs(moved, 4326, always_xy=True)
    lon, lat = to_degrees.transform(*(SIM.affine @ tuple(PROBES)))
    gcps = [GroundControlPoint(*point) for point in zip(PROBES[1], PROBES[0], lon, lat, strict=True)]
    plane = np.linalg.lstsq(np.column_stack([*PROBES, PROBES[0] ** 0]), np.column_stack([lon % 360, lat]))[0]
    place = {
        "gcps": {"crs": "EPSG:4326", "gcps": gcps},
        "degrees": {"crs": "EPSG:4326", "transform": Affine(*plane.T.ravel())},
        "metres": {"crs": moved.to_wkt(), "transform": SIM.affine},
    }[placed_by]
    scene = scene_forms.write(tmp_path / "scene.tif", SIM.image, place=place)
    result = sar2map.register(scene, map_forms.MAP.set_crs(moved, allow_override=True).to_crs(4326))
    assert np.hypot(*(positions_px(result, PROBES, moved) - clean[1]).T).max() < SAME_PX
