"""More forms of the simulated scene: products of several files, and containers placed by grids of coordinates."""

import shutil
from pathlib import Path

import numpy as np
import rasterio.shutil
from affine import Affine
from scene_forms import (
    SIDE,
    SIM,
    Stored,
    control_points,
    counts,
    cross_polarised,
    degrees_of,
    form,
    incidence,
    nisar_hdf5,
    picture,
    rational_polynomials,
    single_look,
    write,
)
from scipy.io import netcdf_file

FLIPPED = Affine(1, 0, 0, 0, -1, SIDE)  # GDAL turns a NetCDF grid upside down unless it has a falling y axis


def zipped(stored, folder, name):
    stored.path = Path(shutil.make_archive(folder / "download", "zip", folder, name))
    return stored


def coordinates(columns=None, rows=None):
    """Longitudes and latitudes at these pixel positions, by default at every centre."""
    columns, rows = (np.arange(SIDE) + 0.5 if each is None else each for each in (columns, rows))
    nodes = np.stack(np.meshgrid(columns, rows), axis=-1)
    return degrees_of(nodes.reshape(-1, 2)).T.reshape(2, len(rows), len(columns))


def snap(folder, bands, header="", **options):
    (data := folder / "scene.data").mkdir()
    for name, image in bands.items():
        write(data / f"{name}.img", image, driver="ENVI", names=(name,), **options)
    (folder / "scene.dim").write_text(f"<Dimap_Document>{header}</Dimap_Document>")
    return folder / "scene.dim"


def halves(*names):
    return dict(zip(names, (single_look().real, single_look().imag), strict=True))


@form
def snap_i_and_q(folder):
    return Stored(snap(folder, {"i_IW1_VH": cross_polarised(), **halves("i_IW1_VV", "q_IW1_VV")}), "complex", [1, 2])


@form
def snap_q_by_name(folder):
    return Stored(snap_i_and_q(folder).path.with_suffix(".data") / "q_IW1_VV.img", "complex", [1, 2])


@form
def real_and_imaginary_in_capitals(folder):
    paths = [write(folder / f"VV_{name}.tif", part) for name, part in halves("REAL", "IMAGINARY").items()]
    return Stored(paths[0], "complex", [1, 2])


@form
def tiles_that_are_only_called_i_and_q(folder):
    write(folder / "tile_q.tif", cross_polarised())
    return Stored(write(folder / "tile_i.tif", SIM.image))


@form
def snap_tie_points(folder):
    steps = {"X": 38.3, "Y": 76.6}
    numbers = "".join(f"<OFFSET_{k}>0.5</OFFSET_{k}><STEP_{k}>{step}</STEP_{k}>" for k, step in steps.items())
    grids = dict(
        zip(("longitude", "latitude"), coordinates(*(np.arange(0.5, SIDE, k) for k in steps.values())), strict=True)
    )
    infos = (
        f"<Tie_Point_Grid_Info><TIE_POINT_GRID_NAME>{k}</TIE_POINT_GRID_NAME>{numbers}</Tie_Point_Grid_Info>"
        for k in grids
    )
    path = snap(folder, {"Sigma0_VV": SIM.image}, f"<Tie_Point_Grids>{''.join(infos)}</Tie_Point_Grids>", place={})
    (home := folder / "scene.data/tie_point_grids").mkdir()
    for name, values in grids.items():
        write(home / f"{name}.img", values, driver="ENVI", place={})
    return Stored(path)


@form
def snap_tie_points_in_a_zip(folder):
    (folder / "product").mkdir()
    return zipped(snap_tie_points(folder / "product"), folder, "product")


@form
def hdf5_i_and_q_beside_their_coordinates(folder):
    grids = dict(zip(("longitude", "latitude"), coordinates(), strict=True))
    return Stored(hdf5(folder / "slc.h5", halves("s_i", "s_q") | grids), "complex", [1, 2])


def hdf5(path, arrays):
    import h5py

    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def rpc_group():
    return {f"RPC/{key.upper()}": value for key, value in rational_polynomials().to_dict().items() if value is not None}


@form
def iceye_slc(folder):
    others = {f"coeffs_{k}": np.ones((10, 4)) for k in range(9)} | {"local_incidence_angle": incidence()[0]}
    return Stored(hdf5(folder / "ICEYE_SLC.h5", halves("s_i", "s_q") | rpc_group() | others), "complex", [1, 2])


@form
def iceye_slc_in_a_zip(folder):
    return zipped(iceye_slc(folder), folder, "ICEYE_SLC.h5")


