"""Tables for spreadsheets."""

from pathlib import Path

import pandas as pd

from sar2map.pipeline.export.folder import staged_file

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write whole or not at all. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    table = table.map(lambda cell: f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell)
    with staged_file(path) as staged:
        table.to_csv(staged, index=False, float_format="%.6g", errors="backslashreplace")
