"""`dataset.stats`."""
