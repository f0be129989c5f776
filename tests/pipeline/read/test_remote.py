"""Inputs at signed addresses, on a server of our own on loopback. No credential reaches an output or a log."""

import logging
import re
import shutil
import subprocess
import sys
import traceback
from pathlib import Path
from urllib.parse import quote

import geopandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sar2map
from sar2map.data import simulate
from sar2map.pipeline.credentials import public
from sar2map.pipeline.export.folder import OUTPUTS
from sar2map.pipeline.read.maps import Maps, open_maps
from sar2map.pipeline.read.scene import open_scene
from sar2map.workflows.batch_task import SceneTask
from sar2map.workflows.cli import main

SECRET = "s3cr3t"
SIGNED = f"?se=2030-01-01&sig={SECRET}.{SECRET}.{SECRET}"
SCENE = simulate(11, (400, 400), shift_px=(15, -9))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder's address. The server has its own process, since GDAL holds Python's lock while it waits."""
    folder = tmp_path_factory.mktemp("site")
    scene, map_ = SCENE.write(folder)
    fields = geopandas.read_file(map_).query("kind == 'field'")
    fields.to_parquet(folder / "map.parquet")
    fields.to_crs(4326).to_file(folder / "map.geojson", WRITE_NAME="NO")
    (folder / "parts").mkdir()
    fields.to_file(folder / "parts/map.shp")
    for name, member in (("map", "parts"), ("one", "map.geojson"), ("table", "map.parquet"), ("scene", "scene.tif")):
        shutil.make_archive(folder / name, "zip", folder, member)
    (folder / "cut.tif").write_bytes(scene.read_bytes()[:200_000])
    command = [sys.executable, Path(__file__).parents[2] / "support/file_server.py", SECRET]
    with (
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("no_proxy", "127.0.0.1")
        yield f"http://127.0.0.1:{server.stdout.readline().strip()}"
        server.kill()


def leaks(folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize("prefix", ["", "/vsicurl/"])
@pytest.mark.parametrize("name", ["map.parquet", "map.zip", "one.zip", "table.zip", "map.geojson", "whole/map.zip"])
def test_a_remote_map_is_read(site, name, prefix):
    (source,) = Maps.from_json(open_maps(f"{prefix}{site}/{name}{SIGNED}").to_json()).sources
    assert source.count == (SCENE.map.kind == "field").sum() == len(source.frame())
    assert SECRET not in source.name + str(source)


@pytest.mark.parametrize(
    "form",
    [
        lambda site, name: f"{site}/{name}{SIGNED}",
        lambda site, name: f"/vsicurl?use_head=no&url={quote(f'{site}/{name}{SIGNED}', safe='')}",
        lambda site, name: f"/vsicurl/{site.replace('//', f'//me:{SECRET}@')}/{name}",
        lambda site, name: f"{site}/{name.replace('.tif', '.zip').replace('.geojson', '.zip')}{SIGNED}",
    ],
    ids=["query", "options", "password", "zip"],
)
def test_no_credential_reaches_an_output_or_a_log(site, form, tmp_path, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    words = [form(site, "scene.tif"), form(site, "map.geojson"), "-o", str(tmp_path), "--outputs", ",".join(OUTPUTS)]
    assert main(["register", *words]) == 0
    assert leaks(tmp_path) == [] and SECRET not in caplog.text + "".join(capfd.readouterr())
    assert SCENE.errors_px(sar2map.load(tmp_path)).max() < 1
    again = sar2map.load(tmp_path, words[1], scene=words[0]).write(tmp_path / "again", outputs="raster")
    assert again["raster"].read_bytes() == (tmp_path / "registered.tif").read_bytes()


@pytest.mark.parametrize("name", ["missing.tif", "cut.tif", "missing.zip", "missing.parquet", "missing.gpkg"])
def test_no_credential_reaches_an_error(site, name, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    address = f"{site}/{name}{SIGNED}"
    for call in (lambda: open_maps(address), lambda: open_scene(address).__enter__().read((0, 0, 400, 400))):
        with pytest.raises(sar2map.InputError, match=re.escape(name)) as caught:
            call()
        assert SECRET not in "".join(traceback.format_exception(caught.value)) + caplog.text + "".join(
            capfd.readouterr()
        )


def test_a_batch_resumes_under_a_new_signature_and_stores_none(site, tmp_path):
    def batch(query):
        summary = sar2map.batch(f"{site}/scene.tif{query}", f"{site}/map.parquet{query}", tmp_path, outputs="vrt")
        return summary.status.tolist(), [(path, path.stat().st_ino) for path in tmp_path.glob("*/result.json")]

    first = batch(SIGNED)
    assert first[0] == ["registered"] and batch(SIGNED.replace("2030", "2031")) == first
    assert leaks(tmp_path) == []
    tasks = [SceneTask(f"{site}/get?id={k}&sig=a", [], [], tmp_path, {}, {}, False, "") for k in range(2)]
    assert tasks[0].folder != tasks[1].folder


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.text("XYZ0189%.-_~=+&", min_size=1, max_size=12),
    st.sampled_from(
        [
            "https://host/a.tif?sig={}", "https://host/a.tif?{}", "ftp://me:{}@host/a.tif", "WFS:http://host/wfs?key={}",
            "/vsizip/{{/vsicurl/https://host/a.zip?token={}}}/a.shp", 'NETCDF:"/vsicurl/http://host/a.nc?t={}":vv',
            "/vsicurl?header.Authorization=Bearer {}&url=https%3A%2F%2Fhost%2Fa.tif",
            "PG:host=host password={} dbname=a", "PG:host=host password='a {}'", "postgresql://me:{}@host/a",
        ]
    ),
)  # fmt: skip
def test_any_secret_is_cut_from_any_address_in_a_sentence(secret, form):
    text = public(f"The map {form.format(f'X{secret}X')} cannot be read.")
    assert "X" not in text and "host" in text and text.endswith(" cannot be read.")


def test_a_local_name_that_looks_like_an_address_is_kept(tmp_path):
    (path := tmp_path / "scene.tif?download=1").touch()
    for name in (str(path), "/vsizip//data/which?.zip/a.tif"):
        assert public(name) == name
