"""The same `lerobot-train` command on a LeRobot folder and on the table made from it, for one epoch from a cold cache.

The policy's own work is left out, as a GPU would take it off the cores. So what remains of a step is the loading.
"""

from __future__ import annotations

import itertools
import json
import logging
import math
import os
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow.parquet as pq

import paimon_windows as pw
from paimon_windows.loader.workers.process_workers import ProcessWorkers

from .measuring import cpu_seconds, isolated, page_in, summary
from .settings import Settings
from .tables import median_text, spread_text, table_text
from .video import data
from .video.shapes import BATCH, CAMERAS, CODECS, LENGTH, QUALITY, SIZE

EPISODES, WORKERS = 5, 2
# A title, the frames at the end of an episode that anchor no window, and the flags of a small model.
POLICIES = {
    "act": ("ACT, 1 frame", 0, ["--policy.dim_model=64", "--policy.dim_feedforward=64"]),
    "diffusion": ("Diffusion, 2 frames", 7, ["--policy.down_dims=[32,64]"]),
}
TITLES = {"folder": "The folder", "table": "Its table", "size": "With `size`", "stored": "With stored frames"}
_SMALL = {"size": "x".join(map(str, SIZE))}
_ENTRIES = {"table": {}, "size": _SMALL, "stored": _SMALL | {"quality": str(QUALITY)}}


def _write(codec: str, root: Path, episodes: int) -> Path:
    """The video benchmark's dataset with the statistics that training needs, and its table with stored frames."""
    folder = root / f"{codec}-lerobot-train-{data.files_for(episodes)}"
    if not (folder / "bench.db/video/snapshot").exists():
        shutil.rmtree(folder, ignore_errors=True)
        written = data.write_lerobot(codec, root, data.files_for(episodes))
        shutil.copytree(written / "lerobot", folder / "lerobot", copy_function=os.link)
        rows, stats = pq.read_table(folder / "lerobot/data/chunk-000/file-000.parquet"), {}
        for name in ("observation.state", "action"):
            values = np.array(rows[name].to_pylist())
            stats[name] = {each: getattr(values, each)(0).tolist() for each in ("min", "max", "mean", "std")}
        (folder / "lerobot/meta/stats.json").write_text(json.dumps(stats))
        pw.import_lerobot(folder / "lerobot", folder / "bench.db/video")
    small = pw.EncodedImage(size=SIZE, quality=QUALITY)
    pw.materialize(folder / "bench.db/video", dict.fromkeys(CAMERAS, small), episodes=range(episodes))
    return folder


@dataclass
class _Watch:
    """Times the loading from the moment at which the workers have done their imports."""

    steps: int
    began: float | None = None
    cpu: list[float] = field(default_factory=list)  # at that moment, and after the last step
    waits: list[float] = field(default_factory=list)
    windows: int = 0

    def begin(self) -> None:
        if self.began is None:
            self.cpu.append(cpu_seconds())
            self.began = time.perf_counter()

    def update_policy(self, tracker: Any, policy: Any, batch: Any, *_: Any, **__: Any) -> tuple[Any, None]:
        self.steps -= 1
        if self.began is None:  # a folder's workers tell of their start only by their first batch
            self.begin()
        else:
            logged = tracker.dataloading_s.val  # as data_s
            self.waits.append(min(logged, time.perf_counter() - self.began))
            self.windows += len(batch["action"])
        if not self.steps:
            self.cpu.append(cpu_seconds())
        return tracker, None

    def figures(self) -> dict[str, float]:
        cpu = self.cpu[1] - self.cpu[0]
        return {"data_ms": 1000 * sum(self.waits) / self.windows, "cpu_ms": 1000 * cpu / self.windows}


def _flags(root: Path, side: str, policy: str, episodes: int) -> list[str]:
    flags = [f"--dataset.root={root}", "--dataset.repo_id=local/bench", f"--dataset.episodes={[*range(episodes)]}"]
    if side != "folder":
        flags += ["--dataset.discover_packages_path=paimon_windows.lerobot"]
        flags += [f"--dataset.storage_options={json.dumps(_ENTRIES[side])}"]
    flags += [f"--policy.type={policy}", "--policy.device=cpu", "--policy.pretrained_backbone_weights=null"]
    flags += [*POLICIES[policy][2], "--policy.push_to_hub=false", "--trackio.enable=false", "--save_checkpoint=false"]
    return [*flags, f"--batch_size={BATCH}", f"--num_workers={WORKERS}", "--log_freq=0"]


def _measure(folder: Path, side: str, policy: str, episodes: int) -> dict[str, float]:
    dropped = POLICIES[policy][1]
    steps = math.ceil(episodes * (LENGTH - dropped) / BATCH)
    root = folder / ("lerobot" if side == "folder" else "bench.db/video")
    page_in(path for path in root.rglob("*") if path.is_file())
    watch = _Watch(steps)

    def once_ready(workers: ProcessWorkers, waits: bool, original: Any = ProcessWorkers.is_ready) -> bool:
        """Threads would otherwise read the first batches, on the cores on which the workers are importing."""
        original(workers, waits=True)
        watch.begin()
        return True

    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        from lerobot.scripts import lerobot_train

        ProcessWorkers.is_ready = once_ready
        lerobot_train.update_policy = watch.update_policy
        lerobot_train._preprocess_dataset_batch = lambda batch, *_: batch
        lerobot_train.inside_slurm = lambda: True  # which turns the progress bar off
        logging.disable(logging.WARNING)
        sys.argv[1:] = [*_flags(root, side, policy, episodes), f"--steps={steps}", f"--output_dir={scratch}/run"]
        os.sync()  # so that no side pays for another's writes
        lerobot_train.main()
    return watch.figures()


def run(root: Path, settings: Settings) -> dict[str, Any]:
    episodes = settings.episodes or EPISODES
    results = {}
    for codec, policy in itertools.product(settings.codecs, settings.policies):
        folder = isolated(_write, codec, root, episodes)
        runs: dict[str, list[dict[str, float]]] = {side: [] for side in settings.chosen(TITLES)}
        for _, side in itertools.product(range(settings.rounds), runs):
            figures = isolated(_measure, folder, side, policy, episodes)
            click.echo(f"{policy}, {codec}, {side}: { {n: round(value, 2) for n, value in figures.items()} }", err=True)
            runs[side].append(figures)
            if "folder" in runs:
                figures |= {f"ratio_{name}": runs["folder"][-1][name] / figures[name] for name in figures}
        results[f"{POLICIES[policy][0]}; {CODECS[codec][0]}"] = {side: summary(each) for side, each in runs.items()}
    return results


def render(results: dict[str, Any]) -> list[str]:
    def cells(figures: dict[str, Any], name: str) -> list[str]:
        ratio = figures.get(f"ratio_{name}")
        return [median_text(figures[name]), spread_text(ratio) if ratio else ""]

    header = ["", "data_s, in ms a window", "Gain", "CPU ms a window", "Gain"]
    texts = []
    for title, sides in results.items():
        rows = [[TITLES[side], *cells(each, "data_ms"), *cells(each, "cpu_ms")] for side, each in sides.items()]
        texts.append(table_text(f"lerobot-train with {WORKERS} workers: {title}", header, rows))
    return texts
