"""Control points start the search and count as evidence, and are never obeyed against the image."""

import numpy as np
import pandas
import pyproj
import pytest
import rasterio
from affine import Affine
from scenes import misleads, rms_px, with_pixels

import sar2map
from sar2map.data import simulate
from sar2map.pipeline.clicks.points import read_clicks
from sar2map.pipeline.clicks.starts import starts_anywhere
from sar2map.pipeline.read.maps import open_maps
from sar2map.pipeline.read.scene import open_scene
from sar2map.workflows.cli import main

PIXELS, SLIPS = np.array([[20.0, 25], [135, 40], [70, 140]]), np.array([[2, -1], [-2, 2], [1, 2]])


def clicked(simulation, off=0):
    return np.hstack([PIXELS, simulation.truth(PIXELS + SLIPS + off)])


@pytest.fixture(scope="module")
def chip(tmp_path_factory):
    simulation = simulate(1, (160, 160), shift_px=(14, 9), parcel_px=25)
    return simulation, simulation.write(tmp_path_factory.mktemp("chip"))[0]


@pytest.mark.parametrize(("count", "mirrored", "scale"), [(2, True, 1), (2, False, 1), (3, False, (1, 1.6))])
def test_clicks_start_an_array_of_unknown_pixel_size(count, mirrored, scale):
    simulation = simulate(2, (160, 160), rotation_deg=130, mirrored=mirrored, scale=scale, parcel_px=25)
    result = sar2map.register(simulation.image, simulation.map, control_points=clicked(simulation)[:count])
    assert rms_px(simulation, result) < 0.5
    assert not result.notes


def test_clicks_rescue_a_faint_chip(tmp_path):
    """A tenth of the map, one look, and more clutter until the image alone does not place it."""
    whole = simulate(3, (160, 160), shift_px=18, looks=1, dropped=0.9, parcel_px=25)
    for contrast in (1.0, 0.85, 0.7, 0.55, 0.4):
        noise = simulate(10, (160, 160), looks=1, parcel_px=25).image
        scene, _ = with_pixels(whole, tmp_path, whole.image**contrast * noise ** (1 - contrast))
        if (alone := sar2map.register(scene, whole.map)).status == "refused":
            break
    assert "--control-points" in alone.reason
    result = sar2map.register(scene, whole.map, control_points=clicked(whole))
    assert rms_px(whole, result) < 1.5
    assert not misleads(whole, result)


@pytest.mark.parametrize(("wrong", "is_lost"), [([1], False), ([0, 1, 2], False), ([2], True), ([0, 1, 2], True)])
def test_wrong_clicks_are_named_and_not_obeyed(chip, wrong, is_lost):
    simulation, scene = chip
    points = clicked(simulation, np.isin(range(3), wrong)[:, None] * [30, -25])
    result = sar2map.register(scene, simulation.map, control_points=points, ignore_georeferencing=is_lost)
    assert rms_px(simulation, result) < 0.4
    assert result.registration.search["control_points"]["contradicted"] == [k + 1 for k in wrong]
    assert all(f"control point {k + 1}," in note for k, note in zip(wrong, result.notes, strict=True))


@pytest.mark.parametrize("is_lost", [False, True])
def test_clicks_do_not_place_a_scene_on_another_map(chip, is_lost):
    simulation, scene = chip
    other = simulate(8, (160, 160), parcel_px=25).map
    result = sar2map.register(scene, other, control_points=clicked(simulation), ignore_georeferencing=is_lost)
    assert result.status == "refused"


@pytest.mark.parametrize("error", [Affine.translation(5000, 0), Affine.rotation(90, (80, 80))])
def test_clicks_replace_georeferencing_that_is_beyond_correcting(chip, tmp_path, error):
    simulation, _ = chip
    scene, _ = simulation.write(tmp_path)
    with rasterio.open(scene, "r+") as file:
        file.transform = file.transform @ error
    result = sar2map.register(scene, simulation.map, control_points=clicked(simulation))
    assert rms_px(simulation, result) < 0.4
    assert "raster" in result.write(tmp_path / "out", outputs="raster")


