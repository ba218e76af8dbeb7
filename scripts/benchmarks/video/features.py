"""Training a head on a frozen encoder's features: derived once, or computed again in every epoch."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import torch
import torchvision
from torch import nn

import paimon_windows as pw

from ..measuring import isolated, summary
from ..settings import Settings
from ..tables import median_text, spread_text, table_text
from . import data
from .conversions import Cost, cost_of
from .shapes import ACTIONS, BATCH, CAMERAS, CODECS, FPS, JOINTS, LENGTH, SIZE, delta_timestamps
from .sides import Case, prepare_cache, remove_caches
from .timing import timed

Batch = dict[str, torch.Tensor]

TITLES = {
    "derived": "Derived features",
    "later": "Encoding in every epoch, from cached frames",
    "seeking": "Decoding and encoding in every epoch",
}
_EPISODES = 2
_FRAMES = 2
_WIDTH = 512  # of one picture's features
_TABLE = "features.db/video"


class _Encoder:
    """SqueezeNet 1.1 without its classifier, with the same random weights in every process."""

    def __init__(self, device: str):
        torch.manual_seed(0)
        self._model = nn.Sequential(torchvision.models.squeezenet1_1().features, nn.AdaptiveAvgPool2d(1))
        self._model.eval().to(device, memory_format=torch.channels_last)

    @torch.no_grad()
    def __call__(self, batch: Batch) -> torch.Tensor:
        """`(..., cameras, 512)`, of pictures with any axes before their own."""
        pictures = torch.stack([batch[camera] for camera in CAMERAS], dim=-4)
        flat = pictures.flatten(0, -4).contiguous(memory_format=torch.channels_last)
        return self._model(flat / 255).half().reshape(*pictures.shape[:-3], _WIDTH)


def _derive(case: Case) -> Cost:
    table = case.folder / _TABLE
    shutil.rmtree(table.parent, ignore_errors=True)
    shutil.copytree((case.folder / case.store).parent, table.parent, copy_function=os.link)
    encoder = _Encoder(case.device)

    def derive() -> None:
        pw.derive(
            table,
            "features",
            encoder,
            columns=list(CAMERAS),
            decode=dict.fromkeys(CAMERAS, pw.EncodedImage(size=SIZE)),
            batch_size=BATCH * _FRAMES,
            device=case.device,
            episodes=range(case.episodes),
        )

    return cost_of(derive, case.episodes * LENGTH, table)


def _derived_dataset(case: Case) -> pw.WindowDataset:
    windows = delta_timestamps(_FRAMES, ("features",))
    return pw.WindowDataset(
        pw.Source(case.folder / _TABLE, episodes=range(case.episodes)),
        columns=[*windows, "observation.state"],
        delta_timestamps=windows,
        fps=FPS,
        boundary="pad",
        cache=pw.Cache(case.cache),
    )


def _check(case: Case) -> None:
    """A window's stored features must be far closer to the encoder's than those of the next window are."""
    row = case.episodes * LENGTH - 47
    window = case.dataset()[row]
    expected = _Encoder(case.device)({camera: window[camera].to(case.device) for camera in CAMERAS}).float().cpu()
    dataset = _derived_dataset(case)
    own, following = (torch.dist(dataset[at]["features"].float(), expected) for at in (row, row + 1))
    if not own < following / 4:
        raise click.ClickException("The derived features are not those that the encoder gives.")


@dataclass
class _Training:
    """Takes a step on each batch that it passes on."""

    loader: Iterable[Batch]
    features_of: Callable[[Batch], torch.Tensor]
    head: nn.Module
    optimizer: torch.optim.Optimizer

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.loader:
            actions = self.head(self.features_of(batch).flatten(1).float())
            loss = nn.functional.l1_loss(actions, batch["action"].flatten(1))
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            loss.item()  # which waits for the device
            yield batch


def _train(case: Case, seconds: float) -> dict[str, float]:
    head = nn.Sequential(nn.Linear(_FRAMES * len(CAMERAS) * _WIDTH, 256), nn.ReLU(), nn.Linear(256, ACTIONS * JOINTS))
    optimizer = torch.optim.AdamW(head.to(case.device).parameters(), fused=True)

    def training() -> _Training:
        if case.side == "derived":
            loader = pw.WindowLoader(_derived_dataset(case), BATCH, shuffle=True, device=case.device)
            return _Training(loader, lambda batch: batch["features"], head, optimizer)
        return _Training(case.loader(), _Encoder(case.device), head, optimizer)

    figures, _ = timed(training, 2, seconds)  # so that the loader has read ahead before the timing
    return figures


def run(root: Path, settings: Settings) -> dict[str, Any]:
    codec = settings.codecs[0]
    episodes = settings.episodes or _EPISODES
    folder = isolated(data.write_table, codec, root, data.files_for(episodes))
    cases = {side: Case(side, folder, _FRAMES, None, episodes, device=settings.device) for side in TITLES}
    remove_caches(root)
    cost = isolated(_derive, cases["seeking"])
    isolated(_check, cases["seeking"])
    rounds = []
    for _ in range(settings.rounds):
        found = {}
        for side, case in cases.items():
            prepare_cache(case)
            found[side] = isolated(_train, case, settings.seconds)
        for figures in found.values():
            figures["ratio"] = found["derived"]["rate"] / figures["rate"]
        rounds.append(found)
    remove_caches(root)
    sides = {side: summary([found[side] for found in rounds]) for side in cases}
    return {"about": f"{CODECS[codec][0]}, {settings.device}", "derive": cost, "sides": sides}


def _epochs_to_pay(side: str, results: dict[str, Any]) -> str:
    """By the clock, since the encoder may run on a GPU."""
    theirs, ours = (1000 / results["sides"][name]["rate"]["median"] for name in (side, "derived"))
    if theirs <= ours:
        return ""
    return f"{results['derive']['wall_ms'] / (theirs - ours):.2f}"


def render(results: dict[str, Any]) -> Iterator[str]:
    rows = [
        [
            TITLES[side],
            spread_text(figures["rate"]),
            spread_text(figures["ratio"]),
            median_text(figures["cpu_ms"]),
            _epochs_to_pay(side, results),
        ]
        for side, figures in results["sides"].items()
    ]
    header = ["", "Windows/s", "Derived over that", "CPU ms a window", "Epochs until `derive` pays"]
    yield table_text(f"Training a head on a frozen SqueezeNet ({results['about']})", header, rows)
    cost = results["derive"]
    yield (
        f"For each frame of three cameras, `derive` took {cost['wall_ms']:.1f} ms and {cost['cpu_ms']:.1f} ms of CPU. "
        f"It wrote {cost['kilobytes']:.2f} kB for {2 * len(CAMERAS) * _WIDTH / 1000:.2f} kB of features."
    )
