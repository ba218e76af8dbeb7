"""The benchmarks. `scripts/benchmark` runs them, and docs/performance.md has the method."""
