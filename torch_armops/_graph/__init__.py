"""Whole models. `rewrite.py` lists the passes, and a new fusion goes in `fusions.py`."""
