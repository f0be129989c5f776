"""Which map line each of the scene's lines lies on."""
