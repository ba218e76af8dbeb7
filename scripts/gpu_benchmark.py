"""Compares float32 made in workers with uint8 transformed on the device, from data in memory. It needs no pypaimon.

python scripts/gpu_benchmark.py --device cuda
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable
from itertools import chain, islice, repeat
from typing import Any

import click
import numpy as np
import torch
from torch import nn

import paimon_windows as pw

NORMALISE = pw.ImageTransform(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
SIZE, LENGTH = 224, 128


class FloatWindows(torch.utils.data.Dataset[torch.Tensor]):
    """The usual way: each worker normalises its samples."""

    def __init__(self, windows: pw.WindowDataset):
        self._windows = windows

    def __len__(self) -> int:
        return len(self._windows)

    def __getitem__(self, index: int) -> torch.Tensor:
        return NORMALISE(self._windows[index]["image"][None])[0]


def seconds(work: Callable[[], Any], device: torch.device, repeats: int = 15) -> float:
    """The median time of `work`, until the device has finished it."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def steps_per_second(
    loader: Iterable[Any], images: Callable[[Any], torch.Tensor], device: torch.device, steps: int
) -> float:
    layers = [nn.Sequential(nn.Conv2d(a, b, 3, 2), nn.ReLU()) for a, b in ((3, 16), (16, 32), (32, 64), (64, 128))]
    model = nn.Sequential(nn.Flatten(0, 1), *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 14)).to(
        device
    )
    optimizer, batches = torch.optim.SGD(model.parameters(), 1e-4), chain.from_iterable(repeat(loader))

    def train() -> None:
        for batch in islice(batches, steps):
            optimizer.zero_grad()
            model(images(batch)).square().mean().backward()
            optimizer.step()

    return steps / seconds(train, device, repeats=3)


@click.command()
@click.option("--device", "name", default="cuda", show_default=True)
@click.option("--batch-size", default=32, show_default=True)
@click.option("--frames", default=2, show_default=True, help="Frames of a window.")
@click.option("--episodes", default=32, show_default=True)
@click.option("--workers", default=4, show_default=True)
@click.option("--steps", default=100, show_default=True, help="Training steps in each of three timings.")
def main(name: str, batch_size: int, frames: int, episodes: int, workers: int, steps: int) -> None:
    """Print bytes copied, copy time, transform time against memory bandwidth, and CNN steps per second."""
    rows = np.arange(episodes * LENGTH)
    pixels = np.random.default_rng(0).integers(0, 256, (len(rows), 3, SIZE, SIZE), np.uint8)
    data = {"episode_index": rows // LENGTH, "frame_index": rows % LENGTH, "image": pixels}
    dataset = pw.WindowDataset.from_tensors(
        data, frame_offsets={"image": range(frames)}, transform={"image": NORMALISE}
    )
    try:
        ours = pw.WindowLoader(dataset, batch_size, shuffle=True, drop_last=True, num_workers=workers, device=name)
    except pw.PaimonWindowsError as error:
        raise click.ClickException(str(error)) from None
    device = torch.device(name)
    is_cuda = device.type == "cuda"
    stock = torch.utils.data.DataLoader(
        FloatWindows(dataset),
        batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=is_cuda,
    )

    small = torch.stack([sample["image"] for sample in dataset[:batch_size]])
    large, on_device = NORMALISE(small), small.to(device)
    torch.testing.assert_close(NORMALISE(on_device).cpu(), large, atol=1e-6, rtol=0)
    click.echo(f"{torch.cuda.get_device_name(device) if is_cuda else name}, batches of {tuple(small.shape)}")
    for title, batch, loader, images in (
        ("float32 in workers", large, stock, lambda batch: batch.to(device, non_blocking=True)),
        ("uint8, transformed on the device", small, ours, lambda batch: batch["image"]),
    ):
        host, target = batch.pin_memory() if is_cuda else batch, torch.empty_like(batch, device=device)
        copy = seconds(lambda host=host, target=target: target.copy_(host, non_blocking=True), device)
        rate = steps_per_second(loader, images, device, steps)
        click.echo(f"{title}: {batch.nbytes / 1e6:.1f} MB copied in {copy * 1e3:.2f} ms; {rate:.1f} steps/s")

    source, target = torch.zeros(2, 2**27, dtype=torch.uint8, device=device)
    bandwidth = 2 * source.nbytes / seconds(lambda: target.copy_(source), device)
    transform, least = seconds(lambda: NORMALISE(on_device), device), (small.nbytes + large.nbytes) / bandwidth
    click.echo(
        f"transform: {transform * 1e3:.2f} ms; one pass at {bandwidth / 1e9:.0f} GB/s would take {least * 1e3:.2f} ms"
    )


if __name__ == "__main__":
    main()
