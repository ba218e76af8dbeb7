"""`paimon-windows import` against copying the same files, and its memory at two sizes of input."""

from __future__ import annotations

import io
import json
import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import paimon_windows as pw

from .measuring import isolated, page_in, peak_megabytes, summary
from .tables import median_text, spread_text, table_text
from .video.data import write_lerobot
from .video.shapes import CAMERAS, EPISODES, LENGTH

SCALES = (1, 10)
# A title, the function, and the codec of the LeRobot folder that the input is made from.
CASES = {
    "lerobot-av1": ("LeRobot 3.0, AV1", "import_lerobot", "av1"),
    "lerobot-h264": ("LeRobot 3.0, H.264", "import_lerobot", "h264"),
    "videos": ("Video files, AV1", "import_videos", "av1"),
    "hdf5": ("ALOHA's HDF5, JPEG", "import_hdf5", "av1"),
}
_FIRST = "chunk-000/file-000"
_HDF5_FILES = 8


def _shifted(table: pa.Table, shifts: dict[str, int]) -> pa.Table:
    return pa.table(
        {name: pc.add(table[name], shifts[name]) if name in shifts else table[name] for name in table.schema.names}
    )


def _repeat_lerobot(source: Path, folder: Path, copies: int) -> None:
    """The same episodes again and again, in files of their own."""
    shutil.copytree(source, folder)
    for copy in range(1, copies):
        name = f"chunk-000/file-{copy:03d}"
        shifts = dict.fromkeys(("index", "dataset_from_index", "dataset_to_index"), copy * EPISODES * LENGTH)
        shifts |= {f"{place}/file_index": copy for place in ("data", *(f"videos/{camera}" for camera in CAMERAS))}
        for place in ("data", "meta/episodes"):
            table = pq.read_table(source / place / f"{_FIRST}.parquet")
            pq.write_table(
                _shifted(table, shifts | {"episode_index": copy * EPISODES}), folder / place / f"{name}.parquet"
            )
        for camera in CAMERAS:
            shutil.copy(source / "videos" / camera / f"{_FIRST}.mp4", folder / "videos" / camera / f"{name}.mp4")
    info = json.loads((source / "meta/info.json").read_text())
    info |= {"total_episodes": copies * EPISODES, "total_frames": copies * EPISODES * LENGTH}
    (folder / "meta/info.json").write_text(json.dumps(info))


def _write_aloha(source: Path, path: Path) -> None:
    with h5py.File(path, "w") as file:
        file["action"] = file["observations/qpos"] = np.random.default_rng(0).normal(size=(LENGTH, 14))
        for camera in CAMERAS:
            with av.open(str(source / "videos" / camera / f"{_FIRST}.mp4")) as video:
                images = [io.BytesIO() for _ in range(LENGTH)]
                for image, frame in zip(images, video.decode(video=0), strict=False):
                    frame.to_image().save(image, "JPEG", quality=50)
            padded = np.array([image.getvalue() for image in images])
            file[f"observations/images/{camera.rpartition('.')[2]}"] = padded.view(np.uint8).reshape(LENGTH, -1)


def write_input(case: str, copies: int, root: Path, folder: Path) -> None:
    source = write_lerobot(CASES[case][2], root) / "lerobot"
    if case.startswith("lerobot"):
        _repeat_lerobot(source, folder, copies)
        return
    folder.mkdir(parents=True)
    if case == "videos":
        for number, video in enumerate(copies * sorted(source.rglob("*.mp4"))):
            shutil.copy(video, folder / f"{number}.mp4")
    else:
        _write_aloha(source, folder / "episode_0.hdf5")
        for number in range(1, copies * _HDF5_FILES):
            shutil.copy(folder / "episode_0.hdf5", folder / f"episode_{number}.hdf5")


def one_round(case: str, folder: Path, scratch: Path) -> dict[str, float]:
    """All read from the page cache. An import waits for the disk before it commits, and `cp` alone does not."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    megabytes, seconds = sum(path.stat().st_size for path in files) / 1e6, {}
    page_in(files)
    os.sync()
    for side in ("copy", "import"):
        start = time.perf_counter()
        if side == "copy":
            subprocess.run(["cp", "-r", folder, scratch], check=True)
            seconds["cached"] = time.perf_counter() - start
            subprocess.run(["sync", *scratch.rglob("*")], check=True)
        else:
            getattr(pw, CASES[case][1])(
                folder, scratch / "bench.db/imported", **{"channels": "rgb"} if case == "hdf5" else {}
            )
        seconds[side] = time.perf_counter() - start
        shutil.rmtree(scratch)
    rates = {side: megabytes / taken for side, taken in seconds.items()}
    shares = {"share": rates["import"] / rates["copy"], "share of cached": rates["import"] / rates["cached"]}
    return rates | shares | {"input": megabytes, "memory": peak_megabytes()}


def run(directory: Path, rounds: int) -> dict[str, Any]:
    results: dict[str, Any] = {}
    work = directory / "import"
    for case in CASES:
        for copies in SCALES:
            shutil.rmtree(work, ignore_errors=True)
            isolated(write_input, case, copies, directory, work / "input")
            runs = [isolated(one_round, case, work / "input", work / "output") for _ in range(rounds)]
            results.setdefault(case, {})[str(copies)] = summary(runs)
    shutil.rmtree(work)
    return results


def render(results: dict[str, Any]) -> str:
    rows = [
        [
            f"{CASES[case][0]}, {copies}×",
            *(median_text(figures[name]) for name in ("input", "import")),
            spread_text(figures["share of cached"]),
            spread_text(figures["share"]),
            median_text(figures["memory"]),
        ]
        for case, scales in results.items()
        for copies, figures in scales.items()
    ]
    header = ["", "MB", "Import, MB/s", "Share of the speed of `cp -r`", "Of `cp -r` and `sync`", "Peak memory, MB"]
    return table_text("Importing", header, rows)
