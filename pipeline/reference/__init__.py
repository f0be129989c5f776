"""A raster as the map: another SAR date, an optical image or a mask of classes."""
