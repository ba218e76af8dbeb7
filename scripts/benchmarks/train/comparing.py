"""Which runs the benchmark makes, and its tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import torch

from paimon_windows.runtime.node import rank_cores

from ..measuring import isolated
from ..s3 import distant_copy
from ..settings import Settings
from ..tables import table_text
from ..video import conversions, data
from ..video.checking import check_frames
from ..video.shapes import CODECS
from ..video.sides import TITLES, Case, installed, prepare_cache, remove_caches, scale_model, title_of
from .policies import POLICIES
from .runs import Run, loading, training

TOPICS = ("workers", "waiting")
_EPISODES = 80  # few enough for a GPU to get through a whole epoch
_EPISODES_A_WORKER = 2
_CACHED_EPISODES = 16


def _measure(function: Callable[[Run], Any], case: Case, seconds: float) -> Any:
    prepare_cache(case)
    figures = isolated(function, Run(case, seconds))
    click.echo(f"{case.folder.name}, {case.name}, {case.workers} {case.worker_type}: {_rounded(figures)}", err=True)
    return figures


def _rounded(figures: Any) -> Any:
    return {name: _rounded(each) for name, each in figures.items()} if isinstance(figures, dict) else round(figures, 3)


def _side(base: Case, side: str) -> Case:
    if side == "later":
        return replace(base, side=side, episodes=min(base.episodes, _CACHED_EPISODES))
    return replace(base, side=side)


def _by_workers(base: Case, sides: list[str], seconds: float) -> dict[str, Any]:
    """A first epoch is of a table that fits the cache here, and that is larger for more workers."""
    cores = rank_cores(1)
    counts = sorted({cores, *(2**power for power in range(cores.bit_length()))})
    kinds = [(side, "process") for side in sides]
    if "later" in sides:
        kinds.append(("later", "thread"))
    found: dict[str, Any] = {}
    for side, kind in kinds:
        for count in counts:
            case = replace(_side(base, side), workers=count, worker_type=kind)
            if side == "first":
                case = replace(case, episodes=min(base.episodes, count * _EPISODES_A_WORKER))
            found.setdefault(f"{side} {kind}", {})[count] = _measure(loading, case, seconds)
    return found


def _waiting(base: Case, sides: list[str], settings: Settings) -> dict[str, Any]:
    if settings.device == "cpu":
        base = replace(base, batch=2)
    cases = [scale_model(_side(base, side)) for side in sides]
    found = {}
    if "local" in settings.places:
        found |= {case.name: _measure(training, case, settings.seconds) for case in cases}
    ours = [case for case in cases if case.side in ("stored", "first")]
    if "s3" in settings.places and ours:
        with distant_copy(base.folder, {case.store for case in ours}) as s3:
            for case in ours:
                remote = scale_model(replace(case, s3=s3))
                found[remote.name] = _measure(training, remote, settings.seconds)
    return found


def _codec(codec: str, root: Path, episodes: int, settings: Settings) -> dict[str, Any]:
    sides = installed(settings.chosen(["stored", "first", "later", "torchcodec", "lerobot"]))
    if "later" in sides and codec != settings.codecs[0]:  # cached frames are the same for every codec
        sides.remove("later")
    folder = isolated(data.write_table, codec, root, data.files_for(episodes))
    conversions.costs(folder, codec, episodes, sides)
    batch = 32 if settings.device == "cuda" else 16
    base = Case("first", folder, 2, rank_cores(1), episodes, batch=batch, device=settings.device)
    check_frames([_side(base, side) for side in sides])
    found = {}
    if "workers" in settings.topics:
        found["workers"] = _by_workers(base, sides, settings.seconds)
    if "waiting" in settings.topics:
        found["waiting"] = _waiting(base, sides, settings)
    remove_caches(root)
    return found


def run(root: Path, settings: Settings) -> dict[str, Any]:
    if settings.device == "cuda" and not torch.cuda.device_count():
        raise click.ClickException("torch sees no GPU. Use a machine with one, or --device cpu.")
    episodes = settings.episodes or _EPISODES
    results = {codec: _codec(codec, root, episodes, settings) for codec in settings.codecs}
    return {"about": f"{settings.device}, {rank_cores(1)} cores, {episodes} episodes", "codecs": results}


def render(results: dict[str, Any]) -> Iterator[str]:
    for codec, found in results["codecs"].items():
        name = f"{CODECS[codec][0]} ({results['about']})"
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
                [
                    title_of(side),
                    *(f"{f['waiting']:.1%} ({f['rate']:,.1f} of {f['alone']:,.1f})" for f in each.values()),
                ]
                for side, each in sides.items()
            ]
            title = f"{name}: time spent waiting for data (windows/s, and those on a batch that stays on the device)"
            yield table_text(title, ["", *POLICIES], rows)
