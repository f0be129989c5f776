"""The command line's grammar. It imports nothing heavy, so that `--help` answers at once."""

import argparse
import math
from collections.abc import Callable
from typing import Any, NoReturn

from sar2map.pipeline.credentials import public

EXIT_BAD_INPUT = 2
EPILOG = "Exit status: 0 done, 2 bad input, 3 a scene was refused."
# The library defines and checks these names; they are repeated here for the help alone.
SOLVERS = ("relaxation", "frameville", "nearest", "single-level", "topological")
MODELS = ("shift", "similarity", "affine", "polynomial", "spline")
UNITS = ("power", "amplitude", "db", "scaled-db", "complex")
OUTPUTS = ("raster", "mask", "error", "vrt", "points", "rpcs", "matches", "report", "stac")
DATUMS = ("geoid", "ellipsoid")
VECTOR_SUFFIXES = (".gpkg", ".shp", ".geojson", ".fgb", ".parquet")
OSM_URL = "https://overpass-api.de/api/interpreter"
DEM_URL = "https://copernicus-dem-{metres}m.s3.amazonaws.com"

Parser = argparse.ArgumentParser


class _Parser(Parser):
    def error(self, message: str) -> NoReturn:
        self.exit(EXIT_BAD_INPUT, f"{self.prog}: error: {public(message)}. See '{self.prog} --help'.\n")


class _Version(argparse.Action):
    def __call__(self, parser: Parser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"sar2map {version('sar2map')}")
        parser.exit()


def build_parser() -> Parser:
    """An option that is not given is left out of the result, so that the library's default applies."""
    parser = _Parser(
        "sar2map", description="Register a SAR scene to a vector map, with no reference image.", epilog=EPILOG
    )
    parser.add_argument("--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="show the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")
    for name, (job, declare) in COMMANDS.items():
        command = commands.add_parser(
            name, help=job, description=job, epilog=EPILOG, argument_default=argparse.SUPPRESS
        )
        declare(command)
        command.add_argument("--overwrite", action="store_true", help="replace earlier output")
        command.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    return parser


def flag(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"


def _demo(parser: Parser) -> None:
    parser.add_argument("-o", "--output", metavar="DIR", default="sar2map-demo", help="default: %(default)s")


def _download(parser: Parser) -> None:
    add = parser.add_argument
    add("scene", metavar="SCENE", help="with georeferencing; both services learn where it lies")
    add("-o", "--output", metavar="DIR", required=True, help="the folder for map.gpkg and dem")
    add("--only", choices=("map", "dem"), help="leave the other out")
    add("--search-radius", metavar="M", type=_size, help="the margin in metres (default: 630 pixels, from 1 to 7 km)")
    add("--band", metavar="NAME", help="one raster of a folder or container, such as VV")
    add("--osm-url", metavar="URL", help=f"an Overpass API (default: {OSM_URL})")
    add("--dem-url", metavar="URL", help=f"a copy of the Copernicus DEM; {{metres}} is 30 or 90 (default: {DEM_URL})")


def _register(parser: Parser) -> None:
    parser.add_argument("scene", metavar="SCENE", help="any raster that GDAL reads, or a SAFE folder or its zip")
    maps = parser.add_argument(
        "maps", metavar="MAP", nargs="+", help="lines, polygons or a reference raster; optional with --dem"
    )
    maps.required, maps.default = False, []  # nargs="*" would not take maps that follow an option
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="the folder for the result")
    clicks = "two or three rough clicks, for a scene that is refused: QGIS's .points, or rows of column,row,x,y"
    parser.add_argument("--control-points", metavar="FILE", help=clicks)
    _solver(parser)
    _registration(parser)
    _terrain(parser)
    _outputs(parser)


def _extract(parser: Parser) -> None:
    parser.add_argument("scene", metavar="SCENE")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="a GeoPackage")
    parser.add_argument("--solver", choices=SOLVERS[:2], help="frameville adds its pyramid of grouped lines")
    _scene(parser)


