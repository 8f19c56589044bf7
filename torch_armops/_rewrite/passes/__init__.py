"""Passes that simplify a graph, find its layers and fuse their neighbours into them."""
