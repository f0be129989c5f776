"""A made-up Sentinel-1 GRD: a circular orbit, its annotation, and where it sees a point, by bisection."""

from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import rasterio
from numpy.polynomial import Polynomial
from pyproj import Transformer
from rasterio.control import GroundControlPoint
from scipy.optimize import brentq, fsolve

RADIUS_M, RATE = 7_070_000.0, 2 * np.pi / 5920
START = np.datetime64("2024-05-06T05:26:23.000000")
LIGHT_M_S, NEAR_M = 299_792_458.0, 820_000.0
TO_SPACE = Transformer.from_crs(4979, 4978, always_xy=True)


class Pass:
    """Northward and looking right, from over a longitude and latitude. Its conversions from slant range differ."""

    def __init__(self, lon, lat, size=(25000, 16000)):
        self.size, self.line_s, self.lon, self.lat = size, 0.0015, lon, lat
        lon, lat, heading = np.radians([lon, lat, -12])
        self.up = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
        east = np.array([-np.sin(lon), np.cos(lon), 0])
        self.ahead = np.sin(heading) * east + np.cos(heading) * np.cross(self.up, east)
        self.seconds = np.arange(-1.3, size[1] * self.line_s + 2)
        slant_m, earth_m = NEAR_M + np.linspace(-2e4, 1.9e5, 50), 6_367_000
        arcs_m = earth_m * np.arccos((RADIUS_M**2 + earth_m**2 - slant_m**2) / (2 * RADIUS_M * earth_m))
        ground = Polynomial.fit(slant_m - NEAR_M, arcs_m, 8).convert()
        self.to_ground = [(ground - ground(0)) * (1 + 2e-4 * np.sin(k)) for k in range(len(self.seconds))]

    def position(self, time):
        return RADIUS_M * (np.cos(RATE * time) * self.up + np.sin(RATE * time) * self.ahead)

    def pixel(self, lon, lat, height_m):
        point = np.array(TO_SPACE.transform(lon, lat, height_m))
        time = brentq(lambda at: (point - self.position(at)) @ self.position(at + np.pi / 2 / RATE), -300, 300)
        slant_m = np.linalg.norm(point - self.position(time))
        time -= (slant_m - NEAR_M) / LIGHT_M_S
        return np.array(
            [self.to_ground[np.abs(self.seconds - time).argmin()](slant_m - NEAR_M) / 10, time / self.line_s]
        )

    def grid(self, rng):
        """Rows of column, row, longitude, latitude and height."""
        points, guess = [], (self.lon + 5.5 / np.cos(np.radians(self.lat)), self.lat + 1)
        for row in np.linspace(0, self.size[1] - 1, 6):
            for column in np.linspace(0, self.size[0] - 1, 9):
                wanted, height_m = np.array([column, row]), rng.uniform(0, 3000)
                guess = fsolve(
                    lambda at, *to: self.pixel(*at, to[1]) - to[0], guess, (wanted, height_m), full_output=True
                )[0]
                points.append([*self.pixel(*guess, height_m), (guess[0] + 180) % 360 - 180, guess[1], height_m])
        return np.array(points)

    def write(self, folder, grid):
        """A measurement file with no pixels, and its annotation. Returns the former."""
        root = Element("product")

        def add(path, values, parent=root):
            for name in path.split("/")[:-1]:
                parent = parent.find(name) if parent.find(name) is not None else SubElement(parent, name)
            element = SubElement(parent, path.split("/")[-1])
            for name, value in values.items():
                SubElement(element, name).text = str(value)
            return element

        def moment(seconds):
            return START + np.timedelta64(round(seconds * 1e6), "us")

        facts = {"productFirstLineUtcTime": START, "azimuthTimeInterval": self.line_s, "rangePixelSpacing": 10}
        add(
            "imageAnnotation/imageInformation", facts | {"numberOfSamples": self.size[0], "numberOfLines": self.size[1]}
        )
        for time in range(-70, 100, 10):
            orbit = add("generalAnnotation/orbitList/orbit", {"time": moment(time)})
            add("position", dict(zip("xyz", self.position(time), strict=True)), orbit)
        for time, ground in zip(self.seconds, self.to_ground, strict=True):
            facts = {"azimuthTime": moment(time), "sr0": NEAR_M, "srgrCoefficients": " ".join(map(str, ground.coef))}
            add("coordinateConversion/coordinateConversionList/coordinateConversion", facts)
        for point in grid:
            facts = dict(zip(("pixel", "line", "longitude", "latitude", "height"), point, strict=True))
            add("geolocationGrid/geolocationGridPointList/geolocationGridPoint", facts)
        for name in ("annotation", "measurement"):
            (folder / name).mkdir()
        (folder / "annotation" / "iw-vv.xml").write_bytes(tostring(root))
        scene, gcps = folder / "measurement" / "iw-vv.tiff", [GroundControlPoint(p[1], p[0], *p[2:]) for p in grid]
        options = {"dtype": "uint16", "gcps": gcps, "tiled": True, "sparse_ok": True}
        rasterio.open(scene, "w", "GTiff", *self.size, 1, "EPSG:4326", **options).close()
        return scene
