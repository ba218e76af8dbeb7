"""A table that has grown an episode at a time: what an append, a label, upkeep and opening it cost."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import paimon_windows as pw

from .measuring import isolated
from .tables import table_text
from .video.shapes import JOINTS

APPENDS = 2000
LABELLED = 1000
_YOUNG_APPENDS = 20
_FRAMES = 30
_COMPARED = 28  # appends, which is a whole number of the turns in which manifests are merged
_VIDEO = {"vcodec": "libx264", "preset": "ultrafast", "g": 30}


def _seconds(work: Callable[..., Any], *arguments: Any, **named: Any) -> float:
    start = time.perf_counter()
    work(*arguments, **named)
    return time.perf_counter() - start


def _writer(table: Path, videos: list[str], commit_every: int = 1) -> pw.EpisodeWriter:
    return pw.EpisodeWriter(table, fps=30, videos=videos, video_options=_VIDEO, commit_every=commit_every)


def _record(writer: pw.EpisodeWriter, videos: list[str]) -> float:
    """A short episode. Returns the seconds of ending it."""
    pictures = dict.fromkeys(videos, np.zeros((16, 16, 3), np.uint8))
    for action in np.random.default_rng().random((_FRAMES, JOINTS), np.float32):
        writer.add_frame({"action": action, "task": "watch", **pictures})
    return _seconds(writer.end_episode)


def _opening(table: Path) -> float:
    return _seconds(pw.WindowDataset, table, cache=pw.Cache(max_bytes=0))


def _files(table: Path) -> int:
    return sum(path.is_file() for path in table.parent.rglob("*"))


def measure(folder: Path, videos: list[str], rounds: int) -> dict[str, float]:
    young = folder / "young.db/arm"
    grown = folder / "grown.db/arm"
    whole = folder / "whole.db/arm"
    results: dict[str, float] = {}
    with _writer(young, videos) as first, _writer(grown, videos) as second, _writer(whole, videos, APPENDS) as third:
        for number in range(APPENDS):
            if number < _YOUNG_APPENDS:
                _record(first, videos)
            _record(second, videos)
            _record(third, videos)
        appends = [(_record(first, videos), _record(second, videos)) for _ in range(_COMPARED)]
    early, late = np.mean(appends, axis=0)
    results[f"An append after {_YOUNG_APPENDS}, s"] = early
    results[f"After {APPENDS:,}, s"] = late
    results["Files"] = _files(grown)
    results["Opening, s"] = _opening(grown)

    labels = {"episode_index": range(0, APPENDS, APPENDS // LABELLED), "success": [True] * LABELLED}
    results[f"Labelling {LABELLED:,} episodes, s"] = _seconds(pw.set_labels, grown, labels)
    results["`compact`, s"] = _seconds(pw.compact, grown)
    results["`expire`, s"] = _seconds(pw.expire, grown, older_than="0s")

    openings = [(_opening(grown), _opening(whole)) for _ in range(rounds + 2)]
    compacted, written_at_once = np.median(openings, axis=0)
    results["Files after that"] = _files(grown)
    results["Opening after that, s"] = compacted
    results["Opening a table that was written at once, s"] = written_at_once
    results["Labelling after that, s"] = _seconds(pw.set_labels, grown, labels)
    return results


def run(directory: Path, rounds: int) -> dict[str, dict[str, float]]:
    results = {}
    folder = directory / "single-appends"
    for title, videos in (("Numbers alone", []), ("With a tiny camera", ["top"])):
        shutil.rmtree(folder, ignore_errors=True)
        results[title] = isolated(measure, folder, videos, rounds)
    shutil.rmtree(folder)
    return results


def render(results: dict[str, dict[str, float]]) -> str:
    rows = []
    for name in next(iter(results.values())):
        rows.append([name, *(_figure_text(figures[name]) for figures in results.values())])
    return table_text(f"{APPENDS:,} single appends", ["", *results], rows)


def _figure_text(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.2g}"
