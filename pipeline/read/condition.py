"""`--where`: one SQL dialect, SQLite's, for every format of map."""

import re
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from sar2map.pipeline.errors import InputError
from sar2map.solvers.compute import Array

TOKEN = re.compile(r"""('[^']*')|"((?:[^"]|"")*)"|\bILIKE\b""", re.IGNORECASE)  # a text, a quoted field, or ILIKE


class BadFilter(InputError):
    """The `where` expression does not fit a layer."""


class Condition:
    """On the `fields` of a layer, and on `fid`, a feature's id. Raises `BadFilter` if it does not fit them."""

    def __init__(self, where: str, fields: Iterable[str], layer: str) -> None:
        fields = list(fields)
        # SQLite takes a name in double quotes for a text if there is no such field, but not one in backticks.
        sql = TOKEN.sub(lambda t: t[1] or ("LIKE" if t[2] is None else _quoted(t[2].replace('""', '"'))), where)
        self.sql = f"({sql}\n)"  # it may end in a comment
        named = [name for name in fields if _quoted(name)[1:-1].lower() in self.sql.lower()]
        self.fields = list({name.lower(): name for name in sorted(named, key=self.sql.__contains__)}.values())
        self._where, self._layer, self._all = where, layer, ", ".join(fields) or "it has none"
        self.holds(pa.table({name: pa.nulls(0) for name in self.fields}), np.empty(0, int))

    def holds(self, table: Any, ids: Array) -> Array:
        """For each row of an Arrow table, or of a batch, that has `self.fields`."""
        columns = {name: table[name] for name in self.fields}
        if "fid" not in map(str.lower, columns):
            columns["fid"] = pa.array(ids)
        kinds, values = zip(*map(_stored, columns.values()), strict=True)
        declared = ", ".join(f"{_quoted(name)} {kind}" for name, kind in zip(columns, kinds, strict=True))
        try:
            with closing(sqlite3.connect(":memory:")) as database:
                database.execute(f"CREATE TABLE t ({declared})")
                database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(kinds))})", zip(*values, strict=True))
                rows = database.execute(f"SELECT _rowid_ - 1 FROM t WHERE {self.sql}").fetchall()
        except (sqlite3.Error, UnicodeError) as error:
            cause = str(error).replace("\n)", "")
            raise BadFilter(
                f'--where "{self._where}" does not fit {self._layer} ({cause}): write an SQL condition such as '
                f"\"kind = 'road'\", with texts in single quotes, on its fields ({self._all})."
            ) from error
        return np.isin(np.arange(len(ids)), rows)


def _quoted(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def _stored(column: Any) -> tuple[str, list[Any]]:
    """SQLite's type for a column, and its values. A date or a time is its ISO text, and a midnight its date."""
    values = column.to_pylist()
    if isinstance(next((value for value in values if value is not None), ""), str):
        return "TEXT", values
    plain = (v if v is None or isinstance(v, float | bool) else _text(v) for v in values)
    return "NUMERIC", list(plain)  # which reads a number from its text


def _text(value: Any) -> str:
    return getattr(value, "isoformat", value.__str__)().removesuffix("+00:00").removesuffix("T00:00:00")
