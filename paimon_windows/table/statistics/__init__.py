"""Statistics of more values than fit in memory, for `dataset.stats`, writers, imports and exports. NumPy only."""
