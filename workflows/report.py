"""`report.html`: one offline page, with the verdict first. All text reaches it through `escape`."""

from __future__ import annotations

import base64
import hashlib
import math
from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from sar2map.pipeline.export.pictures import Comparison, Picture
from sar2map.pipeline.export.record import Sources
from sar2map.pipeline.export.ties import Ties
from sar2map.pipeline.judge.words import correction_words
from sar2map.pipeline.read.files import short_name
from sar2map.pipeline.read.linework import clip
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.registration import Registration
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.workflows import report_figures as draw
from sar2map.workflows.report_figures import metres

OVERVIEW_PX = 640  # the side of the picture of a whole large scene
WELL_COVERED = 0.8  # with less of the scene confirmed, the verdict warns of the rest
MODEL_WORDS = {
    "shift": "a shift",
    "similarity": "a shift, a turn and a change of scale",
    "affine": "an affine correction",
    "polynomial": "a polynomial warp",
    "spline": "a smooth warp",
}


def write_report(
    registration: Registration, sources: Sources, scene: Scene, maps: Maps, outputs: dict[str, str], path: Path
) -> None:
    """`outputs` says, for the name of each file beside the report, what it holds."""
    overlay, ties = Comparison.of(registration, scene, maps), Ties.of(registration)
    whole = overlay.picture if overlay.is_whole else Picture.of(scene, (0, 0, *registration.size), OVERVIEW_PX)
    images = draw.image(overlay.picture, "shown")
    images += '<use id="whole" href="#shown"/>' if overlay.is_whole else draw.image(whole, "whole")
    sections = {
        "Before and after": _swipe(registration, overlay),
        "Checks": _checks(registration),
        "Matches and coverage": _matches(registration, overlay, ties) + _coverage(registration, overlay, whole),
        "Residuals": _residuals(registration, ties, whole),
        "Files": _table(None, [[f'<a href="{name}">{name}</a>', escape(text)] for name, text in outputs.items()]),
        "Settings": _table(None, [[escape(name), escape(text)] for name, text in _settings(registration, sources)]),
    }
    page = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    script = page.partition("<script>")[2].partition("</script>")[0]
    text = Template(page).substitute(
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=files(__package__).joinpath("report.css").read_text(encoding="utf-8"),
        status=registration.status,
        heading=registration.status.capitalize(),
        name=escape(short_name(sources.scene)),
        verdict=_verdict(registration),
        images=images,
        sections="\n".join(f"<section><h2>{title}</h2>{body}</section>" for title, body in sections.items() if body),
    )
    path.write_text(text, encoding="utf-8", errors="replace")


def _verdict(registration: Registration) -> str:
    accuracy, transform = registration.accuracy, registration.transform
    if registration.reason is not None:
        return f'<p class="lead">{escape(registration.reason)}</p><p>No corrected raster was written.</p>'
    assert accuracy and transform
    moved = math.isfinite(accuracy.correction_m)
    start = f"The correction is {correction_words(accuracy)}." if moved else "The scene was found on the map."
    words = (
        f"{start} The image confirms {accuracy.coverage:.0%} of the scene, and there nine in ten positions should now "
        f"be within {metres(accuracy.ce90_m)}."
    )
    caveat = "Errors are relative to the map, whose own error comes on top."
    if accuracy.coverage < WELL_COVERED:
        caveat += " In the rest <b>the error may be larger</b>: error.tif gives it for every position."
    caveat += "".join(f" <b>{escape(note)}</b>" for note in registration.notes)

    def figure(value_m: float, label: str) -> tuple[str, str]:
        value_px = value_m / accuracy.pixel_m
        return metres(value_m), f"{label}, {value_px:.{2 if value_px < 10 else 0}f} px"

    figures = [
        *([figure(accuracy.correction_m, "correction")] if moved else []),
        figure(accuracy.ce90_m, "position error (CE90)"),
        figure(accuracy.rmse_m, "scatter of single lines (RMSE)"),
        (f"{accuracy.matches:,}", "matches"),
        (f"{accuracy.coverage:.0%}", "of the scene confirmed"),
    ]
    cards = "".join(f"<div><b>{value}</b><span>{label}</span></div>" for value, label in figures)
    model = MODEL_WORDS.get(transform.model, escape(transform.model))
    if isinstance(registration.georeferencing, Terrain) and registration.terrain:
        model += f", after terrain correction by {escape(registration.terrain['geometry'])}"
    return f'<p class="lead">{words}</p><p>The model is {model}. {caveat}</p><div class="figures">{cards}</div>'


def _swipe(registration: Registration, overlay: Comparison) -> str:
    box = left, top, right, bottom = overlay.picture.box
    halves = "".join(
        f'<div id="{side}">{draw.svg(box, title, draw.use("shown"), draw.lines(segments, colour))}'
        f'<span class="tag" style="border-color:{colour}">{title}</span></div>'
        for side, (title, segments, colour) in zip(
            ("before", "after"), draw.panes(overlay, registration.reason is not None), strict=True
        )
    )
    part = "" if overlay.is_whole else f" Shown: columns {left:,} to {right:,} and rows {top:,} to {bottom:,}."
    return (
        f"<p>The map's lines over the scene, in the scene's own rows and columns.{part}</p>"
        '<div class="tools"><label>Swipe <input id="swipe" type="range" min="0" max="100" step="0.5"></label>'
        '<label><input id="lines" type="checkbox" checked> Map</label>'
        '<button id="out" aria-label="Zoom out">&minus;</button><button id="in" aria-label="Zoom in">+</button></div>'
        f'<div id="stage" style="--shape:{(right - left) / (bottom - top):.5f}">{halves}<div id="handle"></div></div>'
    )


