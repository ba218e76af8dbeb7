"""Sends a table's episodes out: as a LeRobot dataset, or to Rerun. Only `lerobot/` imports torch."""
