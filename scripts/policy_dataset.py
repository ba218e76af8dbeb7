"""Has LeRobot write a small dataset into the folder that is named: a cube that moves across two cameras."""

from __future__ import annotations

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

TASKS = ("move the cube right", "move the cube left", "reset the scene")
CAMERAS = {"observation.images.top": (64, 96), "observation.images.wrist": (64, 96)}  # Diffusion takes one size
EPISODES, FRAMES = 6, 24


def record(folder: Path) -> None:
    axes, place = ["height", "width", "channels"], {"dtype": "float32", "shape": (2,), "names": ["x", "y"]}
    features = {name: {"dtype": "video", "shape": (*size, 3), "names": axes} for name, size in CAMERAS.items()}
    features |= {"observation.state": place, "action": place}
    dataset, random = LeRobotDataset.create("local/cube", 30, features, folder), np.random.default_rng(0)
    for episode in range(EPISODES):
        task = episode % len(TASKS)
        xs = np.linspace(*[(0.1, 0.8), (0.8, 0.1), (0.8, 0.5)][task], FRAMES + 1)
        path = np.stack([xs, np.linspace(*random.uniform(0.1, 0.8, 2), FRAMES + 1)], axis=1).astype(np.float32)
        for state, action in pairwise(path):
            images = {name: picture(size, state) for name, size in CAMERAS.items()}
            dataset.add_frame({**images, "observation.state": state, "action": action, "task": TASKS[task]})
        dataset.save_episode()
    dataset.finalize()


def picture(size: tuple[int, int], place: np.ndarray) -> np.ndarray:
    image = np.full((*size, 3), (90, 110, 130), np.uint8)
    top, left = (place[::-1] * size).astype(int)
    image[top : top + 10, left : left + 10] = (220, 40, 30)
    return image


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
