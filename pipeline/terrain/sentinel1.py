"""The range-Doppler geometry of a Sentinel-1 GRD, from its annotation."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from xml.etree import ElementTree
from zipfile import BadZipFile

import numpy as np
from numpy.polynomial import Polynomial, polynomial
from pyproj import Transformer

from sar2map.pipeline.read.files import read_bytes
from sar2map.pipeline.terrain.sensor import Conversions
from sar2map.solvers.compute import Array

ORBIT_DEGREE = 7  # over the few minutes of state vectors, this follows an orbit to millimetres
BAND_DEGREE = 5  # of the difference between two of the product's conversions from slant range
LIGHT_M_S = 299_792_458.0
NEWTON_STEPS = 5


@dataclass(frozen=True, eq=False)
class Annotation:
    """Pixels are counted as the product's own grid of points, and so its GCPs, count them."""

    size: tuple[int, int]
    line_s: float
    column_m: float
    path: list[Polynomial]  # Earth-fixed x, y and z, by the seconds since the first line
    seconds: Array  # (k,) of each conversion from slant range
    origins_m: Array  # (k,)
    to_ground: Array  # (k, terms)
    grid: Array  # (n, 5) column, row, longitude, latitude and height

    @classmethod
    def parse(cls, text: bytes) -> Annotation:
        root = ElementTree.fromstring(text)

        def texts(path: str) -> list[str]:
            return [each.text or "" for each in root.iterfind(path)]

        def numbers(path: str, *names: str) -> Array:
            return np.array([texts(f"{path}/{name}") for name in names], float)

        def seconds(path: str) -> Array:
            start = np.datetime64(texts(f"{image}/productFirstLineUtcTime")[0])
            return (np.array(texts(path), "datetime64[us]") - start) / np.timedelta64(1, "s")

        image, orbit = "imageAnnotation/imageInformation", "generalAnnotation/orbitList/orbit"
        ranges = "coordinateConversion/coordinateConversionList/coordinateConversion"
        points = "geolocationGrid/geolocationGridPointList/geolocationGridPoint"
        facts = numbers(image, "numberOfSamples", "numberOfLines", "azimuthTimeInterval", "rangePixelSpacing")[:, 0]
        times, degree = seconds(f"{orbit}/time"), min(ORBIT_DEGREE, len(texts(orbit)) - 1)
        return cls(
            (int(facts[0]), int(facts[1])),
            facts[2],
            facts[3],
            [Polynomial.fit(times, axis, degree) for axis in numbers(f"{orbit}/position", *"xyz")],
            seconds(f"{ranges}/azimuthTime"),
            numbers(ranges, "sr0")[0],
            np.array([each.split() for each in texts(f"{ranges}/srgrCoefficients")], float),
            numbers(points, "pixel", "line", "longitude", "latitude", "height").T,
        )

    def smooth(self, degrees: Array, heights: Array) -> Array:
        """Pixels as they would be if the middle conversion from slant range held for all rows."""
        slant_m, rows = self._sighted(degrees, heights)
        return np.column_stack([self._columns(slant_m, len(self.seconds) // 2), rows + self._first_row])

    @cached_property
    def bands(self) -> Conversions:
        """Each row goes by the nearest conversion, as the product's own grid does."""
        slant_m = self._sighted(self.grid[:, 2:4], self.grid[:, 4])[0]
        slant_m = slant_m.min() + np.ptp(slant_m) * np.linspace(-0.05, 1.05, 8 * BAND_DEGREE)
        columns = np.array([self._columns(slant_m, k) for k in range(len(self.seconds))])
        middle = columns[len(columns) // 2]
        terms = polynomial.polyfit(middle / self.size[0], (columns - middle).T, BAND_DEGREE).T
        return Conversions((self.seconds[1:] + self.seconds[:-1]) / 2 / self.line_s, terms.copy(), float(self.size[0]))

    @cached_property
    def _first_row(self) -> float:
        """The range at which a line's time holds is not stated, so the grid has to tell."""
        return float((self.grid[:, 1] - self._sighted(self.grid[:, 2:4], self.grid[:, 4])[1]).mean())

    def _columns(self, slant_m: Array, k: int) -> Array:
        return polynomial.polyval(slant_m - self.origins_m[k], self.to_ground[k]) / self.column_m

    def _sighted(self, degrees: Array, heights: Array) -> tuple[Array, Array]:
        """The slant range at zero Doppler, and the row but for a constant: the radar flies on while an echo travels."""
        points = np.array(
            Transformer.from_crs(4979, 4978, always_xy=True).transform(degrees[:, 0], degrees[:, 1], heights)
        )
        times = np.full(len(degrees), self.size[1] * self.line_s / 2)
        for _ in range(NEWTON_STEPS):
            at, velocity, pull = (np.array([axis.deriv(order)(times) for axis in self.path]) for order in range(3))
            sight = points - at
            times = times + (sight * velocity).sum(axis=0) / (velocity * velocity - sight * pull).sum(axis=0)
        slant_m = np.linalg.norm(sight, axis=0)
        return slant_m, (times - slant_m / LIGHT_M_S) / self.line_s


def find_annotation(dataset: Any, name: str) -> Annotation | None:
    """Of a product, or of a TIFF in its measurement folder. None if there is none, or the pixels are others."""
    for file in dict.fromkeys([name, *dataset.files]):
        beside, count = re.subn(r"measurement([/\\][^/\\?]*)\.tiff?$", r"annotation\1.xml", file)
        try:
            found = Annotation.parse(read_bytes(beside)) if count else None
        except OSError, LookupError, ValueError, TypeError, BadZipFile, ElementTree.ParseError:
            continue
        if found and len(found.seconds) and len(found.grid) and found.size == (dataset.width, dataset.height):
            return found
    return None
