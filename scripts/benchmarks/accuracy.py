"""How well each order trains, on Fashion-MNIST stored class by class, as robot data is stored task by task."""

from __future__ import annotations

import io
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from PIL import Image

import paimon_windows as pw
from paimon_windows.table.paimon.plain_append import append

from .footage import fetch_debian
from .measuring import isolated
from .tables import table_text

EPISODES, LENGTH, FILES, BATCH = 2048, 300, 64, 32
SEEDS, HIDDEN, RATE = 40, 32, 0.05
_FILES = tuple(f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1"))
# A title, the value of shuffle=, and the frames of a window.
ORDERS = {
    "uniform": ('`"uniform"`', "uniform", 1),
    "one": ("`True`", True, 1),
    "two": ("`True`, two frames a window", True, 2),
    "eight": ("`True`, eight frames a window", True, 8),
}


def _read(folder: Path, part: int) -> tuple[torch.Tensor, torch.Tensor]:
    images, labels = (
        torch.frombuffer(bytearray((folder / name).read_bytes()), dtype=torch.uint8) for name in _FILES[2 * part :][:2]
    )
    return images[16:].view(-1, 28, 28) / 255 - 0.3, labels[8:].long()


def _frames(folder: Path) -> tuple[torch.Tensor, torch.Tensor]:
    """An episode is one picture, which trembles by a pixel from frame to frame."""
    images, labels = (each[:EPISODES] for each in _read(folder, 0))
    by_class, shifts = labels.argsort(stable=True), np.random.default_rng(0).integers(-1, 2, (LENGTH, 2)).tolist()
    frames = torch.stack([images[by_class].roll(shift, (1, 2)) for shift in shifts], 1)
    return frames.view(-1, 28 * 28), labels[by_class].repeat_interleave(LENGTH)


def _write_table(folder: Path) -> Path:
    """An order depends only on the table's shape, so all its rows have one small image."""
    if not (folder / "bench.db/frames/snapshot").exists():
        rows, image = np.arange(EPISODES * LENGTH), io.BytesIO()
        Image.new("L", (2, 2)).save(image, "PNG")
        table = pa.table(
            {"episode_index": rows // LENGTH, "frame_index": rows % LENGTH, "x": [image.getvalue()] * len(rows)}
        )
        append(
            folder, "bench.frames", [table.slice(start, len(rows) // FILES) for start in rows[:: len(rows) // FILES]]
        )
    return folder / "bench.db/frames"


def _accuracies(folder: Path, order: str) -> list[float]:
    """After one epoch of SGD, for each seed. The seeds' networks train side by side, and start alike in every order."""
    _, shuffle, frames = ORDERS[order]
    arguments = {"frame_offsets": {"x": range(1 - frames, 1)}, "boundary": "pad", "cache": pw.Cache(max_bytes=0)}
    dataset = pw.WindowDataset(_write_table(folder), **arguments)
    samplers = (pw.WindowSampler(dataset, BATCH, shuffle=shuffle, seed=seed) for seed in range(SEEDS))
    steps = torch.stack([torch.tensor(list(sampler)) for sampler in samplers])
    torch.manual_seed(0)
    shapes = (28 * 28, HIDDEN), (1, HIDDEN), (HIDDEN, 10), (1, 10)
    weights = [(torch.randn(SEEDS, *shape) * (shape[0] > 1) / shape[0] ** 0.5).requires_grad_() for shape in shapes]

    def scores(images: torch.Tensor) -> torch.Tensor:
        return (images @ weights[0] + weights[1]).relu() @ weights[2] + weights[3]

    optimizer, (images, labels) = torch.optim.SGD(weights, RATE), _frames(folder)
    for rows in steps.unbind(1):
        optimizer.zero_grad()
        (
            SEEDS * torch.nn.functional.cross_entropy(scores(images[rows]).flatten(0, 1), labels[rows].flatten())
        ).backward()
        optimizer.step()
    images, labels = _read(folder, 1)
    return (100 * (scores(images.flatten(1)).argmax(-1) == labels).float().mean(1)).tolist()


def run(root: Path, rounds: int) -> dict[str, Any]:
    fetch_debian("dataset-fashion-mnist", _FILES, root / "fashion")
    return {order: isolated(_accuracies, root / "fashion", order) for order in ORDERS}


def render(results: dict[str, Any]) -> str:
    rows = [
        [ORDERS[order][0], f"{statistics.mean(each):.2f} ±{statistics.stdev(each) / len(each) ** 0.5:.2f}"]
        for order, each in results.items()
    ]
    return table_text(
        f"Accuracy after one epoch: the mean of {SEEDS} seeds, and its standard error", ["`shuffle=`", "%"], rows
    )
