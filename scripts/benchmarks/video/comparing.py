"""The video benchmark's comparisons. In each round the sides take turns, and a ratio is taken within its round."""

from __future__ import annotations

import itertools
import math
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from ..measuring import isolated, summary
from ..s3 import S3, delayed, seaweedfs
from ..tables import median_text, spread_text, table_text
from . import data, sides
from .shapes import CAMERAS, CODECS, EPISODES, LENGTH, SIZE
from .sides import PEERS, TITLES, Case, installed

PARTS = ("video", "video-cpu", "video-s3")
SECONDS = 2.0
WALL_EPISODES = 8
S3_DELAY_SECONDS = 0.03
_RAW_BYTES = 3 * math.prod(SIZE) * EPISODES * LENGTH  # of one camera's file


def check_pixels(folder: Path, peers: Sequence[str]) -> None:
    """Libraries round differently, but another frame of moving footage differs by more."""
    index, camera, case = 3 * LENGTH + 47, CAMERAS[1], Case("seeking", folder, 2, 0, WALL_EPISODES)
    ours, neighbour = (np.array(isolated(sides.glimpse, case, at, camera)) for at in (index, index + 1))
    for side in peers:
        pixels = isolated(sides.glimpse, replace(case, side=side), index, camera)
        if np.abs(ours - pixels).mean() >= min(2, np.abs(neighbour - pixels).mean()):
            raise click.ClickException(f"{side} gives other frames of {folder.name} than paimon_windows does.")


class Bench:
    def __init__(self, root: Path, rounds: int):
        self._rounds = rounds
        self._caches = root / "caches"
        self._folders = {codec: isolated(data.write_table, codec, root) for codec in CODECS}

    def _measure(self, case: Case, seconds: float = SECONDS) -> dict[str, float]:
        if case.side == "first" or (case.s3 and case.side == "seeking"):
            shutil.rmtree(case.cache, ignore_errors=True)
        elif case.side in ("later", "packed") and not case.cache.exists():
            isolated(sides.measure, replace(case, workers=2), None)
        os.sync()  # so that no side pays for another's writes
        return isolated(sides.measure, case, None if case.side == "first" else seconds)

    def _compare(self, cases: Sequence[Case], rounds: int) -> dict[str, Any]:
        """Each side's figures, with its speed against torchcodec's in the same round."""
        shutil.rmtree(self._caches, ignore_errors=True)
        runs: list[dict[str, dict[str, float]]] = [{} for _ in range(rounds)]
        for run, case in itertools.product(runs, cases):
            run[case.side] = self._measure(case)
            figures = {name: round(value, 2) for name, value in run[case.side].items()}
            click.echo(
                f"{case.folder.name}, {case.frames} frames, {case.side}, {case.workers} workers: {figures}", err=True
            )
        shutil.rmtree(self._caches, ignore_errors=True)
        for run in runs:
            for figures in run.values():
                figures["cpu_ratio"] = run["torchcodec"]["cpu_ms"] / figures["cpu_ms"]
                figures["ratio"] = figures["rate"] / run["torchcodec"]["rate"]
        return {case.side: summary([run[case.side] for run in runs]) | {"workers": case.workers} for case in cases}

    def wall(self, s3: S3 | None) -> dict[str, Any]:
        names = (
            ["first", "seeking", "torchcodec", "pypaimon"] if s3 else ["first", "later", "seeking", *installed(PEERS)]
        )
        results, workers = {}, {}
        for codec, folder in self._folders.items():
            if not s3:
                check_pixels(folder, installed(PEERS))
            for side in set(names) - set(workers):  # a short trial finds each one's best number
                like = "seeking" if side not in PEERS else side
                trials = [Case(like, folder, 2, count, WALL_EPISODES, s3=s3) for count in ((4, 8) if s3 else (2, 4))]
                workers[like] = workers.get(like) or max(trials, key=lambda c: self._measure(c, 1)["rate"]).workers
                workers[side] = workers[like]
            for frames in (1, 2, 8):
                cases = [Case(side, folder, frames, workers[side], WALL_EPISODES, s3=s3) for side in names]
                results[f"{codec} {frames}"] = self._compare(cases, self._rounds)
        return results

    def over_s3(self) -> dict[str, Any]:
        with seaweedfs(self._caches.parent) as s3, delayed(s3, S3_DELAY_SECONDS) as slow:
            for folder in self._folders.values():
                s3.upload(folder)
            return self.wall(slow)

    def cpu(self) -> dict[str, Any]:
        results = {}
        for codec, folder in self._folders.items():
            case = Case("torchcodec", folder, 1, 0, cameras=CAMERAS[:1])
            results[f"{codec} 1"] = self._compare([replace(case, side="seeking"), case], self._rounds)
            case = replace(case, frames=2)
            ours = [replace(case, side="first"), replace(case, side="packed", max_bytes=_RAW_BYTES // 5)]
            results[f"{codec} 2"] = self._compare([*ours, case], self._rounds)
        return results


def run(part: str, root: Path, rounds: int) -> dict[str, Any]:
    bench = Bench(root, rounds)
    return (lambda: bench.wall(None), bench.cpu, bench.over_s3)[PARTS.index(part)]()


def render(part: str, results: dict[str, Any]) -> Iterator[str]:
    def by_side(title: str, cell: Callable[[dict[str, Any]], str]) -> str:
        header = [f"{CODECS[name.split()[0]][0]}: {name.split()[1]}" for name in results]
        present = [side for side in TITLES if any(side in each for each in results.values())]
        rows = [
            [TITLES[side], *(cell(each[side]) if side in each else "" for each in results.values())] for side in present
        ]
        return table_text(f"{part}: {title}", ["Frames of a window", *header], rows)

    yield by_side("windows per second (workers)", lambda f: f"{spread_text(f['rate'])} ({f['workers']})")
    yield by_side("times torchcodec's windows per second", lambda f: spread_text(f["ratio"]))
    yield by_side(
        "CPU ms for each window, and torchcodec's over that",
        lambda f: f"{median_text(f['cpu_ms'])}, {spread_text(f['cpu_ratio'])}",
    )
    names = "first_batch", "seconds", "memory"
    yield by_side(
        "seconds to the first batch / seconds timed / peak MB", lambda f: " / ".join(median_text(f[n]) for n in names)
    )
