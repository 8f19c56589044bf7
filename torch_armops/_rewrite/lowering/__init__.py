"""Turns torch's operators into ours: a file for each."""
