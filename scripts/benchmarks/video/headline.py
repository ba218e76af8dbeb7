"""Every loader on one job: two-frame windows of a table that is larger than the cache, on a local disk and on S3."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from paimon_windows.runtime.node import rank_cores

from ..measuring import isolated, summary
from ..s3 import distant_copy
from ..settings import Settings
from ..tables import if_measured, median_text, table_text
from . import conversions, data
from .checking import check_frames
from .conversions import Cost
from .shapes import CAMERAS, CODECS, EPISODES
from .sides import FIRST_EPOCHS, STORED, Case, installed, measure, prepare_cache, remove_caches, scale_model, title_of

_SIDES = ("stored", "uniform", "torchcodec", "small", "lerobot", "lance", "streaming", "first")
# Timed in every round and in this order, which keeps those close that are compared. The rest is timed once.
_REPEATED = ("small", "torchcodec", "stored", "stored from S3", "uniform")
_FRAMES = 2
_SHARE_WITHOUT_STORED_FRAMES = 0.3  # of the episodes, as that epoch is so much slower
_WORKERS_A_CORE_ON_S3 = {"torchcodec": 4, "small": 4, "lance": 2}  # their workers wait for each request

Figures = dict[str, float]


def _local_case(side: str, folder: Path, episodes: int) -> Case:
    if side == "first":
        episodes = math.ceil(episodes * _SHARE_WITHOUT_STORED_FRAMES)
    return Case(side, folder, _FRAMES, rank_cores(1), episodes)


def _cases(sides: Sequence[str], folder: Path, episodes: int, places: Sequence[str], stack: ExitStack) -> list[Case]:
    """The server lasts as long as the stack."""
    local = [_local_case(side, folder, episodes) for side in sides]
    cases = []
    if "local" in places:
        cases += local
    if "s3" in places:
        able = [case for case in local if case.side != "lerobot"]  # which reads its own format from a disk only
        s3 = stack.enter_context(distant_copy(folder, {case.store for case in able}))
        for case in able:
            cases.append(replace(case, s3=s3, workers=rank_cores(1) * _WORKERS_A_CORE_ON_S3.get(case.side, 1)))
    return [scale_model(case) for case in cases]


def _measure(case: Case, seconds: float) -> Figures:
    # In a uniform order nearly every frame is a request of its own, so an epoch from S3 could take long.
    is_whole_epoch = case.side in FIRST_EPOCHS and not (case.s3 and case.side == "uniform")
    prepare_cache(case)
    figures = isolated(measure, case, None if is_whole_epoch else seconds)
    rounded = {name: round(value, 2) for name, value in figures.items()}
    click.echo(f"{case.folder.name}, {case.name}, {case.workers} workers: {rounded}", err=True)
    return figures


def _one_round(cases: Sequence[Case], seconds: float) -> dict[str, Figures]:
    """With the ratios to the local torchcodec and to our local stored frames, where those take part."""
    found = {case.name: _measure(case, seconds) for case in cases}
    for figures in found.values():
        for base in {"torchcodec", "stored"} & set(found):
            figures[f"rate over {base}"] = figures["rate"] / found[base]["rate"]
            figures[f"steady_rate over {base}"] = figures["steady_rate"] / found[base]["steady_rate"]
    return found


def _compare(codec: str, root: Path, settings: Settings) -> dict[str, Any]:
    episodes = settings.episodes or EPISODES
    sides = installed(settings.chosen(_SIDES))
    folder = isolated(data.write_table, codec, root, data.files_for(episodes))
    costs = conversions.costs(folder, codec, episodes, sides)
    with ExitStack() as stack:
        stack.callback(remove_caches, root)
        cases = _cases(sides, folder, episodes, settings.places, stack)
        decibels = check_frames(cases)
        repeated = [case for name in _REPEATED for case in cases if case.name == name]
        others = [case for case in cases if case not in repeated]
        rounds = [_one_round(repeated + others, settings.seconds)]
        rounds += [_one_round(repeated, settings.seconds) for _ in range(settings.rounds - 1)]
    found = {}
    for case in cases:
        about = {"decibels": decibels[case.name], "workers": case.workers, "table": _table_and_cache(case)}
        found[case.name] = summary([each[case.name] for each in rounds if case.name in each]) | about
    return {"sides": found, "costs": costs}


def _table_and_cache(case: Case) -> str:
    if case.max_bytes is None:
        return str(case.episodes)
    return f"{case.episodes}, {case.max_bytes / 1e9:.2f}"


def run(root: Path, settings: Settings) -> dict[str, Any]:
    return {codec: _compare(codec, root, settings) for codec in settings.codecs}


def _epochs_to_pay(name: str, found: dict[str, Any]) -> str:
    """After which stored frames, in the same place, have saved the CPU time that their conversion takes more."""
    side, space, place = name.partition(" ")
    ours = found["sides"].get(f"stored{space}{place}")
    if ours is None or side in STORED:
        return ""
    saved = found["sides"][name]["cpu_ms"]["median"] - ours["cpu_ms"]["median"]
    if saved <= 0:
        return "never"
    spent = _one_off_ms("stored", found["costs"]) - _one_off_ms(side, found["costs"])
    return f"{max(spent, 0) / saved:.2f}"


def _one_off_ms(side: str, costs: dict[str, Cost]) -> float:
    """For each window of an epoch, which has a window for each frame."""
    return len(CAMERAS) * sum(costs[step]["cpu_ms"] for step in conversions.STEPS.get(side, ()))


_SPEED = {
    "Windows/s": if_measured("rate"),
    "Times the local torchcodec": if_measured("rate over torchcodec"),
    "Share of local stored frames": if_measured("rate over stored"),
    "Once started: windows/s": if_measured("steady_rate"),
    "Once started: times": if_measured("steady_rate over torchcodec"),
    "Once started: share": if_measured("steady_rate over stored"),
    "First batch, s": lambda figures: median_text(figures["first_batch"]),
}
_COST = {
    "Episodes, GB of cache": lambda figures: figures["table"],
    "GB open": if_measured("open_gb"),
    "kB fetched a window": if_measured("fetched_kb"),
    "Workers": lambda figures: str(figures["workers"]),
    "Cores busy": lambda figures: median_text(figures["cores"]),
    "Peak MB": lambda figures: median_text(figures["memory"]),
    "PSNR, dB": lambda figures: f"{figures['decibels']:.1f}",
    "CPU ms a window": lambda figures: median_text(figures["cpu_ms"]),
}


def render(results: dict[str, Any]) -> Iterator[str]:
    for codec, found in results.items():
        speeds = []
        costs = []
        for name, figures in found["sides"].items():
            speeds.append([title_of(name), *(cell(figures) for cell in _SPEED.values())])
            costs.append([title_of(name), *(cell(figures) for cell in _COST.values()), _epochs_to_pay(name, found)])
        yield table_text(f"{CODECS[codec][0]}: speed", ["", *_SPEED], speeds)
        yield table_text(f"{CODECS[codec][0]}: cost", ["", *_COST, "Epochs until stored frames pay"], costs)
