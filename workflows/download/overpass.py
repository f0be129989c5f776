"""A map from OpenStreetMap, through the Overpass API. That has no paging, so it is asked a cell of ground at a time."""

import hashlib
import itertools
import logging
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pandas
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from sar2map.pipeline.credentials import public
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.folder import check_files, staged_file
from sar2map.pipeline.export.vectors import write_frame
from sar2map.pipeline.read import osm
from sar2map.pipeline.read.paths import Bounds
from sar2map.workflows.download.footprint import area_km2, cells
from sar2map.workflows.download.service import Service
from sar2map.workflows.progress import counted

log = logging.getLogger(__name__)

OVERPASS = Service("The Overpass API", "--osm-url")
ATTRIBUTION = "© OpenStreetMap contributors, under the Open Database Licence: https://www.openstreetmap.org/copyright"
# The public servers ask each user to stay under 1 GB a day. By grade: the area at which well-mapped land may near
# that, and the cells to a degree that keep one answer within the servers' memory.
MOST_KM2 = {"5m": 300, "15m": 5_000, "40m": 75_000, "coarse": 300_000}
CELLS_PER_DEGREE = {"5m": 20, "15m": 4, "40m": 2, "coarse": 1}
MOST_SPLITS = 3  # of a cell that the server gives up on
EXTRACT = "an .osm.pbf extract of the region, as from download.geofabrik.de, which sar2map register takes as the map"
GAVE_UP = re.compile(rb"<remark>\s*(runtime error.*?)\s*</remark>", re.DOTALL)  # after part of the data, and status 200
TOO_LARGE = re.compile(rb"Query (timed|r[au]n) out")
PAGES = ".sar2map-pages"


@dataclass(frozen=True)
class MapRequest:
    address: str
    grade: str
    cells: list[Bounds]
    path: Path

    @classmethod
    def of(cls, ground: shapely.Polygon, pixel_m: float, address: str, path: Path) -> MapRequest:
        """For a large area, only the larger features."""
        km2, wanted = area_km2(ground), osm.grade_for(pixel_m)
        allowed = [grade for grade, most in MOST_KM2.items() if km2 <= most and most >= MOST_KM2[wanted]]
        if not allowed:
            raise InputError(
                f"The scene and its margin cover {km2:,.0f} km², over the limit of {MOST_KM2['coarse']:,} for the "
                f"Overpass API: cut out a part, or use --only dem and get {EXTRACT}."
            )
        if allowed[0] != wanted:
            log.warning("%s km² is too much to ask for small features. For those, get %s.", f"{km2:,.0f}", EXTRACT)
        return cls(address, allowed[0], cells(ground, CELLS_PER_DEGREE[allowed[0]]), path)

    def fetch(self, overwrite: bool) -> Path | None:
        """None if OpenStreetMap has nothing there."""
        if not overwrite and self._stored_mark() == self._mark:
            log.info("Keeping %s, which is of the same ground", self.path)
            return self.path
        check_files([self.path], overwrite, ())
        what = "coast and water" if self.grade == "coarse" else f"what shows in pixels of {osm.GRADES[self.grade]:g} m"
        log.info("Asking the Overpass API at %s for %s, in %d parts", public(self.address), what, len(self.cells))
        pages = [page for cell in counted(self.cells, len(self.cells), "parts") for page in self._pages(cell)]
        layers = {name: _joined([osm.read_seen(str(page), name, self.grade) for page in pages]) for name in osm.LAYERS}
        if layers := {name: frame for name, frame in layers.items() if len(frame)}:
            marks = {"ATTRIBUTION": ATTRIBUTION, "SOURCE": public(self.address), "REQUEST": self._mark}
            marks["DOWNLOADED"] = f"{datetime.now(UTC):%Y-%m-%d}"
            with staged_file(self.path, overwrite) as staged:
                for name, frame in layers.items():
                    write_frame(staged, name, frame, metadata=marks)
        else:
            log.warning("OpenStreetMap has nothing here that radar would see, so there is no map.")
        shutil.rmtree(self.path.with_name(PAGES), ignore_errors=True)
        return self.path if layers else None

    @property
    def _mark(self) -> str:
        return _digest("".join(query(cell, self.grade) for cell in self.cells))

    def _stored_mark(self) -> str | None:
        try:
            return (pyogrio.read_info(self.path, 0)["layer_metadata"] or {}).get("REQUEST")
        except DataSourceError, DataLayerError:
            return None

    def _pages(self, cell: Bounds, splits: int = 0) -> Iterator[Path]:
        """Answers are kept until the map is whole, so that a later run goes on from them."""
        text = query(cell, self.grade)
        page = self.path.with_name(PAGES) / f"{_digest(text)}.osm"
        if not page.exists():
            answer = OVERPASS.ask(self.address, {"data": text})
            if not answer.rstrip().endswith(b"</osm>"):
                raise OVERPASS.failure(self.address, "answered with something other than whole OpenStreetMap data")
            remark = GAVE_UP.search(answer)
            if remark and (splits == MOST_SPLITS or not TOO_LARGE.search(remark[1])):
                raise OVERPASS.failure(self.address, f"gave up ({remark[1].decode(errors='replace')[:200]!r})")
            with staged_file(page) as staged:
                staged.write_bytes(b"" if remark else answer)
        if page.stat().st_size:
            yield page
            return
        log.info("A part is too much for one answer: asking for its quarters")
        west, south, east, north = cell
        halves = [itertools.pairwise((low, (low + high) / 2, high)) for low, high in ((west, east), (south, north))]
        for (left, right), (bottom, top) in itertools.product(*halves):
            yield from self._pages((left, bottom, right, top), splits + 1)


def query(cell: Bounds, grade: str) -> str:
    """The features that touch a cell, whole, with their nodes first as GDAL needs them.

    >>> print(query((4, 52, 5, 53), "coarse").splitlines()[2])
    way["natural"~"^(coastline)$"](52.00000,4.00000,53.00000,5.00000);
    """
    box = "({1:.5f},{0:.5f},{3:.5f},{2:.5f})".format(*cell)
    wanted = [
        f'{element}["{kind.key}"' + (f'~"^({"|".join(kind.values.split())})$"' if kind.values else "") + f"]{box};"
        for kind in osm.kinds_at(grade)
        for element in (("way", "relation") if kind.layer == "areas" else ("way",))
    ]
    return "\n".join(["[out:xml][timeout:180];", "(", *wanted, ");", "(._;>;);", "out body;"])


def _joined(frames: list[pandas.DataFrame]) -> pandas.DataFrame:
    """A feature that crosses several cells comes with each."""
    frame = pandas.concat(frames, ignore_index=True)
    return frame.drop_duplicates([name for name in frame.columns if name.startswith("osm_")])


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
