"""Stand-ins on loopback for the Overpass API and the Copernicus DEM's buckets, written from their documentation."""

import gzip
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

import numpy as np
import rasterio
import shapely
from affine import Affine

STATEMENT = re.compile(r'(way|relation)\["(\w+)"(?:~"([^"]+)")?\]\(([-.\d]+),([-.\d]+),([-.\d]+),([-.\d]+)\);')
FRAME = "[out:xml][timeout:180];();(._;>;);out body;"  # what a query must be without its statements
ROLES, MULTIPOLYGON = ("outer", "inner"), {"type": "multipolygon"}
TIMED_OUT = '<remark> runtime error: Query timed out in "recurse" at line 9 after 181 seconds. </remark>'


def osm_text(features, chosen=None, remark=""):
    """`features` are tags and a shape in degrees. A polygon with a hole is a relation, whose ways have no tags."""

    def tagged(tags):
        return "".join(f'<tag k="{key}" v="{value}"/>' for key, value in tags.items())

    nodes, ways, relations = [], [], []
    for k, (tags, shape) in enumerate(features, 1):
        if chosen is not None and k not in chosen:
            continue
        rings = list(shapely.get_rings(shape)) or [shape]
        for way, ring in enumerate(rings, 10 * k):
            points = ring.coords[: -1 if ring.is_closed else None]
            ids = [1000 * way + n for n in range(len(points))]
            nodes += [f'<node id="{n}" lat="{y:.7f}" lon="{x:.7f}"/>' for n, (x, y) in zip(ids, points, strict=True)]
            refs = "".join(f'<nd ref="{n}"/>' for n in ids + ids[: int(ring.is_closed)])
            ways.append(f'<way id="{way}">{refs}{tagged(tags if len(rings) == 1 else {})}</way>')
        if len(rings) > 1:
            members = (f'<member type="way" ref="{10 * k + n}" role="{role}"/>' for n, role in enumerate(ROLES))
            relations.append(f'<relation id="{k}">{"".join(members)}{tagged(tags | MULTIPOLYGON)}</relation>')
    head = '<?xml version="1.0" encoding="UTF-8"?>\n<osm version="0.6" generator="Overpass API 0.7.62">'
    return "\n".join([head, '<meta osm_base="2026-01-01T00:00:00Z"/>', *nodes, *ways, *relations, remark, "</osm>\n"])


def dem_tile(west, south, heights, posts=120):
    """A degree square, whose first post is centred on its north-west corner. `heights` takes longitude and latitude."""
    affine = Affine(1 / posts, 0, west - 0.5 / posts, 0, -1 / posts, south + 1 + 0.5 / posts)
    lons, lats = affine @ tuple(np.mgrid[:posts, :posts][::-1] + 0.5)
    with rasterio.MemoryFile() as memory:
        with memory.open("GTiff", posts, posts, 1, "EPSG:4326", affine, "float32") as file:
            file.write(heights(lons, lats).astype(np.float32), 1)
        return memory.read()


class Services(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.features = []
        self.tiles = {30: {}, 90: {}}  # the content of each tile, by its name
        self.most_features = np.inf  # an answer with more times out halfway
        self.mishaps = {}  # by the number of the request: a status, "cut", or other content
        self.asked = []
        home = f"http://127.0.0.1:{self.server_port}"
        self.addresses = {"osm_url": f"{home}/api/interpreter", "dem_url": home + "/dem-{metres}m"}

    def overpass(self, query):
        statements = [(*each[:3], *map(float, each[3:])) for each in STATEMENT.findall(query)]
        in_range = all(-90 <= s < n <= 90 and -180 <= w < e <= 180 for *_, s, w, n, e in statements)
        if STATEMENT.sub("", query).replace("\n", "") != FRAME or not in_range:
            return 400, b"<html>static error</html>"
        chosen = [
            k
            for k, (tags, shape) in enumerate(self.features, 1)
            if any(
                key in tags
                and re.search(pattern, tags[key])
                and (element == "relation") == (shapely.get_num_interior_rings(shape) > 0)
                and (shape.boundary if shape.area else shape).intersects(shapely.box(west, south, east, north))
                for element, key, pattern, south, west, north, east in statements
            )
        ]
        if len(chosen) > self.most_features:
            return 200, osm_text(self.features, set(chosen[: self.most_features]), TIMED_OUT).encode()
        return 200, osm_text(self.features, set(chosen)).encode()

    def bucket(self, path):
        if found := re.fullmatch(r"/dem-(30|90)m/(?:tileList.txt|(\w+)/\2.tif)", path):
            tiles = self.tiles[int(found[1])]
            if not found[2]:
                return 200, "\r\n".join(["Copernicus_DSM_COG_10_S90_00_W180_00_DEM", *tiles, ""]).encode()
            if found[2] in tiles:
                return 200, tiles[found[2]]
        return 404, b"<Error><Code>NoSuchKey</Code></Error>"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(self.path, *self.server.bucket(self.path))

    def do_POST(self):
        query = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["data"][0]
        self.answer(query, *self.server.overpass(query))

    def answer(self, asked, status, content):
        self.server.asked.append(asked)
        mishap = self.server.mishaps.get(len(self.server.asked))
        if not self.headers["User-Agent"].startswith("sar2map/"):
            mishap = 406
        status, content = (mishap, b"<html>No.</html>") if isinstance(mishap, int) else (status, content)
        content = gzip.compress(mishap if isinstance(mishap, bytes) else content, 1)
        self.send_response(status)
        self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(content)))
        if status == 503:
            self.send_header("Retry-After", "7")
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if mishap == "cut" else content)

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with Services() as services:
        threading.Thread(target=services.serve_forever, args=(0.01,), daemon=True).start()
        yield services
        services.shutdown()
