"""Control points: rough clicks that start a search and count as evidence, but never move the scene."""
