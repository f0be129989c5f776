"""Robustness to corruption."""
