"""Runs one measurement in a process of its own, and takes its CPU time and memory."""

from __future__ import annotations

import multiprocessing
import statistics
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import psutil

T = TypeVar("T")

# Forked from a server that has done the imports, so that no time includes them.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "benchmarks.sides",
        "pypaimon.multimodal.window_dataset",
        "pypaimon.multimodal.table",
        "av",
        "benchmarks.video.sides",
        "pypaimon.multimodal.lerobot.dataset",
        "benchmarks.train.runs",
        "benchmarks.video.conversions",
        "benchmarks.video.features",
        "lerobot.datasets.lerobot_dataset",  # one that is not installed is passed over
    ]
)


def isolated(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, _CONTEXT) as pool:
        return pool.submit(function, *arguments).result()


def page_in(files: Iterable[Path]) -> None:
    """Gives every side a warm page cache, whatever ran before it."""
    buffer = bytearray(1 << 20)
    for path in files:
        with path.open("rb", 0) as file:
            while file.readinto(buffer):
                pass


def is_starting(loader: Any) -> bool:
    """Whether a `WindowLoader` still reads with threads, while its worker processes import on the same cores."""
    processes = getattr(getattr(loader, "_setup", None), "processes", None)
    return processes is not None and not processes.is_ready(waits=False)


def cpu_seconds() -> float:
    """Of this process and its descendants, also of those that have ended."""
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (own, *own.children(recursive=True)))


def peak_megabytes() -> float:
    """The peak resident memory of this process, and what its workers now hold privately."""
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return (peak + sum(child.memory_full_info().uss for child in psutil.Process().children(recursive=True))) / 1e6


def private_megabytes() -> float:
    """Resident memory without mapped files, which are the page cache and shared by all processes."""
    memory = psutil.Process().memory_info()
    return float(memory.rss - memory.shared) / 1e6


def summary(runs: Sequence[dict[str, float]]) -> dict[str, Any]:
    """The median, lowest and highest of each figure."""
    columns = {name: [run[name] for run in runs] for name in runs[0]}
    return {name: {"median": statistics.median(v), "low": min(v), "high": max(v)} for name, v in columns.items()}
