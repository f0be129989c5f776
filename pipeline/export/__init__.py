"""Writing a registration's outputs for GIS."""
