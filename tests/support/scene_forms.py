"""One simulated scene, stored in each of the forms that products come in."""

import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import pyproj
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
from rasterio.rpc import RPC

from sar2map.data import simulate

SIDE = 384
SIM = simulate(7, (SIDE, SIDE), shift_px=(14, -9), parcel_px=30)
PLACE = {"crs": SIM.crs, "transform": SIM.affine}
TO_DEGREES = pyproj.Transformer.from_crs(SIM.crs, 4326, always_xy=True)


@dataclass
class Stored:
    """A file, what should be detected in it, and how its pixels relate to those of the clean scene."""

    path: Path
    units: str = "power"
    bands: list[int] = field(default_factory=lambda: [1])
    to_clean: Affine = field(default_factory=Affine.identity)
    empty: np.ndarray | None = None  # where it has no data
    likeness: float = 0.995  # the least correlation of its log image with the clean one


FORMS: dict[str, Callable[[Path], Stored]] = {}


def form(function):
    FORMS[function.__name__] = function
    return function


def write(path, *bands, place=PLACE, driver="GTiff", names=None, tags=None, **options):
    """Further properties of the dataset, such as `scales`, are given in `tags`."""
    height, width = bands[0].shape
    options.setdefault("dtype", bands[0].dtype)
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(path, "w", driver, width, height, len(bands), **place, **options) as file,
    ):
        file.write(np.stack(bands))
        for name, value in ({"descriptions": names} if names else {}).items() | (tags or {}).items():
            setattr(file, name, value)
    return path


def decibels(power=None):
    return 10 * np.log10(SIM.image if power is None else power) - 10


def counts(power=None):
    return np.rint(150 * np.sqrt(SIM.image if power is None else power)).clip(1).astype("uint16")


def picture():
    return np.rint((decibels() + 25) * 255 / 30).clip(1, 255).astype("uint8")


def cross_polarised():
    return (0.2 * SIM.image * np.random.default_rng(1).gamma(20, 1 / 20, SIM.image.shape)).astype("float32")


def incidence():
    return np.tile(np.linspace(31, 33, SIDE, dtype="float32"), (SIDE, 1))


def phase():
    return np.random.default_rng(2).uniform(-np.pi, np.pi, SIM.image.shape).astype("float32")


def single_look():
    return (500 * np.sqrt(SIM.image) * np.exp(1j * phase())).astype("complex64")


@cache
def collar():
    """Outside a square that is turned by 12 degrees, which tapers to slivers along the sides."""
    rows, columns = np.indices((SIDE, SIDE)) - SIDE / 2
    across, down = Affine.rotation(12) @ (columns, rows)
    return np.maximum(abs(across), abs(down)) > 0.47 * SIDE


def bordered(folder, image, value, units, **options):
    path = write(folder / "scene.tif", np.where(collar(), image.dtype.type(value), image), **options)
    return Stored(path, units, empty=collar(), likeness=0.99)


def degrees_of(pixels, to_clean=None):
    to_clean = to_clean or Affine.identity()
    return np.column_stack(TO_DEGREES.transform(*(SIM.affine @ to_clean @ tuple(np.transpose(pixels)))))


def control_points(to_clean=None):
    pixels = np.stack(np.meshgrid(np.linspace(0, SIDE, 7), np.linspace(0, SIDE, 5)), axis=-1).reshape(-1, 2)
    table = np.column_stack([pixels[:, ::-1], degrees_of(pixels, to_clean)]).tolist()
    return {"crs": "EPSG:4326", "gcps": [GroundControlPoint(*row, id=str(k)) for k, row in enumerate(table)]}


def rational_polynomials():
    """Quadratic in longitude and latitude, and exact at their own mean height of 300 m."""
    pixels = np.random.default_rng(3).uniform(-50, SIDE + 50, (200, 2))
    degrees = degrees_of(pixels)
    centre = degrees.mean(axis=0)
    lon, lat = ((degrees - centre) / 0.05).T
    terms = {0: lon**0, 1: lon, 2: lat, 4: lon * lat, 7: lon**2, 8: lat**2}
    fitted = np.zeros((2, 20))
    fitted[:, list(terms)] = np.linalg.lstsq(np.column_stack(list(terms.values())), (pixels - 0.5) / SIDE)[0].T
    fitted[0, 3], one = 0.1, [1.0] + [0.0] * 19
    return RPC(300, 500, centre[1], 0.05, one, list(fitted[1]), 0, SIDE, centre[0], 0.05, one, list(fitted[0]), 0, SIDE)


@form
def power(folder):
    return Stored(write(folder / "scene.tif", SIM.image))