@pytest.mark.parametrize("seed", range(20))
def test_any_pose_is_among_the_starts_though_one_click_is_wrong(chip, seed):
    rng, maps = np.random.default_rng(seed), open_maps(chip[0].map)
    simulation = simulate(
        seed, (160, 160), rotation_deg=rng.uniform(0, 360), mirrored=seed % 2, scale=rng.uniform(0.5, 2)
    )
    points = np.hstack([PIXELS, simulation.truth(PIXELS + np.eye(3)[seed % 3, :, None] * rng.uniform(30, 90, 2))])
    with open_scene(chip[1]) as scene:
        starts = starts_anywhere(read_clicks(points, scene, maps), maps, None, 1)
    assert min(np.abs(each.georeferencing.to_map(PIXELS) - simulation.truth(PIXELS)).max() for each in starts) < 0.01


def test_every_form_reads_alike(chip, tmp_path):
    simulation, scene = chip
    points = clicked(simulation)
    degrees = np.column_stack(
        pyproj.Transformer.from_crs(simulation.crs, 4326, always_xy=True).transform(*points.T[2:])
    )
    sources = np.column_stack(simulation.affine @ PIXELS.T)

    def lines(*columns, between=","):
        return "".join(between.join(map(repr, row)) + "\n" for row in np.column_stack(columns).tolist())

    head, on = "mapX,mapY,sourceX,sourceY,enable,dX,dY,residual\n", np.tile([1, 0, 0, 0], (3, 1))
    texts = [
        f"#CRS: {pyproj.CRS(4326).to_wkt()}\n{head}{lines(degrees, sources, on)}0,0,0,0,0,0,0,0\n".encode(),
        f"#CRS: \n{head}{lines(points[:, 2:], PIXELS * [1, -1], on)}".encode(),
        f"mapX,mapY,pixelX,pixelY,enable\n{lines(points[:, 2:], PIXELS * [1, -1], [1, 1, 1])}".encode(),
        lines(points, between=" ").encode(),
        f"X;Y;Col;Row\n{lines(points[:, [2, 3, 0, 1]], between=';')};;;\n".replace(".", ",").encode("utf-8-sig"),
        lines(points, between="\t").replace("\n", "\r\n").encode("utf-16"),
    ]
    for k, text in enumerate(texts):
        (tmp_path / f"{k}.points").write_bytes(text)
    gcps = [rasterio.control.GroundControlPoint(row, col, x, y) for col, row, x, y in points]
    frame = pandas.DataFrame(points, columns=["col", "row", "x", "y"])[["y", "x", "row", "col"]]
    with open_scene(scene) as opened:
        for form in (*tmp_path.iterdir(), points.tolist(), gcps, frame):
            clicks = read_clicks(form, opened, open_maps(simulation.map))
            np.testing.assert_allclose(clicks.pixels, PIXELS, atol=1e-6)
            np.testing.assert_allclose(
                opened.georeferencing.to_map(clicks.targets(opened.georeferencing)), points[:, 2:]
            )


def test_bad_clicks_are_named(chip, tmp_path):
    simulation, scene = chip
    points = clicked(simulation)
    for given, words in (
        ([], "0 control points"),
        (points[:, :3], "rows of four"),
        (points[0], "rows of four"),
        (points * np.nan, "rows of four"),
        (scene, "rows of four"),
        (tmp_path / "none.points", "cannot be read"),
        (points[:, [2, 3, 0, 1]], "point 1 is at column .* outside the scene"),
        (points[:, [0, 1, 3, 2]], "No control point lies on the map.*UTM"),
    ):
        with pytest.raises(sar2map.InputError, match=words):
            sar2map.register(scene, simulation.map, control_points=given)
    with pytest.raises(sar2map.InputError, match="One control point"):
        sar2map.register(simulation.image, simulation.map, control_points=points[:1])
    with pytest.raises(sar2map.InputError, match="one scene"):
        sar2map.batch([scene], scene.with_name("map.gpkg"), tmp_path, control_points=points)


def test_the_command_names_a_wrong_click_and_keeps_the_file(chip, tmp_path, capsys):
    simulation, scene = chip
    np.savetxt(file := tmp_path / "gcps.points", clicked(simulation, [[0, 0], [0, 0], [40, 0]]), delimiter=",")
    words = [
        "register",
        str(scene),
        str(scene.with_name("map.gpkg")),
        "--control-points",
        str(file),
        "--overwrite",
        "-o",
    ]
    assert main([*words, str(tmp_path / "out")]) == 0
    assert "contradicts control point 3" in capsys.readouterr().out
    assert main([*words, str(tmp_path)]) == 2
    result = sar2map.register(scene, simulation.map, control_points=file)
    with pytest.raises(sar2map.OutputError, match="one of the inputs"):
        result.write(tmp_path, overwrite=True)
