"""One measurement of one side, in a process of its own."""

from __future__ import annotations

import math
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat

import psutil
import torch

import paimon_windows as pw

from .. import transforms
from ..measuring import page_in
from ..video.shapes import CAMERAS
from ..video.sides import FIRST_EPOCHS, Case, require_stored_frames
from .policies import POLICIES, Batch, training_step

_ROUNDS = 3


@dataclass(frozen=True)
class Run:
    case: Case
    seconds: float  # of each timing that is not a whole epoch

    @property
    def device(self) -> torch.device:
        return torch.device(self.case.device)

    def batches(self, augments: bool) -> Iterable[Batch]:
        """On the device. A peer's frames go through our transform there, as that is faster than torchvision's."""
        dtype = torch.bfloat16 if self.device.type == "cuda" else torch.float32
        transform = dict.fromkeys(CAMERAS if augments else (), transforms.ours(transforms.AUGMENT, dtype))
        loader = self.case.loader(transform)
        return loader if isinstance(loader, pw.WindowLoader) else _OnDevice(loader, transform, self.device)

    def wait_for_device(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()


@dataclass
class _OnDevice:
    loader: Iterable[Batch]
    transform: dict[str, Callable[[torch.Tensor], torch.Tensor]]
    device: torch.device

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.loader:
            moved = {
                name: batch[name].to(self.device, non_blocking=True)
                for name in ("observation.state", "action", *CAMERAS)
            }
            yield moved | {name: function(moved[name]) for name, function in self.transform.items()}


def _endless(batches: Iterable[Batch]) -> Iterator[Batch]:
    return chain.from_iterable(repeat(batches))


def _rate(run: Run, batches: Iterable[Batch], step: Callable[[Batch], None], seconds: float, turn: int = 1) -> float:
    """Windows a second. Workers finish in turns, so the count stops at a multiple of `turn` steps."""
    start, count = run.wait_for_device(), 0
    for number, batch in enumerate(batches, 1):
        step(batch)
        count += len(batch["action"])
        if number % turn == 0 and time.perf_counter() - start > seconds:
            break
    return count / (run.wait_for_device() - start)


def _prepare(run: Run) -> None:
    page_in(run.case.files())
    torch.ones(1, device=run.device)  # starting CUDA is no part of loading


def loading(run: Run) -> dict[str, float]:
    """Without a model. A first epoch counts whole, from its first batch on."""
    _prepare(run)
    loader = run.batches(augments=False)
    is_epoch, workers = run.case.side in FIRST_EPOCHS, run.case.workers or 1
    batches = iter(loader) if is_epoch else _endless(loader)
    next(batches)
    if not is_epoch:  # the first steps were read side by side, or touch fresh memory
        _rate(run, batches, id, run.seconds / 2 if run.case.side == "later" else 0, workers)
    clock, own = time.perf_counter(), time.process_time()
    rate = _rate(run, batches, id, math.inf if is_epoch else run.seconds, 1 if is_epoch else workers)
    count = rate * (time.perf_counter() - clock)
    figures = {"rate": rate, "trainer_cpu_ms": 1000 * (time.process_time() - own) / count}
    children = psutil.Process().children(recursive=True)
    figures["worker_mb"] = max((each.memory_full_info().uss for each in children), default=0) / 1e6
    require_stored_frames(run.case, loader)
    return figures


def training(run: Run) -> dict[str, dict[str, float]]:
    """For each policy: its rate, that on a batch which stays on the device, and the share of time between the two."""
    _prepare(run)
    loader, results = run.batches(augments=True), {}
    is_epoch, is_cached = run.case.side in FIRST_EPOCHS, run.case.side == "later"
    batches = iter(loader) if is_epoch else _endless(loader)
    resident = {name: values.clone() for name, values in next(batches).items()}
    on_gpu, workers = run.device.type == "cuda", run.case.workers or 1
    for policy in POLICIES:
        step = training_step(policy, run.device)
        _rate(run, repeat(resident), step, 0, 5 if on_gpu else 2)  # which warms up
        pairs = []
        for _ in range(_ROUNDS if is_cached and on_gpu else 1):
            alone = _rate(run, repeat(resident), step, run.seconds / 2)
            if is_epoch:  # from an empty cache, to the epoch's end or for five times as long as the others
                loader.set_epoch(loader.epoch + 1)
                shutil.rmtree(run.case.cache, ignore_errors=True)
                batches = iter(loader)
                next(batches)
            else:  # past what the workers have read ahead meanwhile
                for batch in islice(batches, (4 if is_cached else 2) * workers):
                    if on_gpu:
                        step(batch)
            turn = workers if on_gpu and not is_epoch else 1
            pairs.append((_rate(run, batches, step, run.seconds * (5 if is_epoch else 1), turn), alone))
        rate, alone = sorted(pairs, key=lambda pair: pair[0] / pair[1])[len(pairs) // 2]
        results[policy] = {"rate": rate, "alone": alone, "waiting": 1 - rate / alone}
    require_stored_frames(run.case, loader)
    return results
