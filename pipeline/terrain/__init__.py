"""Side-looking geometry over a DEM: where the ground appears in a scene that is not terrain-corrected."""
