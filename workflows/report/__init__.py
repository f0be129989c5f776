"""Offline pages: a registration's `report.html`, and what other pages share with it."""
