"""The benchmarks. `scripts/benchmark` runs them, and README.md has the method."""
