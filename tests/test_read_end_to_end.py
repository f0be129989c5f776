"""However a scene or a map is stored, it registers as the clean files do."""

import map_forms
import numpy as np
import pyproj
import pytest
import scene_forms
from scene_forms import SIDE, SIM

import sar2map

SAME_PX = 0.3
PROBES = np.stack(np.meshgrid(*[np.linspace(0.1, 0.9, 5) * SIDE] * 2)).reshape(2, -1)


def positions_px(result, pixels):
    assert result.status == "registered", result.reason
    to_clean_crs = pyproj.Transformer.from_crs(result.crs, SIM.crs, always_xy=True)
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
    found = positions_px(sar2map.register(stored.path, map_forms.MAP), ~stored.to_clean * tuple(PROBES))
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
