"""`make bench`, `make bench-arm` and `make report`. docs/performance.md gives the method."""