def _checks(registration: Registration) -> str:
    rows = [
        [
            '<b class="pass">Passed</b>' if check.passed else '<b class="fail">Failed</b>',
            f"{escape(check.meaning)} <small>({escape(check.name)})</small>",
            f"{check.value:.3g}",
            f"{check.limit:.3g}",
        ]
        for check in sorted(registration.checks, key=lambda check: bool(check.passed))
    ]
    return _table(["", "Check", "Found", "Limit"], rows) if rows else ""


def _matches(registration: Registration, overlay: Comparison, ties: Ties) -> str:
    if not registration.matches:
        return ""
    box, lines, tried = overlay.picture.box, registration.matches.lines, registration.reason is not None
    colour, unmatched = draw.REJECTED if tried else draw.AFTER, np.delete(lines, ties.indices, axis=0)
    drawn = (
        draw.lines(clip(unmatched, box)[0], draw.UNMATCHED, 0.5),
        draw.lines(clip(lines[ties.indices], box)[0], colour, 1.3),
    )
    matched = f"{len(ties.indices):,} lines matched{' in the rejected try' if tried else ''}"
    key = [(colour, matched), (draw.UNMATCHED, f"{len(unmatched):,} with no map line")]
    return _figure(draw.svg(box, "Lines found in the scene", draw.use("shown", 0.55), *drawn), key)


def _coverage(registration: Registration, overlay: Comparison, whole: Picture) -> str:
    parts, key = [draw.use("whole", 0.8)], []
    if registration.accuracy and registration.reason is None:
        parts.append(draw.boxes(registration.accuracy.covered, fill=draw.AFTER))
        key.append((draw.AFTER, f"confirmed: {registration.accuracy.coverage:.0%} of the valid area"))
    if registration.matches:
        parts.append(draw.boxes(registration.matches.windows, draw.BEFORE))
        key.append((draw.BEFORE, "searched"))
    if not overlay.is_whole:
        parts.append(draw.boxes([overlay.picture.box], draw.REJECTED))
        key.append((draw.REJECTED, "shown above"))
    return _figure(draw.svg(whole.box, "Coverage", *parts), key) if key else ""


def _residuals(registration: Registration, ties: Ties, whole: Picture) -> str:
    if not len(ties.indices):
        return ""
    pixel_m = math.sqrt(abs(np.linalg.det(ties.to_metres)))
    residuals_px = np.hypot(*ties.residuals_px.T)
    rms_m = math.sqrt((ties.residuals_m**2).sum(axis=1).mean())
    words = (
        f"How far each matched line{' of the rejected try' if registration.reason else ''} lies from its map line: "
        f"{metres(rms_m)} as a root mean square. Patches of large residuals show where scene and map disagree."
    )
    where = draw.svg(whole.box, "Residuals", draw.use("whole", 0.45), draw.dots(ties.pixels, residuals_px))
    chart = draw.histogram(residuals_px, pixel_m)
    return f"<p>{words}</p>{_figure(where, draw.residual_key())}{_figure(chart, [(None, 'Matches by residual')])}"


def _settings(registration: Registration, sources: Sources) -> Iterator[tuple[str, str]]:
    yield "Scene", f"{sources.scene} ({registration.size[0]:,} by {registration.size[1]:,} pixels)"
    yield "Read as", _words(sources.detected["scene"])
    for layer in sources.detected["maps"]["layers"]:
        yield "Map", _words(layer)
    if registration.georeferencing:
        yield "CRS", registration.georeferencing.crs.name
    if registration.terrain:
        yield "Terrain", _words(registration.terrain)
    if registration.search:
        yield "Search", _words(registration.search)
    if registration.seconds:
        yield "Seconds", _words(registration.seconds)


def _words(value: Any) -> str:
    """
    >>> _words({"band_names": ["VV", "VH"], "gain": 0.123456, "where": None})
    'band names: VV, VH; gain: 0.1235'
    """
    if isinstance(value, dict):
        return "; ".join(f"{key.replace('_', ' ')}: {text}" for key, item in value.items() if (text := _words(item)))
    if isinstance(value, list | tuple):
        return ", ".join(filter(None, map(_words, value)))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else f"{float(f'{value:.4g}'):g}" if isinstance(value, float) else str(value)


def _figure(picture: str, key: Iterable[tuple[str | None, str]]) -> str:
    entries = (
        f"""<span>{f'<i style="background:{colour}"></i>' if colour else ""}{text}</span>""" for colour, text in key
    )
    return f"<figure>{picture}<figcaption>{''.join(entries)}</figcaption></figure>"


def _table(head: list[str] | None, rows: list[list[str]]) -> str:
    top = f"<tr>{''.join(f'<th>{cell}</th>' for cell in head)}</tr>" if head else ""
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<table class="{"checks" if head else "pairs"}">{top}{body}</table>'
