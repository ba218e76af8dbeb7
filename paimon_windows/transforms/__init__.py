"""Copies batches to the device and transforms them there. Needs neither tables nor the cache."""
