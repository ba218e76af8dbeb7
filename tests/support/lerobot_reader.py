"""Reads datasets with the installed LeRobot, and saves their samples. It needs nothing of this project.

Usage: python lerobot_reader.py VIDEO_BACKEND FOLDER...
"""

import pickle
import sys
from pathlib import Path

import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset


def plain(sample):
    return {name: value.numpy() if isinstance(value, torch.Tensor) else value for name, value in sample.items()}


def read(folder, backend):
    dataset = LeRobotDataset("local/export", root=folder, video_backend=backend)
    order = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(0)).tolist()  # so that it seeks
    samples = {number: plain(dataset[number]) for number in order}
    return [samples[number] for number in range(len(dataset))], dataset.meta.stats


if __name__ == "__main__":
    for folder in map(Path, sys.argv[2:]):
        try:
            found = read(folder, sys.argv[1])
        except Exception as error:
            found = f"{type(error).__name__}: {error}"
        folder.with_name(f"{folder.name}.pickle").write_bytes(pickle.dumps(found))
