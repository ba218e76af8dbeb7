"""Which runs the benchmark makes, and its tables."""

from __future__ import annotations

import math
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click
import torch

from paimon_windows.runtime.node import rank_cores

from ..measuring import isolated
from ..tables import table_text
from ..video import data
from ..video.comparing import check_pixels
from ..video.shapes import CODECS
from ..video.shapes import EPISODES as EPISODES_A_FILE
from ..video.sides import TITLES, Case, installed
from .runs import CACHE_BYTES, EPISODES, Run, loading, training

TOPICS = ("epoch", "workers", "waiting")
_SHARE_A_WORKER = 1 / 280  # two episodes
_TRAINING_SHARE = 0.15  # so that a GPU gets through a whole epoch
_CACHED_EPISODES = 16


@dataclass(frozen=True)
class Options:
    device: str
    codecs: Sequence[str]
    topics: Sequence[str]
    share: float
    seconds: float


def _measure(function: Callable[[Run], Any], run: Run) -> Any:
    os.sync()  # so that no side pays for another's writes
    figures, case = isolated(function, run), run.case
    click.echo(f"{case.folder.name}, {case.side}, {case.workers} {case.worker_type}: {_rounded(figures)}", err=True)
    if case.side == "first":
        shutil.rmtree(case.cache)
    return figures


def _rounded(figures: Any) -> Any:
    return {name: _rounded(each) for name, each in figures.items()} if isinstance(figures, dict) else round(figures, 3)


def _codec(folder: Path, options: Options, is_first: bool) -> dict[str, Any]:
    """Cached frames are the same for every codec, and so are measured for the first alone."""
    cores, peers, found = rank_cores(1), installed(["torchcodec", "lerobot"]), {}
    batch = 32 if options.device == "cuda" else 16
    base = Case("first", folder, 2, cores, batch=batch, device=options.device, worker_type="auto")
    check_pixels(folder, peers)

    def run(side: str, share: float, **changes: Any) -> Run:
        if side == "later":
            return Run(replace(base, side=side, episodes=_CACHED_EPISODES, **changes), options.seconds)
        return Run(replace(base, side=side, episodes=math.ceil(EPISODES * share), **changes), options.seconds, share)

    def with_workers(side: str, kind: str, count: int) -> Run:
        """Our first epoch is of a table that fits the cache here, and that is larger for more workers."""
        chosen = run(side, min(options.share, count * _SHARE_A_WORKER), workers=count, worker_type=kind)
        return replace(chosen, share=None)

    if "epoch" in options.topics:
        found["epoch"] = {side: _measure(loading, run(side, options.share)) for side in (*peers, "first")}
    if "workers" in options.topics:
        counts = sorted({cores, *(2**power for power in range(cores.bit_length()))})
        ours = [("first", "process"), *([("later", "process"), ("later", "thread")] * is_first)]
        found["workers"] = {
            f"{side} {kind}": {count: _measure(loading, with_workers(side, kind, count)) for count in counts}
            for side, kind in [*ours, *((peer, "process") for peer in peers)]
        }
    if "waiting" in options.topics:
        share, batch = min(options.share, _TRAINING_SHARE), batch if options.device == "cuda" else 2
        sides = ["first", *(["later"] * is_first), *peers]
        found["waiting"] = {side: _measure(training, run(side, share, batch=batch)) for side in sides}
    return found


def run(root: Path, options: Options) -> dict[str, Any]:
    if options.device == "cuda" and not torch.cuda.device_count():
        raise click.ClickException("torch sees no GPU. Use a machine with one, or --device cpu.")
    files, results = math.ceil(EPISODES * options.share / EPISODES_A_FILE), {}
    for codec in options.codecs:
        shutil.rmtree(root / "caches", ignore_errors=True)
        results[codec] = _codec(isolated(data.write_table, codec, root, files), options, codec == options.codecs[0])
    shutil.rmtree(root / "caches", ignore_errors=True)
    about = f"{math.ceil(EPISODES * options.share)} episodes, {CACHE_BYTES * options.share / 1e9:.3g} GB of cache"
    return {"about": f"{options.device}, {rank_cores(1)} cores, {about}", "codecs": results}


def render(results: dict[str, Any]) -> Iterator[str]:
    for codec, found in results["codecs"].items():
        name = CODECS[codec][0]
        if sides := found.get("epoch"):
            rates = {side: each["whole_rate" if side == "first" else "rate"] for side, each in sides.items()}
            rows = [
                [TITLES[side], f"{rates[side]:,.0f}", f"{rates['first'] / rates[side]:.1f}"]
                + [f"{each[figure]:.2f}" if figure in each else "" for figure in ("cpu_ms", "first_batch", "decodes")]
                for side, each in sides.items()
            ]
            header = ["", "Windows/s", "Ours over that", "CPU ms a window", "First batch, s", "Decodes a camera"]
            yield table_text(f"{name}: loading alone ({results['about']})", header, rows)
        if sides := found.get("workers"):
            rows = [
                [f"{TITLES[side.split()[0]]}, {side.split()[1]} workers"]
                + [f"{f['rate']:,.0f} ({f['trainer_cpu_ms']:.3f}, {f['worker_mb']:.0f})" for f in by_count.values()]
                for side, by_count in sides.items()
            ]
            title = f"{name}: windows/s (CPU ms a window in the trainer's process, MB of a worker's own)"
            yield table_text(title, ["Workers", *map(str, next(iter(sides.values())))], rows)
        if sides := found.get("waiting"):
            rows = [
                [TITLES[side], *(f"{f['waiting']:.1%} ({f['rate']:,.1f} of {f['alone']:,.1f})" for f in each.values())]
                for side, each in sides.items()
            ]
            title = f"{name}: time spent waiting for data (windows/s, and those on a batch that stays on the device)"
            yield table_text(title, ["", *sides["first"]], rows)
