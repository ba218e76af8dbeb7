"""LeRobot's datasets: `importing` reads them and `exporting` writes them, without torch or the lerobot package."""
