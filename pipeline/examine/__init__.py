"""Search for whatever does not agree with a placement: a layer of the map, or a part of the scene."""
