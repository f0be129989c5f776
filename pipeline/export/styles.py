"""Styles that QGIS applies by itself: a `.qml` beside a raster, and the table `layer_styles` in a GeoPackage."""

import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from sar2map.pipeline.export import legend
from sar2map.pipeline.export.legend import Classes
from sar2map.pipeline.read.raster import open_raster

STRETCH = (1, 98)  # the percentiles that become black and white
SAMPLE_PX = 256  # each way, from which those are taken
START = "start_point($geometry)"
MASK = {  # layover, shadow and no height, and their sums
    1: ("#ff4d4d", "layover"),
    2: ("#3ba3ff", "shadow"),
    3: ("#b05cff", "layover and shadow"),
    4: ("#ffd23f", "no height"),
    5: ("#ffd23f", "no height, layover"),
    6: ("#ffd23f", "no height, shadow"),
    7: ("#ffd23f", "no height, layover and shadow"),
}
STYLE_TABLE = """
CREATE TABLE layer_styles (
    id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, f_table_catalog TEXT DEFAULT '', f_table_schema TEXT DEFAULT '',
    f_table_name TEXT, f_geometry_column TEXT, styleName TEXT, styleQML TEXT, styleSLD TEXT, useAsDefault BOOLEAN,
    description TEXT, owner TEXT, ui TEXT, update_time DATETIME
);
INSERT INTO gpkg_contents (table_name, data_type, identifier) VALUES ('layer_styles', 'attributes', 'layer_styles');
"""
STYLE_ROW = """
INSERT INTO layer_styles (f_table_name, f_geometry_column, styleName, styleQML, useAsDefault)
SELECT table_name, column_name, 'sar2map', ?, 1 FROM gpkg_geometry_columns WHERE table_name = ?
"""


class Rule(NamedTuple):
    symbol: str  # "marker", "line", "arrow", or "fill" for the outline of a polygon
    colour: str
    size_mm: float = 0.3
    label: str = ""
    condition: str = ""  # a QGIS expression; empty for every feature
    length: str = ""  # of an arrow, as an expression in the units of the CRS


CHANGES = {  # the layers of a stack's boundaries
    "boundaries": [
        Rule("line", colour, size_mm, status, f"status = '{status}'")
        for status, colour, size_mm in [
            ("unknown", legend.UNKNOWN, 0.2),
            ("seen", legend.AFTER, 0.3),
            ("moved", legend.MOVED, 0.7),
            ("gone", legend.GONE, 0.7),
        ]
    ],
    "new_lines": [Rule("line", legend.REJECTED, 0.6)],
}


def graded(symbol: str, field: str, classes: Classes, size_mm: float = 0.3, length: str = "") -> list[Rule]:
    lows, highs = ([f"{field} {test} {bound!r}" for bound in classes.bounds] for test in (">", "<="))
    conditions = [" AND ".join(filter(None, pair)) for pair in zip(["", *lows], [*highs, ""], strict=True)]
    return [
        Rule(symbol, colour, size_mm, label, condition, length)
        for colour, label, condition in zip(classes.colours, classes.labels(), conditions, strict=True)
    ]


def store_styles(path: Path, styles: Mapping[str, Sequence[Rule]]) -> None:
    """Into a finished GeoPackage, by the names of its layers."""
    try:
        with closing(sqlite3.connect(path)) as database, database:
            database.executescript(f"PRAGMA synchronous = OFF; BEGIN; {STYLE_TABLE}")  # staging syncs the file
            database.executemany(STYLE_ROW, [(_vector_text(style), name) for name, style in styles.items()])
    except sqlite3.OperationalError as error:
        raise OSError(error) from error


