"""Two policies of the usual sizes, with random weights, and one step of training."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torchvision
from torch import nn

from ..video.shapes import ACTIONS, CAMERAS, JOINTS

Batch = dict[str, torch.Tensor]


def _backbone() -> nn.Module:
    """ResNet-18 up to its 7×7 map of 512 features."""
    return nn.Sequential(*list(torchvision.models.resnet18().children())[:-2])


def _images(batch: Batch, frames: slice) -> torch.Tensor:
    images = torch.cat([batch[camera][:, frames] for camera in CAMERAS], 1).flatten(0, 1)
    return images.contiguous(memory_format=torch.channels_last)


class ResNetPolicy(nn.Module):
    """All six frames of a window go through one ResNet-18, and a small network gives the actions."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = _backbone()
        self.head = nn.Sequential(nn.Linear(6 * 512 + JOINTS, 1024), nn.ReLU(), nn.Linear(1024, ACTIONS * JOINTS))

    def forward(self, batch: Batch) -> torch.Tensor:
        state = batch["observation.state"].flatten(1)
        features = self.backbone(_images(batch, slice(None))).mean((2, 3)).reshape(len(state), -1)
        return self.head(torch.cat([features, state], 1)).view(-1, ACTIONS, JOINTS)


class ActSizedPolicy(nn.Module):
    """ACT's layers: a ResNet-18 on each camera's last frame, four for the actions, four for the scene, and one."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone, self.embed, self.head = _backbone(), nn.Linear(JOINTS, 512), nn.Linear(512, JOINTS)
        self.transformer = nn.Transformer(512, 8, 4, 1, 3200, batch_first=True)
        self.style = nn.TransformerEncoder(nn.TransformerEncoderLayer(512, 8, 3200, batch_first=True), 4)
        self.queries = nn.Parameter(torch.randn(1, ACTIONS, 512))

    def forward(self, batch: Batch) -> torch.Tensor:
        state = self.embed(batch["observation.state"].reshape(-1, 1, JOINTS))
        scene = self.backbone(_images(batch, slice(-1, None))).movedim(1, -1).reshape(len(state), -1, 512)
        style = self.style(torch.cat([state, self.embed(batch["action"])], 1))[:, :1]
        return self.head(self.transformer(torch.cat([style, state, scene], 1), self.queries.expand(len(state), -1, -1)))


POLICIES = {"ResNet-18": ResNetPolicy, "ACT-sized": ActSizedPolicy}


def training_step(policy: str, device: torch.device) -> Callable[[Batch], None]:
    """In bfloat16 on a GPU. It never waits for the device."""
    torch.backends.cudnn.benchmark = True
    model = POLICIES[policy]().to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step(batch: Batch) -> None:
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            loss = nn.functional.l1_loss(model(batch).float(), batch["action"])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step
