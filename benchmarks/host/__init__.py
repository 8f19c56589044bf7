"""Wall-clock benchmarks on the CPU at hand."""
