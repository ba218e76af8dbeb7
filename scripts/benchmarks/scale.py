"""How time and memory grow with the table."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from torch.utils.data import DataLoader

import paimon_windows as pw
from paimon_windows.plan.frames import FrameIndex, Runs
from paimon_windows.plan.order import Grid, LaneOrder, epoch_key
from paimon_windows.plan.schedule import Position, Schedule, Share
from paimon_windows.plan.spec import WindowSpec
from paimon_windows.plan.windows import WindowIndex
from paimon_windows.table.paimon.plain_append import append

from .measuring import isolated, page_in, peak_megabytes, summary
from .peers import pypaimon_windows
from .sides import Case
from .stores import vectors, with_blobs, write_stores
from .throughput import fingerprint, measure
from .workloads import BATCH, COMPONENTS, JPEG, WORKLOADS

_KEYS = [("episode_index", "ascending"), ("frame_index", "ascending")]
_ROW_TRACKING = {"row-tracking.enabled": "true", "data-evolution.enabled": "true"}


def _written(folder: Path, name: str, parts: Callable[[], Iterable[pa.Table]], options: dict[str, str]) -> Path:
    if not (folder / "bench.db" / name / "snapshot").exists():
        append(folder, f"bench.{name}", parts(), options)
    return folder / "bench.db" / name


def _numbers() -> Iterator[pa.Table]:
    """20 million frames: 100 files of 1,000 episodes."""
    rows = np.arange(200_000)
    values = vectors(np.random.default_rng(0).integers(0, 16, (len(rows), COMPONENTS)).astype(np.float32))
    for file in range(100):
        yield pa.table(
            {"episode_index": file * 1000 + rows // 200, "frame_index": rows % 200, "state": values, "action": values}
        )


def _open(side: str, folder: Path, cache: Path) -> dict[str, float]:
    workload = WORKLOADS["none"]
    page_in(path for path in (folder / "bench.db").rglob("*") if path.is_file())
    before, start = psutil.Process().memory_info().rss / 1e6, time.perf_counter()
    is_ours = side != "pypaimon"
    dataset = (
        Case("warm", workload, folder, cache).dataset()
        if is_ours
        else pypaimon_windows(workload, {"warehouse": str(folder)})
    )
    opened, memory = time.perf_counter() - start, peak_megabytes()
    next(iter((pw.WindowLoader if is_ours else DataLoader)(dataset, BATCH, shuffle=True)))
    return {
        "open": opened,
        "memory": memory,
        "added": memory - before,
        "first_batch": time.perf_counter() - start,
        "batch_memory": peak_megabytes(),
    }


def opening(root: Path, rounds: int) -> dict[str, Any]:
    folder, cache = root / "twenty-million", root / "caches"
    _written(folder, "blob", _numbers, _ROW_TRACKING)
    runs: dict[str, list[dict[str, float]]] = {"first": [], "again": [], "pypaimon": []}
    for _ in range(rounds):
        shutil.rmtree(cache, ignore_errors=True)
        for side in runs:
            runs[side].append(isolated(_open, side, folder, cache))
    return {side: summary(each) for side, each in runs.items()}


def _repeated(folder: Path, times: int) -> Iterator[pa.Table]:
    """The benchmark's episodes over and over, under new numbers."""
    rows = pa.concat_tables(map(pq.read_table, (folder / "bench.db" / "inline").rglob("*.parquet"))).sort_by(_KEYS)
    for number in range(times * JPEG.episodes):
        part = rows.slice(number % JPEG.episodes * JPEG.length, JPEG.length)
        yield part.set_column(0, "episode_index", [[number] * JPEG.length])


