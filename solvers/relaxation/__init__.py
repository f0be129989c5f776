"""Hierarchical discrete relaxation (Wilson and Hancock)."""
