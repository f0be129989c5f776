"""Where a view may lie on the map."""
