"""Version-1 pickles name `_graph.frozen.load`, so this package keeps that name importable. It holds nothing else."""
