"""Steps per second of a small CNN, fed by each side through the same transform."""

from __future__ import annotations

import shutil
import time
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import torch
from torch import nn

import paimon_windows as pw

from .measuring import isolated, page_in, summary
from .sides import Case
from .stores import write_stores
from .workloads import ACTIONS, BATCH, COMPONENTS, JPEG, WORKLOADS

STEPS = 120


def small_cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 8, 8), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.Conv2d(32, 64, 3, 2), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, ACTIONS * COMPONENTS)),
    )


def _train(case: Case, device: str, is_fed: bool = True) -> dict[str, float]:
    transform = pw.ImageTransform(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
    is_ours = case.side in ("warm", "blob")
    loader = (
        pw.WindowLoader(
            case.dataset({"image": transform}), BATCH, shuffle=True, num_workers=case.workers, device=device
        )
        if is_ours
        else case.loader()
    )
    if is_ours:
        for _ in case.loader():
            pass
    page_in(case.files())
    batches = chain.from_iterable(repeat(loader))
    batches = batches if is_fed else repeat(next(iter(loader)))
    model = small_cnn().to(device)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)

    def steps(count: int) -> tuple[float, float]:
        start = asked = time.perf_counter()
        waited = 0.0
        for batch in islice(batches, count):
            images = batch["image"] if is_ours else transform(batch["image"].to(device))
            waited += time.perf_counter() - asked
            loss = nn.functional.mse_loss(model(images[:, 0]), batch["action"].to(device).flatten(1))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            asked = time.perf_counter()
        loss.item()  # waits for the device
        return time.perf_counter() - start, waited

    steps(10)
    seconds, waited = steps(STEPS)
    return {"steps_per_second": STEPS / seconds, "waiting_share": waited / seconds}


def run(root: Path, rounds: int) -> dict[str, Any]:
    folder, device = write_stores(JPEG, root), "cuda" if torch.cuda.is_available() else "cpu"

    def case(side: str, workers: int | None = None) -> Case:
        return Case(side, WORKLOADS["1"], folder, root / "caches" / side, None, workers)

    cases = {side: case(side) for side in ("warm", "blob")}
    for side in ("hdf5", "hdf5-tuned", "raw-tuned"):
        trials = [case(side, workers) for workers in (0, 1, 2)]
        cases[side] = max(trials, key=lambda each: isolated(_train, each, device)["steps_per_second"])
    runs = [
        {side: isolated(_train, each, device) for side, each in cases.items()}
        | {"no loading": isolated(_train, cases["warm"], device, False)}
        for _ in range(rounds)
    ]
    shutil.rmtree(root / "caches")
    sides = {
        side: {**summary([run[side] for run in runs]), "workers": side in cases and cases[side].workers}
        for side in runs[0]
    }
    return {"device": device, "parameters": sum(each.numel() for each in small_cnn().parameters()), "sides": sides}