def _apply(parser: Parser) -> None:
    parser.add_argument("result", metavar="DIR", help="the folder that 'sar2map register' wrote")
    parser.add_argument("source", metavar="FILE", help="a raster of the same scene, or vectors traced on it")
    formats = f"a GeoTIFF, or vectors as {', '.join(VECTOR_SUFFIXES)}"
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help=formats)
    parser.add_argument("--to-pixels", action="store_true", help="FILE is a map: bring it into the scene's pixels")
    add = parser.add_argument_group("for a raster").add_argument
    kinds = (*UNITS, "classes")
    add("--units", metavar="NAME", type=str.lower, choices=kinds, help=f"how to resample: {', '.join(kinds)}")
    add("--band", metavar="NAME", help="one raster of a folder or container, such as VH")
    add = parser.add_argument_group("for vectors").add_argument
    add("--from-pixels", action="store_true", help="their coordinates are columns and rows, whatever the file says")
    add("--attribute", metavar="NAME", help="with --to-pixels and a .tif: burn this as the labels (default: 1)")
    add("--layer", metavar="NAME", help="use only this layer")
    add("--map-crs", metavar="CRS", help="their CRS, if it is missing or wrong")
    _grid(parser.add_argument_group("output"))


def _evaluate(parser: Parser) -> None:
    add = parser.add_argument
    add("scene", metavar="SCENE", nargs="?", help="test the whole pipeline on this scene, not matchers on lines")
    add("--map", dest="maps", metavar="MAP", action="append", help="default: simulated parcels (repeatable)")
    add("-o", "--output", metavar="DIR", required=True, help="the folder for results.csv and report.html")
    matchers = f"{', '.join(SOLVERS)}, or your own as FILE.py:FUNCTION or MODULE:FUNCTION (repeatable)"
    add("--matcher", dest="matchers", metavar="NAME", action="append", help=matchers)
    sweeps = (
        "run only this (repeatable). On lines: replaced, fragments, noise_px, warp_px, missing, outdated, realistic. "
        "On a scene: speckle, shift, rotation, relief, thinned, cluttered, foreign"
    )
    add("--sweep", dest="sweeps", metavar="NAME", action="append", help=sweeps)
    add("--trials", metavar="N", type=_count, help="problems at each level (default: 10)")
    add("--seed", metavar="N", type=int, help="of the first trial (default: 0)")
    add("--workers", metavar="N", type=_count, help="processes (default: one for each core)")
    add("--tolerance", dest="tolerance_px", metavar="PX", type=_size, help="a scene within this is right (default: 2)")
    _registration(parser)


def _batch(parser: Parser) -> None:
    _many(parser, "a summary", "one for each core")
    _outputs(parser)
    add = parser.add_argument_group("training labels").add_argument
    add("--labels", metavar="MAP", help="burn these vectors into each scene's pixels, as labels.tif")
    add("--attribute", metavar="NAME", help="the value to burn (default: 1)")


def _stack(parser: Parser) -> None:
    _many(parser, "stack.vrt, boundaries.gpkg and a summary", "threads of this one")
    _outputs(parser, "raster,mask,error")


def _many(parser: Parser, beside: str, workers: str) -> None:
    add = parser.add_argument
    add("scenes", metavar="SCENE", nargs="+")
    add("--map", dest="maps", metavar="MAP", action="append", default=[], help="for all the scenes (repeatable)")
    add("-o", "--output", metavar="DIR", required=True, help=f"gets a folder for each scene, and {beside}")
    cluster = parser.add_mutually_exclusive_group().add_argument
    cluster("--workers", metavar="N", type=_count, help=f"local processes (default: {workers})")
    cluster("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, whose workers must see the same files")
    _solver(parser)
    _registration(parser)
    _terrain(parser)


def _qgis_plugin(parser: Parser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="a zip for QGIS's plug-in manager")


