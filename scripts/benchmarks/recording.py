"""`EpisodeWriter` in a control loop of 30 frames a second, beside LeRobot's writer."""

from __future__ import annotations

import shutil
import time
import warnings
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import paimon_windows as pw

from .footage import VIDEOS, fetch_debian, read_video
from .measuring import isolated, summary
from .tables import median_text, table_text
from .video.shapes import CAMERAS, FPS, HEIGHT, JOINTS, LENGTH, WIDTH
from .video.sides import installed

TITLES = {
    "av1": "`EpisodeWriter`, AV1",
    "h264": "`EpisodeWriter`, libx264 `ultrafast`",
    "streaming": "LeRobot, `streaming_encoding`",
    "lerobot": "LeRobot, by default",
}
_EPISODES, _DISTINCT = 2, 60


def _writer(side: str, folder: Path) -> tuple[Callable[[Any], Any], Callable[[], Any], Callable[[], Any]]:
    """Its calls to add a frame, to end an episode and to close."""
    if side in ("av1", "h264"):
        options = {"vcodec": "libx264", "preset": "ultrafast"} if side == "h264" else None
        writer = pw.EpisodeWriter(folder / "bench.db/arm", fps=FPS, videos=CAMERAS, video_options=options)
        return writer.add_frame, writer.end_episode, writer.close
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    video = {"dtype": "video", "shape": (HEIGHT, WIDTH, 3), "names": ["height", "width", "channels"]}
    features = dict.fromkeys(CAMERAS, video) | {"action": {"dtype": "float32", "shape": (JOINTS,), "names": None}}
    # As `lerobot-record` has four threads for each camera. Streaming would otherwise drop frames.
    options = (
        {"streaming_encoding": True, "encoder_drop_on_full": False}
        if side == "streaming"
        else {"image_writer_threads": 12}
    )
    dataset = LeRobotDataset.create("bench/arm", FPS, features, folder / "lerobot", **options)
    return dataset.add_frame, dataset.save_episode, dataset.finalize


def one_round(side: str, videos: Path, folder: Path) -> dict[str, float]:
    warnings.simplefilter("ignore", pw.PaimonWindowsWarning)
    footage = [
        [np.asarray(image.resize((WIDTH, HEIGHT))) for image in islice(read_video(videos / name), _DISTINCT)]
        for name in VIDEOS[:3]
    ]
    add_frame, end_episode, close = _writer(side, folder)
    adds, ends, rates = [], [], []
    for _ in range(_EPISODES):
        start = time.perf_counter()
        for index in range(LENGTH):
            time.sleep(max(0, start + index / FPS - time.perf_counter()))
            place = min(index % (2 * _DISTINCT - 2), -index % (2 * _DISTINCT - 2))
            frame = {camera: images[place] for camera, images in zip(CAMERAS, footage, strict=True)}
            frame |= {"action": np.full(JOINTS, index, np.float32), "task": "watch"}
            before = time.perf_counter()
            add_frame(frame)
            adds.append(time.perf_counter() - before)
        rates.append((LENGTH - 1) / ((before := time.perf_counter()) - start))
        end_episode()
        ends.append(time.perf_counter() - before)
    close()
    median, slow = 1000 * np.percentile(adds, [50, 99])
    return {"median": median, "p99": slow, "fps": min(rates), "first end": ends[0], "end": ends[-1]}


def run(directory: Path, rounds: int) -> dict[str, Any]:
    fetch_debian("opencv-doc", VIDEOS, directory / "videos")
    runs: dict[str, list[dict[str, float]]] = {side: [] for side in list(TITLES)[: 4 if installed(["lerobot"]) else 2]}
    for side in list(runs) * rounds:
        shutil.rmtree(folder := directory / "recording", ignore_errors=True)
        runs[side].append(isolated(one_round, side, directory / "videos", folder))
    shutil.rmtree(folder)
    return {side: summary(each) for side, each in runs.items()}


def render(results: dict[str, Any]) -> str:
    header = ["", "`add_frame`, ms", "99th percentile", "The loop's fps", "Ending the first episode, s", "A later one"]
    rows = [[TITLES[side], *map(median_text, figures.values())] for side, figures in results.items()]
    return table_text("Recording three cameras", header, rows)
