"""Graph matching of line segments. Arrays in, arrays out: no files and no CRS."""
