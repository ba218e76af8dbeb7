"""Keeps what was read from a table on the local disk, where all workers and ranks of a node share it."""