def tenfold(root: Path, rounds: int) -> dict[str, Any]:
    """One frame a window, decoding every time."""
    small, large, workload = write_stores(JPEG, root), root / "tenfold", WORKLOADS["1"]
    _written(large, "inline", lambda: _repeated(small, 10), {})
    _written(large, "blob", lambda: map(with_blobs, _repeated(small, 10)), {})
    larger = replace(workload, footage=replace(JPEG, episodes=10 * JPEG.episodes))
    cases = {
        f"{side} {size}": Case(side, work, folder, root / "caches" / f"{side} {size}")
        for side in ("blob", "inline")
        for size, work, folder in (("1x", workload, small), ("10x", larger, large))
    }
    for case in cases.values():
        isolated(fingerprint, case)
    runs = [{name: isolated(measure, case, 3) for name, case in cases.items()} for _ in range(rounds)]
    return {name: summary([run[name] for run in runs]) for name in cases}


def _read_one_file(table: Path, cache: Path) -> dict[str, float]:
    before = psutil.Process().memory_info().rss / 1e6
    dataset = pw.WindowDataset(table, cache=pw.Cache(cache, decoded=False))
    for _ in zip(range(200), pw.WindowLoader(dataset, BATCH, shuffle=True), strict=False):
        pass
    files = [path.stat().st_size / 1e6 for path in table.rglob("data-*")]
    return {"largest_file": max(files), "bytes": sum(files), "added": peak_megabytes() - before}


def large_files(root: Path) -> dict[str, Any]:
    """Memory when the whole table is one split."""
    small, folder, results = write_stores(JPEG, root), root / "one-file", {}

    def whole(change: Callable[[pa.Table], pa.Table] = lambda rows: rows) -> list[pa.Table]:
        return [change(pa.concat_tables(_repeated(small, 5)).combine_chunks())]

    one_file = {"target-file-size": "2 gb"}
    keys = [name for name, _ in _KEYS]
    merged = folder / "bench.db" / "merged"
    if not merged.exists():
        for parts in (whole(), [next(_repeated(small, 1))]):  # the second commit updates an episode
            append(folder, "bench.merged", parts, {**one_file, "bucket": "1"}, keys)
    inline, blob = (
        _written(folder, "inline", whole, one_file),
        _written(folder, "blob", lambda: whole(with_blobs), one_file),
    )
    for table in (inline, blob, merged):
        results[table.name] = isolated(_read_one_file, table, root / "caches" / table.name)
    return results


def _billion() -> dict[str, float]:
    """5 million episodes of 200 windows in 10,000 splits. Rank 37 of 64 computes its batch of a step in mid-epoch."""
    before, start = psutil.Process().memory_info().rss / 1e6, time.perf_counter()
    episodes = np.arange(5_000_000)
    spec = WindowSpec({"x": (0,)}, "episode", "frame", 1, "drop", "error", {})
    runs = Runs(episodes, np.broadcast_to(0, episodes.shape), episodes * 200, np.broadcast_to(200, episodes.shape))
    index = WindowIndex(FrameIndex(runs, episodes, np.arange(10_001) * 100_000, spec), spec)
    pieces, built = index.pieces, time.perf_counter()
    index_memory = peak_megabytes() - before
    Path("/proc/self/clear_refs").write_text("5")  # the peak counts from here
    held = psutil.Process().memory_info().rss / 1e6
    grid = Grid(2048, 2048)
    order = LaneOrder(pieces, grid, epoch_key(0, 3))
    step = Schedule(order, grid, Position(3, 500_000_768, grid), Share(37, 64, 2048, False))[0]
    index.rows(index.anchors(step.windows), np.arange(16))
    figures = {"batch_seconds": time.perf_counter() - built, "batch_memory": peak_megabytes() - held}
    return {
        "windows": len(index),
        "index_seconds": built - start,
        "index_peak": index_memory,
        "index_held": held - before,
        **figures,
    }


def run(root: Path, rounds: int) -> dict[str, Any]:
    results = {
        "opening": opening(root, min(rounds, 3)),
        "tenfold": tenfold(root, rounds),
        "large_files": large_files(root),
        "billion": summary([isolated(_billion) for _ in range(rounds)]),
    }
    shutil.rmtree(root / "caches")
    return results
