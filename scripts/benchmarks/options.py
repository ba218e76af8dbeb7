"""What joins, anchors, weights and the orders cost, on tables of numbers alone."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa

import paimon_windows as pw
from paimon_windows.table.paimon.plain_append import append

from .measuring import cpu_seconds, isolated, page_in, peak_megabytes, summary
from .stores import vectors
from .tables import median_text, spread_text, table_text
from .workloads import ACTIONS, BATCH, COMPONENTS

SIZES = (1_000, 10_000, 100_000)  # episodes of five seconds
FRAMES, SAMPLES, FILE_EPISODES = 150, 1000, 1000  # so at 30 Hz and 200 Hz
WORLD_SIZES = (8, 1024)
_WARM_UP_STEPS, _SECONDS = 1000, 1.0
TITLES = {
    "plain": "Numbers alone",
    "lookup": "With a lookup",
    "stream": "With ten samples of a stream",
    "anchors": "`anchors`",
    "weights": "`weights` by episode",
    "weight column": "`weights` in a column",
    "per episode": "`windows_per_episode`",
    "uniform": '`shuffle="uniform"`',
}


def _parts(episodes: int, length: int, columns: Callable[[np.ndarray], dict[str, Any]]) -> Iterator[pa.Table]:
    """Files in which every episode has `length` rows. `columns` makes their values of each row's number in it."""
    episode, number = np.divmod(np.arange(FILE_EPISODES * length), length)
    values = columns(number)
    for first in range(0, episodes, FILE_EPISODES):
        yield pa.table({"episode_index": first + episode, **values})


