"""Opening, editing and upkeep on a table that a robot has recorded, with one commit and one video for each episode.

Each step runs in a fresh process with an empty cache, on a copy of the table. The process first does the same on a
tiny table, so that no import is counted. To measure other sizes, or a table that exists:

    PYTHONPATH=scripts python -m benchmarks.upkeep DIRECTORY --episodes 100 --table robots.db/arm
"""

from __future__ import annotations

import itertools
import shutil
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

import paimon_windows as pw

from .measuring import isolated, summary
from .tables import median_text, table_text

SIZES = (1_000, 10_000)
_FRAMES = 10
_BATCH = 32
_ROBOT_SECONDS = 3  # from one of its commits to the next
_VIDEO = {"vcodec": "libx264", "preset": "ultrafast", "threads": 1}

Figures = dict[str, dict[str, float]]  # the median, lowest and highest of "cpu" and of "wall"


def _writer(table: Path) -> pw.EpisodeWriter:
    return pw.EpisodeWriter(table, fps=30, videos=["top"], video_options=_VIDEO)


def _record_episode(writer: pw.EpisodeWriter, take: int) -> None:
    for index in range(_FRAMES):
        shade = (2 * take + index) * 8 % 248
        frame = {
            "top": np.full((16, 16, 3), shade, np.uint8),
            "state": np.array([take, index], np.float32),
            "action": np.array([index, take], np.float32),
            "task": f"task {take % 3}",
        }
        writer.add_frame(frame)
    writer.end_episode()


def _recorded(directory: Path, episodes: int) -> Path:
    """The table stays for the next run."""
    folder = directory / f"upkeep-{episodes}"
    table = folder / "robots.db/arm"
    finished = folder / "finished"
    if not finished.exists():
        shutil.rmtree(folder, ignore_errors=True)
        with _writer(table) as writer:
            for take in range(episodes):
                _record_episode(writer, take)
        finished.touch()
    return table


def _copied(table: Path, folder: Path) -> Path:
    """With its companions. The files get new times, so that no version is due to expire."""
    database = folder / table.parent.name
    for each in (table, *table.parent.glob(f"{table.name}__*")):
        shutil.copytree(each, database / each.name, copy_function=shutil.copyfile)
    return database / table.name


@contextmanager
def _robot(table: Path) -> Iterator[None]:
    """Inside, a thread of this process goes on recording."""
    is_over = threading.Event()

    def record() -> None:
        with _writer(table) as writer:
            for take in itertools.count():
                due = time.monotonic() + _ROBOT_SECONDS
                _record_episode(writer, take)
                if is_over.wait(due - time.monotonic()):
                    return

    with ThreadPoolExecutor(1) as pool:
        recording = pool.submit(record)
        try:
            yield
        finally:
            is_over.set()
        recording.result()


def _open(table: Path, cache: Path) -> pw.WindowDataset:
    return pw.WindowDataset(table, cache=pw.Cache(cache))


def _first_batch(table: Path, cache: Path) -> None:
    """Without workers, whose imports would take the same cores."""
    next(iter(pw.WindowLoader(_open(table, cache), _BATCH, shuffle=True, num_workers=0)))


def _label(table: Path, _: Path) -> None:
    pw.set_labels(table, {"episode_index": [0], "success": [True]})


def _delete(table: Path, _: Path) -> None:
    pw.delete_episodes(table, [0])


def _label_compacted(table: Path, _: Path) -> None:
    pw.set_labels(table, {"episode_index": [2], "grade": [1]})


def _delete_compacted(table: Path, _: Path) -> None:
    pw.delete_episodes(table, [2])


def _compact(table: Path, _: Path) -> None:
    pw.compact(table)


def _expire_nothing(table: Path, _: Path) -> None:
    pw.expire(table)


def _expire_all(table: Path, _: Path) -> None:
    pw.expire(table, older_than="0s")


class _Step(NamedTuple):
    title: str
    work: Callable[[Path, Path], object]  # gets the table, and an empty folder for the cache
    has_robot: bool = False


# Each takes the table as those before it have left it.
_STEPS = (
    _Step("Opening, without upkeep", _open),
    _Step("Labelling one episode, without upkeep", _label),
    _Step("Deleting one, without upkeep", _delete),
    _Step("`expire`, with nothing due", _expire_nothing),
    _Step(f"`compact`, beside a robot that commits every {_ROBOT_SECONDS} s", _compact, has_robot=True),
    _Step("Opening and the first batch after that", _first_batch),
    _Step("Labelling one episode", _label_compacted),
    _Step("Deleting one", _delete_compacted),
    _Step("`expire` of all earlier versions", _expire_all),
)


def _timed(step: _Step, table: Path, tiny_table: Path, folder: Path) -> dict[str, float]:
    warnings.simplefilter("ignore", pw.PaimonWindowsWarning)
    step.work(tiny_table, Path(tempfile.mkdtemp(dir=folder)))
    cache = Path(tempfile.mkdtemp(dir=folder))
    cpu_start = time.process_time()
    wall_start = time.perf_counter()
    step.work(table, cache)
    return {"cpu": time.process_time() - cpu_start, "wall": time.perf_counter() - wall_start}


def measure(table: Path, directory: Path, rounds: int) -> dict[str, Figures]:
    """By the title of each step."""
    runs: dict[str, list[dict[str, float]]] = {step.title: [] for step in _STEPS}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory(dir=directory) as name:
            folder = Path(name)
            copy = _copied(table, folder / "copy")
            tiny_table = _recorded(folder, 8)
            for step in _STEPS:
                with _robot(copy) if step.has_robot else nullcontext():
                    runs[step.title].append(isolated(_timed, step, copy, tiny_table, folder))
    return {title: summary(each) for title, each in runs.items()}


def run(directory: Path, rounds: int, sizes: Sequence[int] = SIZES) -> dict[str, dict[str, Figures]]:
    return {f"{size:,} episodes": measure(_recorded(directory, size), directory, rounds) for size in sizes}


def render(results: dict[str, dict[str, Figures]]) -> str:
    rows = []
    for step in _STEPS:
        figures = [each[step.title] for each in results.values()]
        rows.append([step.title, *(f"{median_text(each['cpu'])} / {median_text(each['wall'])}" for each in figures)])
    return table_text("One commit for each episode: CPU / wall seconds", ["", *results], rows)


@click.command()
@click.option("--episodes", "sizes", multiple=True, type=click.IntRange(4), help="Record so many. Repeatable.")
@click.option(
    "--table",
    "tables",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path, resolve_path=True),
    help="A table with the columns and the fps that this records. Only a copy is changed. Repeatable.",
)
@click.option("--rounds", type=click.IntRange(1), default=1, show_default=True, help="Measurements of each figure.")
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path, resolve_path=True))
def main(sizes: Sequence[int], tables: Sequence[Path], rounds: int, directory: Path) -> None:
    """Measure edits and upkeep. Without --episodes and --table, on 1,000 and 10,000 episodes.

    DIRECTORY keeps the recorded tables for the next run, and takes the copies.
    """
    directory.mkdir(parents=True, exist_ok=True)
    if not sizes and not tables:
        sizes = SIZES
    results = run(directory, rounds, sizes)
    for table in tables:
        results[str(table)] = measure(table, directory, rounds)
    click.echo(render(results))


if __name__ == "__main__":
    main()
