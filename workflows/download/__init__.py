"""A map and a DEM for a scene's footprint, from services that need no account."""

from sar2map.workflows.download.run import Downloads, download

__all__ = ["Downloads", "download"]
