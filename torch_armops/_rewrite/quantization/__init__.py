"""Chooses what becomes 8-bit, calibrates it and lowers it."""