@form
def one_hdf5_grid_with_rpcs_in_a_folder(folder):
    return Stored(hdf5(folder / "scene.h5", {"vv": SIM.image} | rpc_group()).parent)


@form
def hdf5_with_a_quick_look_and_plural_coordinates(folder):
    grids = dict(zip(("S01/lons", "S01/lats"), coordinates(), strict=True))
    return Stored(hdf5(folder / "scene.h5", {"S01/QLK": np.tile(picture(), (2, 2)), "S01/SBI": SIM.image} | grids))


@form
def coordinates_as_bands(folder):
    names = "Sigma0_VV", "longitude", "latitude"
    return Stored(write(folder / "scene.tif", SIM.image.astype(float), *coordinates(), names=names, place={}))


@form
def one_grid_in_a_file_named_h5(folder):
    rasterio.shutil.copy(write(folder / "scene.tif", SIM.image), folder / "grid.nc", driver="netCDF", FORMAT="NC4")
    return Stored((folder / "grid.nc").rename(folder / "grid.h5"))


@form
def hdf5_subdataset(folder):
    return Stored(f'HDF5:"{nisar_hdf5(folder).path}"://science/LSAR/GCOV/grids/frequencyA/HHHH')


@form
def hdf5_subdataset_with_no_quotes(folder):
    return Stored(hdf5_subdataset(folder).path.replace('"', ""))


@form
def netcdf_swath_with_a_gap_in_its_coordinates(folder):
    lons, lats = coordinates()
    lons[100:140, 100:140] = lats[100:140, 100:140] = -999
    with netcdf_file(folder / "swath.nc", "w") as file:
        for axis in ("line", "sample"):
            file.createDimension(axis, SIDE)
        for name, values, units in (("x", lons, "degrees_east"), ("y", lats, "degrees_north"), ("vv", SIM.image, "1")):
            variable = file.createVariable(name, values.dtype, ("line", "sample"))
            variable[:], variable.units = values, units
        variable.coordinates = "x y"
    return Stored(folder / "swath.nc", to_clean=FLIPPED)


@form
def terrasar_x_zip_with_no_header(folder):
    for name, image in {
        "PREVIEW/QL_HH_SRA.tif": np.tile(picture(), (2, 2)),
        "IMAGEDATA/IMAGE_HH_SRA.tif": counts(),
    }.items():
        (path := folder / "TSX1_SAR__EEC" / name).parent.mkdir(parents=True)
        write(path, image)
    return zipped(Stored(folder, "amplitude"), folder, "TSX1_SAR__EEC")


@form
def terrasar_x_zip(folder):
    terrasar_x_zip_with_no_header(folder)
    (folder / "TSX1_SAR__EEC/TSX1_SAR__EEC.xml").write_text(
        "<level1Product><productComponents><imageData><polLayer>HH</polLayer><file><location><path>IMAGEDATA</path>"
        "<filename>IMAGE_HH_SRA.tif</filename></location></file></imageData></productComponents><productInfo>"
        "<productVariantInfo><productVariant>EEC</productVariant></productVariantInfo><imageDataInfo>"
        f"<imageDataType>DETECTED</imageDataType><imageRaster><numberOfRows>{SIDE}</numberOfRows>"
        f"<numberOfColumns>{SIDE}</numberOfColumns></imageRaster></imageDataInfo></productInfo></level1Product>"
    )
    return zipped(Stored(folder, "amplitude"), folder, "TSX1_SAR__EEC")


@form
def rcm_folder(folder):
    for name in ("imagery", "metadata", "preview"):
        (folder / "RCM1" / name).mkdir(parents=True)
    (folder / "RCM1/manifest.safe").write_text('<xfdu:XFDU xmlns:xfdu="urn:ccsds:schema:xfdu:1"/>')
    (folder / "RCM1/metadata/product.xml").write_text('<product xmlns="rcmGsProductSchema"/>')
    write(folder / "RCM1/preview/productOverview.tif", picture())
    write(folder / "RCM1/imagery/1_HV.tif", counts(cross_polarised()), place=control_points())
    write(folder / "RCM1/imagery/1_HH.tif", counts(), place=control_points())
    return Stored(folder / "RCM1", "amplitude")


@form
def rcm_header(folder):
    return Stored(rcm_folder(folder).path / "metadata/product.xml", "amplitude")


@form
def rcm_zip(folder):
    return zipped(rcm_folder(folder), folder, "RCM1")


@form
def folder_with_macos_litter(folder):
    (folder / "._scene_vv.tif").write_bytes(bytes(4096))
    return Stored(write(folder / "scene.tif", SIM.image).parent)