def _solver(parser: Parser) -> None:
    parser.add_argument("--solver", metavar="NAME", choices=SOLVERS, help=f"{', '.join(SOLVERS)} (default: the first)")


def _registration(parser: Parser) -> None:
    add = parser.add_argument_group("search").add_argument
    spacing = "for a scene with no georeferencing: metres, good to 10 %%; or X,Y from column to column and row to row"
    add("--pixel-size", metavar="M", type=_sizes, help=spacing)
    add("--search-radius", metavar="M", type=_size, help="how many metres off the scene may be (default: 600 pixels)")
    add("--ignore-georeferencing", action="store_true", help="search the whole map, at any heading, mirrored or not")
    add("--model", metavar="NAME", choices=("auto", *MODELS), help=f"auto (the default), {', '.join(MODELS)}")
    _scene(parser)
    _map(parser)


def _terrain(parser: Parser) -> None:
    add = parser.add_argument_group("terrain, for a scene that is not terrain-corrected").add_argument
    add("--dem", metavar="DEM", action="append", help="a raster of heights, or a folder of tiles (repeatable)")
    above = f"what its heights are above: {' or '.join(DATUMS)} (default: as its CRS says, or else the geoid)"
    add("--dem-heights", metavar="NAME", type=str.lower, choices=DATUMS, help=above)
    unless = "(default: from the file, or else estimated)"
    add("--look-azimuth", metavar="DEG", type=float, help=f"where the beam points, clockwise from north {unless}")
    add("--incidence", metavar="DEG", type=float, help=f"off the vertical, at the scene's centre {unless}")


def _scene(parser: Parser) -> None:
    add = parser.add_argument_group("scene (detected unless given)").add_argument
    add("--band", metavar="BANDS", help="numbers from 1, or names such as VV, with commas between them")
    add("--units", metavar="NAME", type=str.lower, choices=UNITS, help=", ".join(UNITS))


def _map(parser: Parser) -> None:
    add = parser.add_argument_group("map").add_argument
    add("--layer", metavar="NAME", action="append", help="use only this layer (repeatable)")
    add("--where", metavar="SQL", help="use only the features that meet this condition")
    add("--map-crs", metavar="CRS", help="for a map whose CRS is missing or wrong, such as EPSG:2154")


def _outputs(parser: Parser, default: str = "all but stac") -> None:
    group = parser.add_argument_group("output")
    names = f"which to write beside result.json, from {','.join(OUTPUTS)} (default: {default})"
    group.add_argument("--outputs", metavar="NAMES", help=names)
    _grid(group)


def _grid(group: Any) -> None:
    group.add_argument("--crs", help="write in this CRS")
    group.add_argument("--resolution", metavar="SIZE", type=_size, help="resample to this pixel, in the CRS's units")
    group.add_argument("--like", metavar="RASTER", help="resample to the grid of this raster")


def _size(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a positive number, not {text!r}")


def _sizes(text: str) -> float | tuple[float, float]:
    across, comma, down = text.partition(",")
    return (_size(across), _size(down)) if comma else _size(text)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)


COMMANDS: dict[str, tuple[str, Callable[[Parser], None]]] = {
    "demo": ("Register a simulated example, and say where its report is.", _demo),
    "download": ("Save a map from OpenStreetMap and the Copernicus DEM for a scene.", _download),
    "register": ("Register a scene to one map or several.", _register),
    "extract": ("Write a scene's lines, corners and graph as GIS layers.", _extract),
    "apply": ("Carry a result over to another band, a mask or vectors.", _apply),
    "evaluate": ("Measure how matching stands up to corruption.", _evaluate),
    "batch": ("Register many scenes, on Dask.", _batch),
    "stack": ("Register a time series as one, and find the borders that have changed.", _stack),
    "qgis-plugin": ("Write a plug-in that runs this sar2map from QGIS.", _qgis_plugin),
}
