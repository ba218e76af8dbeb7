"""Steps per second of a small CNN, fed by each side through the same resized crop and jitter, and an exact resume."""

from __future__ import annotations

import shutil
import time
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import click
import torch
from torch import nn

import paimon_windows as pw
from paimon_windows.digests import digest

from . import transforms
from .measuring import isolated, page_in, summary
from .sides import Case
from .stores import write_stores
from .throughput import warm_cache
from .workloads import ACTIONS, BATCH, COMPONENTS, JPEG, WORKLOADS

STEPS = 120


def small_cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 8, 8), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.Conv2d(32, 64, 3, 2), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, ACTIONS * COMPONENTS)),
    )


def _step(
    model: nn.Module, optimizer: torch.optim.Optimizer, images: torch.Tensor, actions: torch.Tensor
) -> torch.Tensor:
    loss = nn.functional.mse_loss(model(images[:, 0]), actions.to(images.device).flatten(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


def _weights_after(case: Case, device: str, steps: int, checkpoint: Path) -> str:
    """Trains on from `checkpoint`, if there is one, and saves it again."""
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    dataset, model = case.dataset({"image": transforms.ours(transforms.AUGMENT)}), small_cnn().to(device)
    loader, optimizer = (
        pw.WindowLoader(dataset, BATCH, shuffle=True, device=device),
        torch.optim.Adam(model.parameters()),
    )
    parts: list[Any] = [model, optimizer, loader]
    if checkpoint.exists():
        for part, state in zip(parts, torch.load(checkpoint), strict=True):
            part.load_state_dict(state)
    for batch in islice(chain.from_iterable(repeat(loader)), steps):
        _step(model, optimizer, batch["image"], batch["action"])
    torch.save([part.state_dict() for part in parts], checkpoint)
    return digest(*(weights.detach().cpu().numpy() for weights in model.parameters()))


def _check_resume(case: Case, device: str) -> str:
    """The run crosses an epoch's end, and each of its parts is a process of its own."""
    first, rest = 111, 289
    case.cache.mkdir(parents=True, exist_ok=True)
    unbroken = isolated(_weights_after, case, device, first + rest, case.cache / "unbroken.pt")
    stopped, resumed = (isolated(_weights_after, case, device, n, case.cache / "stopped.pt") for n in (first, rest))
    if resumed != unbroken or stopped == unbroken:
        raise click.ClickException("A stopped and resumed run did not end with the weights of an unbroken one.")
    return f"Stopped after {first} of {first + rest} steps and resumed, it ends with the same weights, bit for bit."


def _train(case: Case, device: str, is_fed: bool = True) -> dict[str, float]:
    transform = transforms.ours(transforms.AUGMENT)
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
            loss = _step(model, optimizer, images, batch["action"])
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
    isolated(warm_cache, cases["warm"])
    for side in ("hdf5", "hdf5-tuned", "raw-tuned"):
        trials = [case(side, workers) for workers in (0, 1, 2)]
        cases[side] = max(trials, key=lambda each: isolated(_train, each, device)["steps_per_second"])
    runs = [
        {side: isolated(_train, each, device) for side, each in cases.items()}
        | {"no loading": isolated(_train, cases["warm"], device, False)}
        for _ in range(rounds)
    ]
    resume = _check_resume(cases["warm"], device)
    shutil.rmtree(root / "caches")
    sides = {
        side: {**summary([run[side] for run in runs]), "workers": side in cases and cases[side].workers}
        for side in runs[0]
    }
    parameters = sum(each.numel() for each in small_cnn().parameters())
    return {"device": device, "parameters": parameters, "sides": sides, "resume": resume}
