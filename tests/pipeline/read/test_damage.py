"""A file that was cut short is an error, in every format, and a sound one is not taken for cut."""

import json
import shutil

import numpy as np
import pytest
import rasterio.shutil
from map_forms import outlines, save
from scene_forms import SIM, counts, write
from scipy.io import netcdf_file

from sar2map import InputError
from sar2map.pipeline.read.layers import EVERYWHERE
from sar2map.pipeline.read.maps import open_maps
from sar2map.pipeline.read.scene import open_scene

LINES = outlines().to_crs(4326).explode()[["kind", "geometry"]][:40].reset_index(drop=True)
SHARES = (0.31, 0.61, 0.93)  # none ends a line of text


def vertices(path, where=None):
    (source,) = open_maps(path, where=where, map_crs=4326).sources
    return len(source.paths(EVERYWHERE).xy)


def read(path):
    with open_scene(path) as scene:
        return scene.read((0, 0, scene.width, scene.height))


def cuts(file):
    whole = file.read_bytes()
    for share in SHARES:
        file.write_bytes(whole[: int(share * len(whole))])
        yield


def zipped(folder):
    return shutil.make_archive(folder.with_name(f"{folder.name}-copy"), "zip", folder)


@pytest.mark.parametrize(
    ("name", "part", "options"),
    [
        ("map.geojsonl", ".geojsonl", {}),
        ("map.geojsons", ".geojsons", {}),
        ("map.json", ".json", {"driver": "GeoJSONSeq"}),
        ("map.csv", ".csv", {"GEOMETRY": "AS_WKT"}),
        ("map.gml", ".gml", {}),
        ("map.gpkg", ".gpkg", {}),
        ("map.fgb", ".fgb", {}),
        ("map.fgb", ".fgb", {"SPATIAL_INDEX": "NO"}),
        *(("map.shp", part, {"SPATIAL_INDEX": "YES"}) for part in (".shp", ".shx", ".dbf")),
        *(("map.tab", part, {}) for part in (".dat", ".id")),
        ("map.mif", ".mid", {}),
    ],
)
def test_a_map_that_is_cut_is_named(name, part, options, tmp_path):
    path = save(tmp_path / name, LINES, **options)
    assert vertices(path) == vertices(path, "kind IS NOT NULL") == len(LINES.get_coordinates())
    for _ in cuts(path.with_suffix(part)):
        for given, where in ((path, None), (path, "kind IS NOT NULL"), (f"/vsizip/{zipped(tmp_path)}/{name}", None)):
            with pytest.raises(InputError, match=f"{name}.*(truncated|complete)"):
                vertices(given, where)


def test_a_flatgeobuf_that_is_cut_between_two_features_is_named(tmp_path):
    path = save(tmp_path / "map.fgb", LINES, SPATIAL_INDEX="NO")
    size = save(tmp_path / "few.fgb", LINES[:-1], layer="map", SPATIAL_INDEX="NO").stat().st_size
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(InputError, match="complete"):
        vertices(path)


def test_a_sequence_that_gdal_takes_for_one_feature_is_named_with_a_remedy_that_works(tmp_path):
    path = tmp_path / "map.geojsonl"
    path.write_text("\n".join(json.dumps(each, sort_keys=True) for each in LINES.iterfeatures()))
    with pytest.raises(InputError, match="Only 1 of the 40 lines") as caught:
        vertices(path)
    assert vertices(str(caught.value).split()[-1].rstrip(".")) == len(LINES.get_coordinates())


@pytest.mark.parametrize("separator", ",;")
def test_a_table_that_is_cut_anywhere_before_its_last_field_is_named(separator, tmp_path):
    last = '4|"LINESTRING (2 2, 3 3)"|5|'
    text = f'a|WKT|b|c\n1|"LINESTRING (0 0, 1 1)"|2|3\n{last}'
    for lost in range(1, len(last)):
        (tmp_path / "map.csv").write_text(text.replace("|", separator)[:-lost])
        with pytest.raises(InputError, match="truncated"):
            vertices(tmp_path / "map.csv")


@pytest.mark.parametrize(("name", "options"), [("map.geojsonl", {}), ("map.csv", {"GEOMETRY": "AS_WKT"})])
@pytest.mark.parametrize("end", [b"", b"\r\n\r\n"])
def test_any_end_of_a_last_line_is_sound(name, options, end, tmp_path):
    path = save(tmp_path / name, LINES.assign(note='6" pipe,\n(old'), **options)
    path.write_bytes(path.read_bytes().rstrip() + end)
    assert vertices(path) == len(LINES.get_coordinates())


@pytest.mark.parametrize(
    ("name", "driver"), [("s.nc", "netCDF"), ("s.gpkg", "GPKG"), ("s.ntf", "NITF"), ("s.jp2", "JP2OpenJPEG")]
)
def test_a_scene_that_is_cut_is_named(name, driver, tmp_path):
    rasterio.shutil.copy(write(tmp_path / "s.tif", counts().astype("int16")), path := tmp_path / name, driver=driver)
    assert np.isfinite(read(path)).all()
    for _ in cuts(path):
        with pytest.raises(InputError, match=f"{name}.*(truncated|complete)"):
            read(path)


def test_a_netcdf_record_of_an_odd_length_is_sound(tmp_path):
    with netcdf_file(tmp_path / "s.nc", "w") as file:
        for axis, size in (("time", None), ("y", 99), ("x", 99)):
            file.createDimension(axis, size)
        file.createVariable("vv", "i2", ("time", "y", "x"))[:] = [counts()[:99, :99]] * 3
    assert np.isfinite(read(tmp_path / "s.nc")).all()


def test_a_cut_image_in_a_sound_zip_and_a_cut_zip_are_named(tmp_path):
    for _ in cuts(write(tmp_path / "s.img", SIM.image, driver="ENVI")):
        with pytest.raises(InputError, match=r"s\.img is truncated"):
            read(archive := zipped(tmp_path))
    for _ in cuts(tmp_path / archive):
        for call in (read, open_maps):
            with pytest.raises(InputError, match="not a complete zip"):
                call(archive)
