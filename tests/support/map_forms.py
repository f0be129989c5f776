"""One simulated map, stored in each of the forms that users have."""

import json
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path

import geopandas
import numpy as np
import pandas
import pyogrio
import shapely
from scene_forms import SIM

MAP = SIM.map.copy()  # with roads round some fields, so that there are both polygons and lines all over the scene
MAP.loc[::5, "kind"] = "road"
MAP.geometry = MAP.geometry.mask((MAP.kind == "road") & (MAP.area > 0), MAP.boundary)

FORMS: dict[str, Callable] = {}


def form(function):
    FORMS[function.__name__] = function
    return function


def save(path, frame=None, **options):
    with warnings.catch_warnings(action="ignore"):
        (MAP if frame is None else frame).to_file(path, **options)
    return path


def frame_of(geometries, crs=SIM.crs):
    return geopandas.GeoDataFrame(geometry=list(geometries), crs=crs)


def polygons_and_lines():
    areal = shapely.get_dimensions(MAP.geometry.array) == 2
    return MAP[areal], MAP[~areal]


def outlines():
    polygons, lines = polygons_and_lines()
    return pandas.concat([polygons.set_geometry(polygons.boundary), lines])


@form
def geopackage(folder):
    return save(folder / "map.gpkg")


@form
def geopackage_without_index(folder):
    return save(folder / "map.gpkg", SPATIAL_INDEX="NO")


@form
def geopackage_of_several_layers(folder):
    path, (fields, roads) = folder / "map.gpkg", polygons_and_lines()
    save(path, frame_of(MAP.centroid), layer="wells")
    pyogrio.write_dataframe(pandas.DataFrame({"style": ["red"]}), path, layer="styles")
    save(path, fields, layer="fields")
    return save(path, roads.to_crs(4326), layer="roads")


@form
def shapefile(folder):
    return save(folder / "map.shp", outlines())


@form
def two_shapefiles(folder):
    return [save(folder / f"{k}.shp", part) for k, part in enumerate(polygons_and_lines())]


@form
def folder_of_shapefiles(folder):
    two_shapefiles(folder)
    return folder


@form
def upper_case_cp1252_shapefile(folder):
    save(folder / "map.shp", outlines().assign(name="Forêt d'Évreux"), encoding="cp1252")
    (folder / "map.cpg").unlink()
    for file in list(folder.iterdir()):
        file.rename(folder / file.name.upper())
    return folder / "MAP.SHP"


@form
def shapefiles_in_a_folder_in_a_zip(folder):
    (folder / "données 2021").mkdir()
    two_shapefiles(folder / "données 2021")
    return Path(shutil.make_archive(folder / "download", "zip", folder, "données 2021"))


@form
def geojson(folder):
    return save(folder / "map.geojson", MAP.to_crs(4326))


@form
def geojson_with_a_projected_crs(folder):
    return save(folder / "map.json", driver="GeoJSON")


@form
def geojson_with_unclosed_and_degenerate_parts(folder):
    collection = json.loads(MAP.to_crs(4326).to_json())
    corner = shapely.get_coordinates(MAP.to_crs(4326).geometry)[0].tolist()
    for kind, coordinates in (("LineString", [corner]), ("LineString", [corner] * 2), ("Polygon", [[corner] * 2])):
        collection["features"].append({"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}})
    (folder / "map.geojson").write_text(json.dumps(collection), encoding="utf-8-sig")
    return folder / "map.geojson"


@form
def flatgeobuf(folder):
    return save(folder / "map.fgb")


@form
def kml(folder):
    return save(folder / "map.kml", MAP.to_crs(4326), driver="KML")


@form
def file_geodatabase(folder):
    return save(folder / "map.gdb", outlines(), driver="OpenFileGDB", promote_to_multi=True)


@form
def geodatabase_and_a_sequence_in_a_zip(folder):
    (folder / "maps").mkdir()
    save(folder / "maps/a.gdb", outlines()[::2], driver="OpenFileGDB", promote_to_multi=True)
    save(folder / "maps/b.geojsonl", outlines()[1::2].to_crs(4326), COORDINATE_PRECISION=9)
    return Path(shutil.make_archive(folder / "download", "zip", folder, "maps"))


@form
def geoparquet(folder):
    MAP.to_crs(3857).to_parquet(folder / "map.parquet")
    return folder / "map.parquet"


@form
def folder_with_geoparquet_a_table_and_macos_litter(folder):
    geoparquet(folder)
    pandas.DataFrame({"yield": [1]}).to_parquet(folder / "harvest.parquet")
    (folder / "._roads.shp").write_bytes(b"\0\5\26\7" + bytes(4092))
    return folder


@form
def geoparquet_in_a_zip(folder):
    (folder / "maps").mkdir()
    folder_with_geoparquet_a_table_and_macos_litter(folder / "maps")
    return Path(shutil.make_archive(folder / "download", "zip", folder, "maps"))


@form
def geodataframe(folder):
    return MAP.set_index("name").rename_geometry("shape")


@form
def geoseries_and_a_file(folder):
    fields, roads = polygons_and_lines()
    return [fields.to_crs(3035).geometry, str(save(folder / "roads.gpkg", roads))]


@form
def another_datum(folder):
    return save(folder / "map.gpkg", MAP.to_crs("EPSG:23031"))


@form
def grads_from_paris(folder):
    return save(folder / "map.gpkg", MAP.to_crs("EPSG:4807"))


@form
def heights_and_a_compound_crs(folder):
    return save(folder / "map.gpkg", frame_of(MAP.to_crs(2154).force_3d(80), "EPSG:2154+5720"))


@form
def nested_collections(folder):
    shapes, point = list(MAP.geometry), MAP.centroid[0]
    inner = shapely.GeometryCollection([shapely.MultiPoint([point, point]), shapely.Polygon(), *shapes[50:]])
    return save(folder / "map.gpkg", frame_of([shapely.GeometryCollection([point, inner, *shapes[:50]])]))


def untidy():
    """Null, empty, invalid and duplicate geometries, with points before the first line."""
    shapes = list(MAP.geometry)
    bow_tie = shapely.Polygon([(0, 0), (9, 9), (9, 0), (0, 9)])
    return frame_of([None, shapely.LineString(), *MAP.centroid, *shapes, bow_tie, *shapely.reverse(shapes)])


@form
def untidy_file(folder):
    return save(folder / "map.gpkg", untidy())


@form
def untidy_geodataframe(folder):
    return untidy()


@form
def far_larger_than_the_scene(folder):
    places = np.random.default_rng(0).uniform((-180, -89), (179, 40), (500, 2))
    world = [*shapely.box(*places.T, *(places + 1).T), shapely.box(-180, -90, 180, 90)]
    return save(folder / "map.gpkg", frame_of([*world, *MAP.to_crs(4326).geometry], 4326))