def write_tables(episodes: int, root: Path) -> Path:
    folder, random = root / f"joins-{episodes}", np.random.default_rng(0)

    def times(number: np.ndarray, length: int) -> np.ndarray:
        return number * (5 * 10**9 // length) + random.integers(10**6, size=len(number))

    def frames(number: np.ndarray) -> dict[str, Any]:
        numbers = vectors(random.integers(0, 16, (len(number), COMPONENTS)).astype(np.float32))
        phase = number // 30  # a new one every second
        return {"frame_index": number, "t": times(number, FRAMES), "state": numbers, "action": numbers, "phase": phase}

    def joints(number: np.ndarray) -> dict[str, Any]:
        return {"t": times(number, SAMPLES), "joints": vectors(np.ones((len(number), 7), np.float32))}

    def labels(number: np.ndarray) -> dict[str, Any]:
        return {"score": random.random(len(number), np.float32)}

    for length, columns in ((FRAMES, frames), (SAMPLES, joints), (1, labels)):
        if not (folder / "bench.db" / columns.__name__ / "snapshot").exists():
            append(folder, f"bench.{columns.__name__}", _parts(episodes, length, columns))
    return folder / "bench.db"


def _dataset(case: str, tables: Path, episodes: int, cache: Path) -> pw.WindowDataset:
    join, arguments = None, {"columns": ["state", "action"], "frame_offsets": {"action": range(ACTIONS)}}
    if case == "lookup":
        join = pw.Join(tables / "labels", "episode_index")
        arguments["columns"].append("score")
    elif case == "stream":
        join = pw.Join(tables / "joints", "episode_index", time_key="t", time_unit="ns")
        arguments["columns"].append("joints")
        arguments |= {"time_key": "t", "time_unit": "ns", "delta_timestamps": {"joints": np.arange(-9, 1) / 200}}
    elif case == "weights":
        arguments["weights"] = {episode: 1 + episode % 5 for episode in range(episodes)}
    arguments |= {
        "anchors": {"anchors": "phase IN (0, 2, 3)"},
        "weight column": {"weights": "phase"},
        "per episode": {"windows_per_episode": 16},
    }.get(case, {})
    return pw.WindowDataset(pw.Source(tables / "frames", join=join), cache=pw.Cache(cache), **arguments)


def _rate(case: str, tables: Path, episodes: int, cache: Path) -> float:
    shuffle = "uniform" if case == "uniform" else True
    batches = chain.from_iterable(
        repeat(pw.WindowLoader(_dataset(case, tables, episodes, cache), BATCH, shuffle=shuffle))
    )
    for _ in islice(batches, _WARM_UP_STEPS):
        pass
    start, steps = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < _SECONDS:
        steps += len(list(islice(batches, 256)))
    return steps * BATCH / seconds


def _cost(call: Callable[[], Any]) -> dict[str, float]:
    memory, cpu, start = psutil.Process().memory_info().rss / 1e6, cpu_seconds(), time.perf_counter()
    call()
    return {"seconds": time.perf_counter() - start, "cpu": cpu_seconds() - cpu, "memory": peak_megabytes() - memory}


def _opening(case: str, tables: Path, episodes: int, cache: Path) -> dict[str, float]:
    shutil.rmtree(cache, ignore_errors=True)
    page_in(path for path in tables.rglob("*") if path.is_file())
    return _cost(partial(_dataset, case, tables, episodes, cache))


def _planning(tables: Path, episodes: int, cache: Path) -> dict[str, float]:
    loader = pw.WindowLoader(_dataset("plain", tables, episodes, cache), BATCH, shuffle=True, rank=0, world_size=8)
    return _cost(loader.plan)


def _mixing(tables: Path, episodes: int, cache: Path, world_size: int) -> dict[str, float]:
    """One rank's first 600 steps."""
    mixture = pw.Mixture([_dataset("plain", tables, episodes, cache)] * 2, [1, 2], epoch_length=10**8)
    loader = pw.WindowLoader(mixture, BATCH, shuffle=True, rank=3, world_size=world_size)
    return _cost(lambda: sum(1 for _ in islice(loader, 600)))


def run(root: Path, rounds: int) -> dict[str, Any]:
    rates: dict[str, Any] = {}
    costs: dict[str, Any] = {}
    for episodes in SIZES:
        given = isolated(write_tables, episodes, root), episodes, root / "caches"

        def measure(
            title: str, function: Callable[..., dict[str, float]], *arguments: Any, size: int = episodes
        ) -> None:
            costs.setdefault(title, {})[str(size)] = summary([isolated(function, *arguments) for _ in range(rounds)])

        for case in ("plain", "stream"):
            measure(f"Opening with an empty cache: {TITLES[case].lower()}", _opening, case, *given)
        measure("`plan()` for 8 ranks", _planning, *given)
        if episodes != SIZES[1]:
            runs = [{case: isolated(_rate, case, *given) for case in TITLES} for _ in range(rounds + 1)][1:]
            rates[str(episodes)] = {
                case: summary([{"rate": each[case], "share": each[case] / each["plain"]} for each in runs])
                for case in TITLES
            }
        for world_size in WORLD_SIZES if episodes == SIZES[0] else ():
            measure(f"A mixture's first 600 steps on {world_size:,} ranks", _mixing, *given, world_size)
    shutil.rmtree(root / "caches")
    return {"rates": rates, "costs": costs}


def render(results: dict[str, Any]) -> str:
    rates, sizes = results["rates"], [f"{size:,} episodes" for size in SIZES]
    by_case = [
        [title, *(f"{median_text(each[case]['rate'])}, {spread_text(each[case]['share'])}" for each in rates.values())]
        for case, title in TITLES.items()
    ]
    costs = [
        [
            title,
            *(
                f"{median_text(f['seconds'])} / {median_text(f['memory'])}" if (f := each.get(str(size))) else ""
                for size in SIZES
            ),
        ]
        for title, each in results["costs"].items()
    ]
    return "\n\n".join(
        [
            table_text(
                "Windows per second, and their share of that for numbers alone", ["", sizes[0], sizes[-1]], by_case
            ),
            table_text("Seconds / peak MB added", ["", *sizes], costs),
        ]
    )
