"""Heights from the Copernicus DEM, as its open copy on AWS serves it: a tile for each degree that has land."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path

import shapely

from sar2map.pipeline.credentials import public
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.folder import staged_file
from sar2map.workflows.download.footprint import cells
from sar2map.workflows.download.service import Service

log = logging.getLogger(__name__)

COPERNICUS = Service("The Copernicus DEM", "--dem-url")
ATTRIBUTION = (
    "Copernicus DEM: © DLR e.V. 2010-2014 and © Airbus Defence and Space GmbH 2014-2018 provided under COPERNICUS by "
    "the European Union and ESA; all rights reserved"
)
COARSE_PIXEL_M = 90.0  # from here the coarser DEM serves as well, and is a ninth of the size
MOST_TILES = 100  # of up to 50 MB each
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


@dataclass(frozen=True)
class DemRequest:
    address: str  # in which {metres} stands for 30 or 90
    spacings_m: tuple[int, ...]  # the first that has a tile gives it: the finer DEM withholds some countries
    corners: list[tuple[int, int]]  # the west and south of each tile
    folder: Path

    @classmethod
    def of(cls, ground: shapely.Polygon, pixel_m: float, address: str, folder: Path) -> DemRequest:
        corners = [(math.floor((w + e) / 2), math.floor((s + n) / 2)) for w, s, e, n in cells(ground, 1)]
        if len(corners) > MOST_TILES:
            raise InputError(
                f"The scene and its margin touch {len(corners):,} tiles of the DEM, over the limit of {MOST_TILES}: "
                "cut out a part, or use --only map."
            )
        return cls(address.rstrip("/"), (30, 90) if pixel_m < COARSE_PIXEL_M else (90, 30), corners, folder)

    def fetch(self, overwrite: bool) -> Path | None:
        """None if it is all sea. The service's list tells sea from a wrong address, which also has no tiles."""
        wanted = self.corners
        for metres in self.spacings_m:
            if not wanted:
                break
            home = self.address.replace("{metres}", str(metres))
            log.info("Asking the Copernicus DEM at %s for %d tiles", public(home), len(wanted))
            listed = set(COPERNICUS.ask(f"{home}/tileList.txt").decode(errors="replace").split())
            if not any(name.startswith("Copernicus_DSM") for name in listed):
                raise COPERNICUS.failure(home, "has no list of tiles")
            land = [name for corner in wanted if (name := tile_name(corner, metres)) in listed]
            lacking = [name for name in land if overwrite or not (self.folder / f"{name}.tif").is_file()]
            for count, name in enumerate(lacking, 1):
                log.info("%d of %d tiles: %s", count, len(lacking), name)
                self._save(f"{home}/{name}/{name}.tif", self.folder / f"{name}.tif")
            wanted = [corner for corner in wanted if tile_name(corner, metres) not in listed]
        if wanted:
            log.info("%d of %d tiles are open sea, for which the DEM has none", len(wanted), len(self.corners))
        return self.folder if len(wanted) < len(self.corners) else None

    def _save(self, address: str, path: Path) -> None:
        content = COPERNICUS.ask(address)
        if not content.startswith(TIFF_STARTS):
            raise COPERNICUS.failure(address, "answered with something other than a GeoTIFF")
        with staged_file(path) as staged:
            staged.write_bytes(content)
            note = f"{ATTRIBUTION}.\nFrom {public(self.address)}\n"
            staged.with_name("ATTRIBUTION.txt").write_text(note, encoding="utf-8")


def tile_name(corner: tuple[int, int], metres: int) -> str:
    """
    >>> tile_name((-9, 38), 30), tile_name((18, -1), 90)
    ('Copernicus_DSM_COG_10_N38_00_W009_00_DEM', 'Copernicus_DSM_COG_30_S01_00_E018_00_DEM')
    """
    west, south = corner
    return f"Copernicus_DSM_COG_{metres // 3}_{'NS'[south < 0]}{abs(south):02}_00_{'EW'[west < 0]}{abs(west):03}_00_DEM"
