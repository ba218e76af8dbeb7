"""`paimon-windows demo`."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import click
import torch
from torch import nn
from tqdm import tqdm

from ..cache.settings import Cache
from ..dataset.window_dataset import WindowDataset
from ..loader.window_loader import WindowLoader
from ..transforms.image import ImageTransform
from .demo_table import write_episodes
from .terminal import echo

_EPISODES, _EPOCHS, _HORIZON = 48, 3, 4


class _TrainingJob:
    """A training job as a user would write it. It learns the next moves of the ball from two frames."""

    def __init__(self, table: Path, cache: Cache):
        dataset = WindowDataset(
            table,
            columns=["image", "action"],
            frame_offsets={"image": [-1, 0], "action": range(_HORIZON)},
            transform={"image": ImageTransform(mean=0.2, std=0.2, crop=(44, 44), crop_position="random")},
            cache=cache,
        )
        self.loader = WindowLoader(dataset, batch_size=32, shuffle=True, seed=0)
        torch.manual_seed(0)
        self.model = nn.Sequential(
            nn.Flatten(1, 2),
            *(nn.Conv2d(6, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()),
            *(nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Dropout(0.02), nn.Linear(32, 2 * _HORIZON)),
        )
        self.optimizer = torch.optim.Adam(self.model.parameters(), 3e-3)
        self.losses: list[float] = []

    def train(self, label: str, stop_after: int | None = None) -> None:
        steps = _EPOCHS * len(self.loader)
        with tqdm(desc=label, total=steps, initial=len(self.losses), unit=" steps", mininterval=0.5) as bar:
            for epoch in range(self.loader.epoch, _EPOCHS):
                self.loader.set_epoch(epoch)
                for batch in self.loader:
                    loss = nn.functional.mse_loss(self.model(batch["image"]), batch["action"].flatten(1))
                    self.optimizer.zero_grad()
                    loss.backward()
                    self.optimizer.step()
                    self.losses.append(loss.item())
                    bar.set_postfix(epoch=epoch, loss=f"{self.losses[-1]:.3f}", refresh=False)
                    bar.update()
                    if len(self.losses) == stop_after:
                        return

    def save(self, path: Path) -> None:
        parts = {name: getattr(self, name).state_dict() for name in ("loader", "model", "optimizer")}
        torch.save({**parts, "random": torch.get_rng_state(), "losses": self.losses}, path)

    def load(self, path: Path) -> None:
        checkpoint = torch.load(path, weights_only=True)
        for name in ("loader", "model", "optimizer"):
            getattr(self, name).load_state_dict(checkpoint[name])
        torch.set_rng_state(checkpoint["random"])
        self.losses = checkpoint["losses"]


@click.command()
@click.option(
    "--directory", type=click.Path(file_okay=False, path_type=Path), help="Keep the table in this new folder."
)
def demo(directory: Path | None) -> None:
    """Train a small CNN, stop it mid-epoch, and resume it exactly.

    It writes its own small table, and downloads nothing.
    """
    if directory is not None and (directory / "demo.db").exists():
        raise click.ClickException(f"{directory} already has a demo table. Give --directory a new folder.")
    with tempfile.TemporaryDirectory(prefix="paimon-windows-demo-") as scratch:
        warehouse, cache, checkpoint = directory or Path(scratch), Cache(scratch), Path(scratch, "checkpoint.pt")
        table = write_episodes(warehouse, range(_EPISODES))
        echo(f"1. Wrote {_EPISODES} episodes of a rolling ball to {table}")

        unbroken = _TrainingJob(table, cache)
        echo(f"2. Training on {len(unbroken.loader.dataset):,} windows, without a break")
        unbroken.train("   unbroken")
        first, last = (sum(losses) / len(losses) for losses in (unbroken.losses[:10], unbroken.losses[-10:]))
        echo(f"   The loss fell from {first:.2f} to {last:.2f}")

        stopped = _TrainingJob(table, cache)
        echo("3. The same again, stopped in the middle of the second epoch")
        stopped.train("   stopped", stop_after=len(stopped.loader) * 3 // 2)
        stopped.save(checkpoint)

        write_episodes(warehouse, range(_EPISODES, _EPISODES + 8))
        resumed = _TrainingJob(table, cache)
        newest = resumed.loader.dataset
        resumed.load(checkpoint)
        echo(
            f"4. Meanwhile the table grows to {len(newest):,} windows. "
            f"The checkpoint takes the loader back to its own {len(resumed.loader.dataset):,}"
        )
        resumed.train("   resumed")

        if not all(map(torch.equal, unbroken.model.parameters(), resumed.model.parameters())):
            echo("5. The weights differ from those of the unbroken run. Please report this.")
            sys.exit(1)
        count = sum(parameter.numel() for parameter in resumed.model.parameters())
        echo(f"5. All {count:,} weights equal those of the unbroken run, bit for bit")
