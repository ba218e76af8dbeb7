"""The video benchmark's comparisons. In each round the sides take turns, and a ratio is taken within its round."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ..measuring import isolated, summary
from ..tables import median_text, spread_text, table_text
from . import data, sides
from .checking import check_frames
from .shapes import CAMERAS, CODECS, EPISODES, LENGTH, SIZE
from .sides import TITLES, Case, installed, prepare_cache, remove_caches

PARTS = ("video", "video-cpu")
SECONDS = 2.0
WALL_EPISODES = 8
_PEERS = ("torchcodec", "lerobot", "pypaimon")
_RAW_BYTES = 3 * math.prod(SIZE) * EPISODES * LENGTH  # of one camera's file


class Bench:
    def __init__(self, root: Path, rounds: int):
        self._rounds = rounds
        self._root = root
        self._folders = {codec: isolated(data.write_table, codec, root) for codec in CODECS}

    def _measure(self, case: Case, seconds: float = SECONDS) -> dict[str, float]:
        prepare_cache(case)
        return isolated(sides.measure, case, None if case.side == "first" else seconds)

    def _compare(self, cases: Sequence[Case], rounds: int) -> dict[str, Any]:
        """Each side's figures, with its speed against torchcodec's in the same round."""
        remove_caches(self._root)
        runs: list[dict[str, dict[str, float]]] = [{} for _ in range(rounds)]
        for run, case in itertools.product(runs, cases):
            run[case.side] = self._measure(case)
            figures = {name: round(value, 2) for name, value in run[case.side].items()}
            click.echo(
                f"{case.folder.name}, {case.frames} frames, {case.side}, {case.workers} workers: {figures}", err=True
            )
        remove_caches(self._root)
        for run in runs:
            for figures in run.values():
                figures["cpu_ratio"] = run["torchcodec"]["cpu_ms"] / figures["cpu_ms"]
                figures["ratio"] = figures["rate"] / run["torchcodec"]["rate"]
        return {case.side: summary([run[case.side] for run in runs]) | {"workers": case.workers} for case in cases}

    def _best_workers(self, side: str, folder: Path) -> int | None:
        """By a short trial."""
        trials = [Case(side, folder, 2, count, WALL_EPISODES) for count in (2, 4)]
        return max(trials, key=lambda case: self._measure(case, 1)["rate"]).workers

    def wall(self) -> dict[str, Any]:
        peers = installed(_PEERS)
        for folder in self._folders.values():
            check_frames([Case(side, folder, 2, 0, WALL_EPISODES) for side in ("seeking", *peers)])
        tried = next(iter(self._folders.values()))
        workers = dict.fromkeys(("first", "later", "seeking"), self._best_workers("seeking", tried))
        workers |= {side: self._best_workers(side, tried) for side in peers}
        results = {}
        for (codec, folder), frames in itertools.product(self._folders.items(), (1, 2, 8)):
            cases = [Case(side, folder, frames, count, WALL_EPISODES) for side, count in workers.items()]
            results[f"{codec} {frames}"] = self._compare(cases, self._rounds)
        return results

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
    if part == "video":
        return bench.wall()
    return bench.cpu()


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