@form
def power_in_float64_at_a_tiny_level(folder):
    return Stored(write(folder / "scene.tif", SIM.image.astype(float) * 1e-12))


@form
def power_with_negatives(folder):
    return Stored(write(folder / "scene.tif", SIM.image - np.percentile(SIM.image, 0.5)), likeness=0.99)


@form
def amplitude(folder):
    return Stored(write(folder / "scene.tif", np.sqrt(SIM.image / 10)), "amplitude")


@form
def amplitude_counts(folder):
    return Stored(write(folder / "scene.tif", counts(), tiled=True, compress="deflate"), "amplitude")


@form
def amplitude_in_8_bits(folder):
    return Stored(write(folder / "scene.tif", (counts() // 2).clip(1, 255).astype("uint8")), "amplitude", likeness=0.99)


@form
def db(folder):
    return Stored(write(folder / "scene.tif", decibels()), "db")


@form
def db_uncalibrated(folder):
    return Stored(write(folder / "scene.tif", decibels() + 55), "db")


@form
def db_about_zero_in_two_bands(folder):
    bands = [each - np.median(each) for each in (decibels(), decibels(cross_polarised()))]
    return Stored(write(folder / "scene.tif", *bands), "db", [1, 2], likeness=0.98)


@form
def db_from_0_to_1(folder):
    return Stored(write(folder / "scene.tif", ((decibels() + 30) / 30).clip(0, 1)), "scaled-db", likeness=0.99)


@form
def db_times_100(folder):
    return Stored(write(folder / "scene.tif", np.rint(100 * decibels()).astype("int16")), "scaled-db")


@form
def db_in_16_bits(folder):
    return Stored(write(folder / "scene.tif", np.rint(1000 * (decibels() + 40)).astype("uint16")), "scaled-db")


@form
def db_with_scale_and_offset_tags(folder):
    stored = np.rint(500 * (decibels() + 50)).astype("uint16")
    return Stored(write(folder / "scene.tif", stored, tags={"scales": (0.002,), "offsets": (-50,)}), "db")


@form
def db_in_8_bits(folder):
    return Stored(write(folder / "scene.tif", picture()), "scaled-db")


@form
def rgb_png(folder):
    return Stored(write(folder / "scene.png", *[picture()] * 3, driver="PNG"), "scaled-db", [1, 2, 3])


@form
def grey_with_alpha(folder):
    alpha = np.where(collar(), 0, 255).astype("uint8")
    path = write(folder / "scene.tif", picture(), alpha, alpha="yes", photometric="minisblack")
    return Stored(path, "scaled-db", empty=collar())


@form
def palette(folder):
    greys = np.random.default_rng(4).permutation(256)
    path = write(folder / "scene.tif", np.argsort(greys).astype("uint8")[picture()])
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {index: (grey, grey, grey, 255) for index, grey in enumerate(greys.tolist())})
        assert file.colorinterp == (ColorInterp.palette,)
    return Stored(path, "scaled-db")


@form
def complex_floats(folder):
    return Stored(write(folder / "scene.tif", single_look()), "complex")


@form
def complex_integers(folder):
    return Stored(write(folder / "scene.tif", single_look(), dtype="complex_int16"), "complex")


@form
def i_and_q(folder):
    return Stored(write(folder / "scene.tif", single_look().real, single_look().imag), "complex", [1, 2])


@form
def two_polarisations_after_an_angle(folder):
    bands = incidence(), decibels(cross_polarised()), decibels()
    return Stored(write(folder / "scene.tif", *bands), "db", [2, 3], likeness=0.98)


@form
def power_among_phase_mask_and_height(folder):
    rows, columns = np.indices((SIDE, SIDE), "float32")
    height = 200 + 80 * np.sin(rows / 40) * np.cos(columns / 55)
    return Stored(write(folder / "scene.tif", phase(), (height > 230).astype("float32"), SIM.image, height), bands=[3])


@form
def band_named_as_ancillary(folder):
    path = write(folder / "scene.tif", SIM.image.T.copy(), SIM.image, names=("localIncidenceAngle", "Sigma0_VV"))
    return Stored(path, bands=[2])


@form
def zero_border(folder):
    return bordered(folder, counts(), 0, "amplitude")


@form
def zero_border_in_8_bits(folder):
    return bordered(folder, picture(), 0, "scaled-db")


@form
def white_border(folder):
    return bordered(folder, picture().clip(1, 254), 255, "scaled-db")


@form
def zero_border_in_db(folder):
    return bordered(folder, decibels(), 0, "db")


@form
def nan_border(folder):
    return bordered(folder, SIM.image, np.nan, "power")


@form
def minus_infinity_border(folder):
    return bordered(folder, decibels(), -np.inf, "db")


@form
def unflagged_9999_border(folder):
    return bordered(folder, decibels(), -9999, "db")


@form
def unflagged_fill_far_above_in_one_corner(folder):
    corner = np.indices((SIDE, SIDE)).sum(axis=0) < 150
    return Stored(write(folder / "scene.tif", np.where(corner, np.float32(2**31), decibels())), "db", empty=corner)


@form
def unflagged_fills_above_and_below(folder):
    sums = np.indices((SIDE, SIDE)).sum(axis=0)
    image = np.select([sums < 150, sums > 650], [np.float32(9.97e36), np.float32(-9999)], SIM.image)
    return Stored(write(folder / "scene.tif", image), empty=(sums < 150) | (sums > 650))


@form
def flagged_border(folder):
    return bordered(folder, counts(), 65535, "amplitude", nodata=65535)


@form
def mask_band(folder):
    with rasterio.open(path := write(folder / "scene.tif", SIM.image), "r+") as file:
        file.write_mask(~collar())
    return Stored(path, empty=collar())


def regridded(folder, image, to_clean):
    path = write(folder / "scene.tif", image, place=PLACE | {"transform": SIM.affine @ to_clean})
    return Stored(path, to_clean=to_clean)


@form
def south_up(folder):
    return regridded(folder, SIM.image[::-1], Affine(1, 0, 0, 0, -1, SIDE))


@form
def turned_grid(folder):
    return regridded(folder, np.rot90(SIM.image), Affine(0, -1, SIDE, 1, 0, 0))


@form
def oblong_pixels(folder):
    return regridded(folder, SIM.image.repeat(2, axis=1), Affine.scale(0.5, 1))


@form
def rotated_grid_in_degrees(folder):
    origin, across, down = degrees_of(np.array([[0.5, 0.5], [1, 0.5], [0.5, 1]]) * SIDE)
    matrix = np.column_stack([across - origin, down - origin]) / (SIDE / 2)
    transform = Affine(*np.column_stack([matrix, origin - matrix @ [SIDE / 2, SIDE / 2]]).ravel())
    return Stored(write(folder / "scene.tif", SIM.image, place={"crs": "EPSG:4326", "transform": transform}))


@form
def pixel_is_point(folder):
    with rasterio.open(path := write(folder / "scene.tif", SIM.image), "r+") as file:
        file.update_tags(AREA_OR_POINT="Point")
    return Stored(path)


@form
def mirrored_gcps(folder):
    mirror = Affine(-1, 0, SIDE, 0, 1, 0)
    path = write(folder / "scene.tif", counts()[:, ::-1], place=control_points(mirror))
    return Stored(path, "amplitude", to_clean=mirror)


@form
def rpcs(folder):
    return Stored(write(folder / "scene.tif", counts(), place={"rpcs": rational_polynomials()}), "amplitude")


@form
def big_endian_envi(folder):
    path = write(folder / "Sigma0_VV.img", SIM.image, driver="ENVI")
    path.write_bytes(SIM.image.astype(">f4").tobytes())
    header = path.with_suffix(".hdr")
    header.write_text(header.read_text().replace("byte order = 0", "byte order = 1"))
    return Stored(path)


@form
def snap_product(folder):
    (data := folder / "scene.data").mkdir()
    big_endian_envi(data)
    write(data / "elevation.img", incidence(), driver="ENVI")
    write(data / "Sigma0_VH.img", cross_polarised(), driver="ENVI")
    (folder / "scene.dim").write_text("<Dimap_Document/>")
    return Stored(folder / "scene.dim")


@form
def netcdf(folder):
    both = write(folder / "both.tif", incidence(), SIM.image)
    rasterio.shutil.copy(both, path := folder / "scene.nc", driver="netCDF")
    with warnings.catch_warnings(action="ignore"), rasterio.open(path) as file:
        assert len(file.subdatasets) == 2
    return Stored(path)


@form
def nisar_hdf5(folder):
    import h5py

    with h5py.File(folder / "gcov.h5", "w") as file:
        file.attrs["Conventions"] = np.bytes_("CF-1.7")
        grids = file.create_group("science/LSAR/GCOV/grids/frequencyA")
        centres = SIM.affine @ (np.arange(SIDE) + 0.5, np.arange(SIDE) + 0.5)
        for axis, values in zip("xy", centres, strict=True):
            grids[f"{axis}Coordinates"] = values
            grids[f"{axis}Coordinates"].make_scale()
            grids[f"{axis}Coordinates"].attrs["standard_name"] = np.bytes_(f"projection_{axis}_coordinate")
            grids[f"{axis}Coordinates"].attrs["units"] = np.bytes_("meters")
        grids["projection"] = np.uint32(32631)
        grids["projection"].attrs["spatial_ref"] = np.bytes_(pyproj.CRS(SIM.crs).to_wkt("WKT1_GDAL"))
        for name, image in {"numberOfLooks": incidence(), "HVHV": cross_polarised(), "HHHH": SIM.image}.items():
            grids[name] = image
            grids[name].attrs["grid_mapping"] = np.bytes_("projection")
            grids[name].dims[0].attach_scale(grids["yCoordinates"])
            grids[name].dims[1].attach_scale(grids["xCoordinates"])
    return Stored(folder / "gcov.h5")


@form
def safe_folder(folder):
    """The least of a Sentinel-1 GRD product that GDAL takes for one."""
    safe = folder / "S1A_IW_GRDH_1SDV.SAFE"
    (safe / "annotation/calibration").mkdir(parents=True)
    (safe / "measurement").mkdir()
    units = pointers = objects = ""
    for name, image in {"vh": counts(cross_polarised()), "vv": counts()}.items():
        files = {
            f"product{name}": f"annotation/{name}.xml",
            f"calibration{name}": f"annotation/calibration/{name}.xml",
            name: f"measurement/{name}.tiff",
        }
        (safe / files[f"product{name}"]).write_text(_annotation(name.upper()))
        (safe / files[f"calibration{name}"]).write_text("<calibration/>")
        write(safe / files[name], image, place=control_points())
        units += (
            f'<xfdu:contentUnit unitType="Measurement Data Unit" repID="s1Level1MeasurementSchema" '
            f'dmdID="product{name}Annotation calibration{name}Annotation">'
            f'<dataObjectPointer dataObjectID="{name}"/></xfdu:contentUnit>'
        )
        for (key, file), schema in zip(files.items(), ("Product", "Calibration", "Measurement"), strict=True):
            pointers += (
                f'<metadataObject ID="{key}Annotation"><dataObjectPointer dataObjectID="{key}"/></metadataObject>'
            )
            objects += (
                f'<dataObject ID="{key}" repID="s1Level1{schema}Schema">'
                f'<byteStream><fileLocation href="./{file}"/></byteStream></dataObject>'
            )
    (safe / "manifest.safe").write_text(
        f'<xfdu:XFDU xmlns:xfdu="urn:ccsds:schema:xfdu:1" version="esa/safe/sentinel-1.0/sentinel-1/sar/level-1/grd">'
        f"<informationPackageMap><xfdu:contentUnit>{units}</xfdu:contentUnit></informationPackageMap>"
        f"<metadataSection>{pointers}</metadataSection><dataObjectSection>{objects}</dataObjectSection></xfdu:XFDU>"
    )
    return Stored(safe, "amplitude", [1, 2], likeness=0.98)


def _annotation(polarisation):
    points = "".join(
        f"<geolocationGridPoint><line>{gcp.row}</line><pixel>{gcp.col}</pixel><latitude>{gcp.y}</latitude>"
        f"<longitude>{gcp.x}</longitude><height>0</height></geolocationGridPoint>"
        for gcp in control_points()["gcps"]
    )
    return (
        f"<product><adsHeader><missionId>S1A</missionId><productType>GRD</productType><mode>IW</mode><swath>IW</swath>"
        f"<polarisation>{polarisation}</polarisation></adsHeader><imageAnnotation><imageInformation>"
        f"<numberOfSamples>{SIDE}</numberOfSamples><numberOfLines>{SIDE}</numberOfLines>"
        f"<outputPixels>16 bit Unsigned Integer</outputPixels></imageInformation><processingInformation>"
        f"<ellipsoidName>WGS84</ellipsoidName><ellipsoidSemiMajorAxis>6378137</ellipsoidSemiMajorAxis>"
        f"<ellipsoidSemiMinorAxis>6356752.314245</ellipsoidSemiMinorAxis></processingInformation></imageAnnotation>"
        f"<geolocationGrid><geolocationGridPointList>{points}</geolocationGridPointList></geolocationGrid></product>"
    )


@form
def safe_zip(folder):
    stored = safe_folder(folder)
    stored.path = Path(shutil.make_archive(folder / "download", "zip", folder, stored.path.name))
    return stored


@form
def zipped_geotiff(folder):
    write(folder / "scène 1.TIF", SIM.image)
    return Stored(Path(shutil.make_archive(folder / "download", "zip", folder, "scène 1.TIF")))
