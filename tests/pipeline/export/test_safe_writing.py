"""No input is replaced however it is reached, and writers to one folder do each other no harm."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import rasterio.shutil
from known_results import known_result, speckle, write_raster

import sar2map
from sar2map import OutputError
from sar2map.pipeline.export.folder import check_files, staged_file, staged_folder
from sar2map.workflows.writing import check_write


def raster_vrt(path, source):
    path.write_text(
        '<VRTDataset rasterXSize="320" rasterYSize="240"><VRTRasterBand dataType="Float32" band="1"><SimpleSource>'
        f'<SourceFilename relativeToVRT="1">{source}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>'
    )
    return path


def vector_vrt(path, source):
    path.write_text(
        f'<OGRVRTDataSource><OGRVRTLayer name="fields"><SrcDataSource relativeToVRT="1">{source}</SrcDataSource>'
        "</OGRVRTLayer></OGRVRTDataSource>"
    )
    return path


@pytest.mark.parametrize(
    ("vrt", "original", "name"), [(raster_vrt, "scene.tif", "registered.tif"), (vector_vrt, "map.gpkg", "matches.gpkg")]
)
def test_an_input_behind_nested_vrts_is_never_replaced(tmp_path, vrt, original, name):
    result, out = known_result(tmp_path, bands=speckle()), tmp_path / "out"
    out.mkdir()
    before = shutil.copyfile(tmp_path / original, out / name).read_bytes()
    vrt(tmp_path / "a.vrt", f"out/{name}")
    vrt(tmp_path / "b.vrt", "a.vrt")
    outer = vrt(tmp_path / "c.vrt", tmp_path / "b.vrt")
    for attempt in (
        lambda: check_write(out, True, inputs=[outer]),
        lambda: sar2map.apply(result, outer, out / name, overwrite=True),
    ):
        with pytest.raises(OutputError, match="one of the inputs"):
            attempt()
    assert (out / name).read_bytes() == before


def test_an_input_is_found_in_any_name_that_gdal_takes(tmp_path):
    scene = write_raster(tmp_path / "scene.tif", speckle())
    rasterio.shutil.copy(scene, tmp_path / "scene.nc", driver="netCDF")
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "scene.tif")
    for file in ("map.shp", "map.DBF"):
        (tmp_path / file).touch()
    for name, file in [
        (f'NETCDF:"{tmp_path}/scene.nc":Band1', "scene.nc"),
        (raster_vrt(tmp_path / "a.vrt", 'NETCDF:"scene.nc":Band1'), "scene.nc"),
        (f"/vsizip/{archive}/scene.tif", "all.zip"),
        (f"zip://{archive}!scene.tif", "all.zip"),
        (f"vrt://{scene}?bands=1", "scene.tif"),
        (tmp_path / "map.shp", "map.DBF"),
    ]:
        with pytest.raises(OutputError, match="one of the inputs"):
            check_files([tmp_path / file], True, [name])
    check_files([scene], True, [raster_vrt(tmp_path / "loop.vrt", f"../{tmp_path.name}/loop.vrt")])


@pytest.mark.parametrize(
    "form",
    [
        "GeoJSONSeq:{}",
        "geojson:{}",
        "GeoJSONSeq:/vsigzip/{}",
        "GPKG:{}:fields",
        "GTIFF_DIR:1:{}",
        "DERIVED_SUBDATASET:AMPLITUDE:{}",
        "HDF5:{}://grids/HHHH",
        'HDF4_SDS:UNKNOWN:"{}":0',
        'ZARR:"{}"',
        "RASTERLITE:{},table=scene",
        "/vsisubfile/0_100,{}",
        "zip+file://{}!map.shp",
    ],
)
def test_an_input_is_found_behind_any_driver_prefix(tmp_path, form):
    given, other = tmp_path / "a,b.json", tmp_path / "a"
    given.touch()
    other.touch()
    for name in (form.format(given), vector_vrt(tmp_path / "map.vrt", form.format(given.name))):
        with pytest.raises(OutputError, match="one of the inputs"):
            check_files([given], True, [name])
        check_files([other], True, [name])


def test_a_file_of_a_folder_that_is_applied_is_not_replaced(tmp_path):
    result = known_result(tmp_path)
    (tmp_path / "traced").mkdir()
    member = shutil.copy(tmp_path / "map.gpkg", tmp_path / "traced")
    with pytest.raises(OutputError, match="one of the inputs"):
        sar2map.apply(result, tmp_path / "traced", member, overwrite=True)


def test_a_second_writer_leaves_the_first_ones_files(tmp_path):
    result, out = known_result(tmp_path), tmp_path / "out"
    with staged_folder(out) as stage:
        (stage / "result.json").write_text("first")
        result.write(out, outputs="points")
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [("result.json", "first")]


def test_what_another_writer_finished_meanwhile_is_replaced_only_on_request(tmp_path):
    result, out = known_result(tmp_path), tmp_path / "out"
    with pytest.raises(OutputError, match="already exists"), staged_folder(out, overwrite=False) as stage:
        (stage / "result.json").write_text("late")
        result.write(out, outputs="")
    with pytest.raises(OutputError, match="already exists"), staged_file(out / "a.txt", overwrite=False) as staged:
        staged.write_text("late")
        (out / "a.txt").write_text("early")
    assert sar2map.load(out).status == "registered" and (out / "a.txt").read_text() == "early"


def test_writers_at_once_leave_one_whole_result(tmp_path):
    def write(number):
        with staged_folder(tmp_path) as stage:
            for name in ("result.json", "gcps.points", "gcps.vrt", "report.html"):
                (stage / name).write_text(str(number))

    for _ in range(5):
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(write, range(6)))
        texts = [path.read_text() for path in tmp_path.iterdir()]
        assert len(texts) == 4 and len(set(texts)) == 1
