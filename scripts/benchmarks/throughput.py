"""Windows per second of every side, after a check that all give the same values."""

from __future__ import annotations

import os
import shutil
import time
from dataclasses import replace
from itertools import chain, islice, product, repeat
from pathlib import Path
from typing import Any

import click
import numpy as np

from paimon_windows.digests import digest

from .measuring import cpu_seconds, is_starting, isolated, page_in, peak_megabytes, private_megabytes, summary
from .s3 import S3
from .sides import BASES, LIMITS, OURS, Case, sides_of
from .workloads import BATCH, Workload

SECONDS = 1.5
_WARM_UP_SECONDS = 0.3


def warm_cache(case: Case) -> None:
    """Two epochs, since frames that are cheap to decode are kept from their second read on."""
    loader = case.loader()
    for _ in chain(loader, loader):
        pass


def fingerprint(case: Case) -> str:
    """Of the pixels and numbers of one batch. Those of our sides that are timed with a warm cache fill it first."""
    workload = case.workload
    if case.side == "warm" or (case.side in ("blob", "inline") and workload.footage.encoding != "h264"):
        warm_cache(case)
    (batch,) = case.stock_loader(sampler=np.random.default_rng(0).integers(len(workload.anchors), size=BATCH).tolist())
    if case.side in OURS and workload.footage.encoding == "raw":
        batch["image"] = batch["image"].movedim(-1, -3)
    return digest(*(batch[name].numpy() for name in workload.offsets))


def measure(case: Case, seconds: float = SECONDS) -> dict[str, float]:
    """A first epoch counts whole, from the open on. Other sides are timed for a while, once they are under way."""
    page_in(case.files())
    cpu, start, count = cpu_seconds(), time.perf_counter(), 0
    loader = case.loader()
    batches = iter(loader) if case.side == "cold" else chain.from_iterable(repeat(loader))
    count += len(next(batches)["state"])
    first_batch = time.perf_counter() - start
    if case.side != "cold":
        # Long enough to use up what workers have read ahead.
        for _ in range(0 if case.side in LIMITS else 3):
            next(batches)
        while time.perf_counter() - start - first_batch < _WARM_UP_SECONDS:
            next(batches)
        while is_starting(loader):
            list(islice(batches, 12))
        cpu, start, count = cpu_seconds(), time.perf_counter(), 0
    for step, batch in enumerate(batches, 1):
        count += len(batch["state"])
        # Workers finish in turns, so the count stops at a multiple of any number of them.
        if case.side != "cold" and step % 6 == 0 and time.perf_counter() - start > seconds:
            break
    elapsed, cpu = time.perf_counter() - start, cpu_seconds() - cpu
    return {
        "rate": count / elapsed,
        "cpu_ms": 1000 * cpu / count,
        "memory": peak_megabytes(),
        "private": private_megabytes(),
        "first_batch": first_batch,
    }


def compare(workload: Workload, folder: Path, s3: S3 | None, rounds: int, only: tuple[str, ...]) -> dict[str, Any]:
    caches = folder.parent / "caches"
    shutil.rmtree(caches, ignore_errors=True)
    sides = [side for side in sides_of(workload, s3 is not None) if not only or side in only]
    cases = {side: Case(side, workload, folder, caches / side, s3) for side in sides}
    prints = {side: isolated(fingerprint, case) for side, case in cases.items() if side not in LIMITS}
    if len(set(prints.values())) > 1:
        raise click.ClickException(f"The sides give different values for {workload.title}: {prints}")

    def run(case: Case) -> dict[str, float]:
        shutil.rmtree(caches / "cold", ignore_errors=True)
        os.sync()  # so that no side pays for another's writes
        return isolated(measure, case)

    # A first round, which is not counted for them, finds each peer's best number of workers.
    for side in sides:
        if side not in (*OURS, *LIMITS):
            trials = [replace(cases[side], workers=count) for count in ((2, 3) if side == "pypaimon" else (0, 2, 3))]
            cases[side] = max(trials, key=lambda case: isolated(measure, case, SECONDS / 3)["rate"])
    runs: dict[str, list[dict[str, float]]] = {side: [] for side in sides}
    for _ in range(rounds):
        for side, case in cases.items():
            runs[side].append(run(case))
    for side, base in product(sides, set(BASES) & set(sides)):
        for own, theirs in zip(runs[side], runs[base], strict=True):
            own[f"over {base}"] = own["rate"] / theirs["rate"]  # within a round, since the machine's speed drifts
    results = {side: {**summary(runs[side]), "workers": cases[side].workers} for side in sides}
    for side in set(sides) & set(OURS):
        results[side]["disk"] = sum(path.stat().st_size for path in (caches / side).glob("*/v*/*")) / 1e6
    shutil.rmtree(caches, ignore_errors=True)
    return results
