"""Addresses without their credentials, for everything that is stored, shown or logged."""

import logging
import os
import re
from urllib.parse import unquote

VALUE = r"""(?:(?:Bearer|Basic) |[^\s"'}])*?(?=[).,:]*(?:[\s"'}]|$))"""  # up to the punctuation of a sentence
CURL_OPTIONS = re.compile(rf"/vsicurl\?({VALUE})")
USER = re.compile(r"(?<=://)[^/\s]*@|(?<=ODBC:)[^@\s]*@|(?<=OCI:)[^@\s]*@")
QUERY = re.compile(rf"\?[^\s?]{VALUE}")  # any part of it may be the secret
SETTINGS = re.compile(rf"\?[\w.%-]+={VALUE}")  # GDAL may quote only the last part of an address
ADDRESS = re.compile(r"[a-z]{2}://|/vsi(?!zip)")
PASSWORD = re.compile(r"""\b(?:password|passwd|pwd|api_?key)\s*=\s*(?:'(?:\\.|[^'])*'|[^\s"]*)""", re.IGNORECASE)
GDAL_LOGGERS = ("rasterio._base", "rasterio._env", "rasterio._err", "rasterio._io")


def public(text: str) -> str:
    """A name or a message with no user, password or query in any address. A local path stays as it is.

    >>> public("https://me:secret@example.org/a.tif?sig=secret"), public("PG:dbname=gis password=secret")
    ('https://example.org/a.tif', 'PG:dbname=gis ')
    """
    if os.path.lexists(text):
        return text
    text = CURL_OPTIONS.sub(lambda found: "/vsicurl/" + unquote(found[1].partition("url=")[2].partition("&")[0]), text)
    return PASSWORD.sub("", (QUERY if ADDRESS.search(text) else SETTINGS).sub("", USER.sub("", text)))


def guard_gdal_logs() -> None:
    """GDAL's complaints quote the address that it was given, and rasterio logs them."""
    for name in GDAL_LOGGERS:
        logging.getLogger(name).addFilter(_redact)


def _redact(record: logging.LogRecord) -> bool:
    record.msg, record.args = public(record.getMessage()), ()
    return True
