"""Offline pages: a registration's `report.html`, and what other pages share with it."""

from sar2map.workflows.report.write import write_report

__all__ = ["write_report"]
