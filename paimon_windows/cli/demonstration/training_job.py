"""The demo's training job, written as a user would write one."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import nn
from tqdm import tqdm

from ...cache.settings import Cache
from ...dataset.window_dataset import WindowDataset
from ...loader.window_loader import WindowLoader
from ...transforms.image import ImageTransform

_EPOCHS = 3
_HORIZON = 4  # how many moves are predicted


class TrainingJob:
    """It learns the next moves of the ball from two frames."""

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
            nn.Flatten(1, 2),  # two RGB frames become six channels
            nn.Conv2d(6, 16, kernel_size=5, stride=2),
            nn.ReLU(),
            nn.Conv2d(16, 32, kernel_size=3, stride=2),
            nn.ReLU(),
            nn.AdaptiveMaxPool2d(1),
            nn.Flatten(),
            nn.Dropout(0.02),
            nn.Linear(32, 2 * _HORIZON),
        )
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=3e-3)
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
        checkpoint = {
            "loader": self.loader.state_dict(),
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "random": torch.get_rng_state(),
            "losses": self.losses,
        }
        torch.save(checkpoint, path)

    def load(self, path: Path) -> None:
        checkpoint = torch.load(path, weights_only=True)
        self.loader.load_state_dict(checkpoint["loader"])
        self.model.load_state_dict(checkpoint["model"])
        self.optimizer.load_state_dict(checkpoint["optimizer"])
        torch.set_rng_state(checkpoint["random"])
        self.losses = checkpoint["losses"]
