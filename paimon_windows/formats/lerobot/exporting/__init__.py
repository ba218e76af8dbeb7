"""Writes a LeRobot dataset, of format 3.0 or 2.1."""
