"""Register a SAR scene to a vector map, with no reference image."""
