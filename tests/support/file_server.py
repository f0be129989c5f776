"""Serves the working folder on loopback, to requests that hold the secret. Under /whole/ it ignores ranges."""

import base64
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path, _, query = self.path.partition("?")
        password = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        file, allowed = Path(Path(path).name), (query + password).endswith(sys.argv[1])
        if not (allowed and file.is_file()):
            self.send_error(404 if allowed else 403)
            return b""
        whole, wanted = file.read_bytes(), re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        wanted = None if path.startswith("/whole/") else wanted
        part = whole[int(wanted[1]) : int(wanted[2]) + 1] if wanted else whole
        self.send_response(206 if wanted else 200)
        if wanted:
            self.send_header("Content-Range", f"bytes {wanted[1]}-{int(wanted[1]) + len(part) - 1}/{len(whole)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        return part

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
