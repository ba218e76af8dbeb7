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
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow.parquet as pq

import paimon_windows as pw

from .measuring import cpu_seconds, isolated, page_in, summary
from .tables import median_text, spread_text, table_text
from .video import data
from .video.shapes import BATCH, CODECS, LENGTH

EPISODES, WORKERS = 5, 2
# A title, the frames at the end of an episode that anchor no window, and the flags of a small model.
POLICIES = {
    "diffusion": ("Diffusion, 2 frames", 7, ["--policy.down_dims=[32,64]"]),
    "act": ("ACT, 1 frame", 0, ["--policy.dim_model=64", "--policy.dim_feedforward=64"]),
}


def _write(codec: str, root: Path) -> Path:
    """The video benchmark's dataset with the statistics that training needs, and its table."""
    folder = root / f"{codec}-lerobot-train"
    if not (folder / "bench.db/video/snapshot").exists():
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(data.write_lerobot(codec, root) / "lerobot", folder / "lerobot", copy_function=os.link)
        rows, stats = pq.read_table(folder / "lerobot/data/chunk-000/file-000.parquet"), {}
        for name in ("observation.state", "action"):
            values = np.array(rows[name].to_pylist())
            stats[name] = {each: getattr(values, each)(0).tolist() for each in ("min", "max", "mean", "std")}
        (folder / "lerobot/meta/stats.json").write_text(json.dumps(stats))
        pw.import_lerobot(folder / "lerobot", folder / "bench.db/video")
    return folder


def _measure(folder: Path, side: str, policy: str, workers: int) -> dict[str, float]:
    _, dropped, flags = POLICIES[policy]
    steps = math.ceil(EPISODES * (LENGTH - dropped) / BATCH)
    root = folder / ("bench.db/video" if side == "table" else "lerobot")
    page_in(path for path in root.rglob("*") if path.is_file())
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        from lerobot.scripts import lerobot_train

        waits, windows, cpu = [], [], []
        # The folder's first batch waits for its workers' imports. The table's decodes frames that later ones use.
        skipped = int(side == "folder")

        def update_policy(tracker: Any, policy: Any, batch: Any, *_: Any, **__: Any) -> tuple[Any, None]:
            waits.append(tracker.dataloading_s.val)  # what the script logs as data_s
            windows.append(len(batch["action"]))
            if len(waits) in (skipped, steps):
                cpu.append(cpu_seconds())
            return tracker, None

        def cycle(loader: Any, original: Any = lerobot_train.cycle) -> Any:
            cpu.append(cpu_seconds())
            return original(loader)

        lerobot_train.update_policy, lerobot_train.cycle = update_policy, cycle
        lerobot_train._preprocess_dataset_batch = lambda batch, *_: batch
        lerobot_train.inside_slurm = lambda: True  # which turns the progress bar off
        logging.disable(logging.WARNING)
        sys.argv[1:] = ["--dataset.discover_packages_path=paimon_windows.lerobot"] * (side == "table")
        sys.argv += [
            f"--dataset.root={root}",
            "--dataset.repo_id=local/bench",
            f"--dataset.episodes={[*range(EPISODES)]}",
        ]
        sys.argv += [f"--policy.type={policy}", "--policy.device=cpu", "--policy.pretrained_backbone_weights=null"]
        sys.argv += [*flags, "--policy.push_to_hub=false", "--trackio.enable=false", "--save_checkpoint=false"]
        sys.argv += [f"--batch_size={BATCH}", f"--num_workers={workers}", f"--steps={steps}", "--log_freq=0"]
        sys.argv += [f"--output_dir={scratch}/run"]
        os.sync()  # so that no side pays for another's writes
        start = time.perf_counter()
        lerobot_train.main()
        seconds = time.perf_counter() - start
    count = sum(windows[skipped:])
    figures = {"data_ms": 1000 * sum(waits[skipped:]) / count, "cpu_ms": 1000 * (cpu[-1] - cpu[-2]) / count}
    return figures | {"first_batch": waits[0], "seconds": seconds}


def run(root: Path, rounds: int) -> dict[str, Any]:
    results = {}
    for policy, codec in itertools.product(POLICIES, CODECS):
        folder, runs = isolated(_write, codec, root), []
        for _ in range(rounds):
            theirs, ours = (isolated(_measure, folder, side, policy, WORKERS) for side in ("folder", "table"))
            figures = {f"folder_{name}": theirs[name] for name in theirs} | {f"table_{n}": ours[n] for n in ours}
            runs.append(figures | {f"ratio_{name}": theirs[name] / ours[name] for name in ours})
            click.echo(f"{policy}, {codec}: { {name: round(value, 2) for name, value in runs[-1].items()} }", err=True)
        results[f"{POLICIES[policy][0]}; {CODECS[codec][0]}"] = summary(runs)
    return results


def render(results: dict[str, Any]) -> str:
    def both(figures: dict[str, Any], name: str) -> str:
        return " / ".join(median_text(figures[f"{side}_{name}"]) for side in ("folder", "table"))

    header = [
        "Folder / table",
        "data_s, in ms a window",
        "Ratio",
        "CPU ms a window",
        "Ratio",
        "Seconds to the first batch",
    ]
    rows = [
        [
            title,
            *(
                cell
                for name in ("data_ms", "cpu_ms")
                for cell in (both(each, name), spread_text(each[f"ratio_{name}"]))
            ),
            both(each, "first_batch"),
        ]
        for title, each in results.items()
    ]
    return table_text(
        f"lerobot-train: one epoch with {WORKERS} workers, without the folder's first batch", header, rows
    )