def style_scene(path: Path, detected: Mapping[str, Any], band: int | None = None, beside: Path | None = None) -> None:
    """The first radar band in grey, and power as amplitude. Palettes and complex values are left to QGIS."""
    if detected["palette"] or detected["units"] == "complex":
        return
    band = band or detected["bands"][0]
    with open_raster(path) as dataset:
        shape = min(dataset.height, SAMPLE_PX), min(dataset.width, SAMPLE_PX)
        values = dataset.read(band, out_shape=shape, masked=True).compressed()
        values = values[np.isfinite(values) & ~np.isin(values, detected["fill"])].astype(float)
        values = values * dataset.scales[band - 1] + dataset.offsets[band - 1]
    if not values.size:
        return
    root, renderer = _raster(type="singlebandgray", grayBand=band, gradient="BlackToWhite", opacity=1)
    stretch, (low, high) = SubElement(renderer, "contrastEnhancement"), np.percentile(values, STRETCH)
    for name, text in {"minValue": low, "maxValue": high, "algorithm": "StretchToMinimumMaximum"}.items():
        SubElement(stretch, name).text = str(text)
    _add(root[0], "brightnesscontrast", gamma=2 if detected["units"] == "power" else 1)
    _write_beside(beside or path, root)


def style_errors(path: Path, classes: Classes) -> None:
    root, renderer = _raster(type="singlebandpseudocolor", band=1, opacity=0.5)
    shader = _add(SubElement(renderer, "rastershader"), "colorrampshader", colorRampType="DISCRETE")
    for bound, colour, label in zip([*classes.bounds, "inf"], classes.colours, classes.labels(), strict=True):
        _add(shader, "item", value=bound, color=colour, alpha=255, label=label)
    _write_beside(path, root)


def style_mask(path: Path) -> None:
    """Ground that is seen stays clear."""
    root, renderer = _raster(type="paletted", band=1, opacity=0.6)
    palette = SubElement(renderer, "colorPalette")
    for value, (colour, label) in MASK.items():
        _add(palette, "paletteEntry", value=value, color=colour, alpha=255, label=label)
    _write_beside(path, root)


def _raster(**settings: Any) -> tuple[Element, Element]:
    root = _root()
    return root, _add(SubElement(root, "pipe"), "rasterrenderer", alphaBand=-1, **settings)


def _write_beside(path: Path, root: Element) -> None:
    path.with_suffix(".qml").write_text(tostring(root, encoding="unicode") + "\n", encoding="utf-8")


def _vector_text(style: Sequence[Rule]) -> str:
    root = _root()
    renderer = _add(root, "renderer-v2", type="RuleRenderer")
    rules, symbols = _add(renderer, "rules", key="rules"), SubElement(renderer, "symbols")
    for k, (kind, colour, size_mm, label, condition, length) in enumerate(style):
        _add(rules, "rule", key=f"rule{k}", symbol=k, label=label, filter=condition)
        symbol = _add(symbols, "symbol", name=k, type="line" if kind == "arrow" else kind)
        if kind == "marker":
            _layer(symbol, "SimpleMarker", name="circle", color=colour, size=size_mm, outline_style="no")
        elif kind == "arrow":
            longer = f"make_line({START}, project({START}, {length}, azimuth({START}, end_point($geometry))))"
            shaft = _part(_layer(symbol, "GeometryGenerator", SymbolType="Line", geometryModifier=longer), "line")
            _layer(shaft, "SimpleLine", line_color=colour, line_width=size_mm)
            head = _part(_layer(shaft, "MarkerLine", placement="lastvertex", rotate=1), "marker")
            _layer(head, "SimpleMarker", name="filled_arrowhead", color=colour, size=6 * size_mm, outline_style="no")
        else:
            _layer(symbol, "SimpleLine", line_color=colour, line_width=size_mm)
    return tostring(root, encoding="unicode")


def _root() -> Element:
    return Element("qgis", version="3.22.0", styleCategories="Symbology")


def _layer(symbol: Element, kind: str, **settings: Any) -> Element:
    layer = _add(symbol, "layer", enabled=1, **{"class": kind})
    options = _add(layer, "Option", type="Map")
    for name, value in settings.items():
        _add(options, "Option", type="QString", name=name, value=value)
    return layer


def _part(layer: Element, kind: str) -> Element:
    """The symbol that a layer of another symbol draws with."""
    return _add(layer, "symbol", name="@part", type=kind)


def _add(parent: Element, tag: str, /, **attributes: Any) -> Element:
    return SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})
