"""Arrays in and out: a DataArray or a bare array as a raster, and a raster as a DataArray."""
