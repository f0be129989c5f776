"""Frameville (Mjolsness, Gindi and Anandan, 1989)."""
