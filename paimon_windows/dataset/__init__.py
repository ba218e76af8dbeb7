"""Datasets: windows over rows, read a batch at a time."""
