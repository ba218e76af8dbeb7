"""LeRobot's datasets, both ways. Nothing here needs the lerobot package."""
