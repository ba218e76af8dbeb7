"""`EpisodeWriter` in a control loop of 30 frames a second, beside LeRobot's writer."""

from __future__ import annotations

import shutil
import time
import warnings
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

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
_OUR_OPTIONS = {"av1": None, "h264": {"vcodec": "libx264", "preset": "ultrafast"}}
_LEROBOT_OPTIONS: dict[str, dict[str, Any]] = {
    "streaming": {"streaming_encoding": True, "encoder_drop_on_full": False},  # which would otherwise drop frames
    "lerobot": {"image_writer_threads": 12},  # as `lerobot-record` has four for each camera
}
_EPISODES = 2
_DISTINCT_PICTURES = 60  # of each camera, which are played forwards and backwards


class _Recorder(NamedTuple):
    add_frame: Callable[[dict[str, Any]], object]
    end_episode: Callable[[], object]
    close: Callable[[], object]


def _recorder(side: str, folder: Path) -> _Recorder:
    if side in _OUR_OPTIONS:
        writer = pw.EpisodeWriter(folder / "bench.db/arm", fps=FPS, videos=CAMERAS, video_options=_OUR_OPTIONS[side])
        return _Recorder(writer.add_frame, writer.end_episode, writer.close)
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    video = {"dtype": "video", "shape": (HEIGHT, WIDTH, 3), "names": ["height", "width", "channels"]}
    action = {"dtype": "float32", "shape": (JOINTS,), "names": None}
    features = dict.fromkeys(CAMERAS, video) | {"action": action}
    dataset = LeRobotDataset.create("bench/arm", FPS, features, folder / "lerobot", **_LEROBOT_OPTIONS[side])
    return _Recorder(dataset.add_frame, dataset.save_episode, dataset.finalize)


def _pictures(video: Path) -> list[np.ndarray]:
    images = islice(read_video(video), _DISTINCT_PICTURES)
    return [np.asarray(image.resize((WIDTH, HEIGHT))) for image in images]


def _frame(footage: list[list[np.ndarray]], index: int) -> dict[str, Any]:
    period = 2 * _DISTINCT_PICTURES - 2
    place = min(index % period, -index % period)
    frame: dict[str, Any] = {camera: pictures[place] for camera, pictures in zip(CAMERAS, footage, strict=True)}
    frame["action"] = np.full(JOINTS, index, np.float32)
    frame["task"] = "watch"
    return frame


def one_round(side: str, videos: Path, folder: Path) -> dict[str, float]:
    warnings.simplefilter("ignore", pw.PaimonWindowsWarning)
    footage = [_pictures(videos / name) for name in VIDEOS[: len(CAMERAS)]]
    recorder = _recorder(side, folder)
    add_seconds = []
    end_seconds = []
    rates = []
    for _ in range(_EPISODES):
        start = time.perf_counter()
        for index in range(LENGTH):
            due = start + index / FPS
            time.sleep(max(0, due - time.perf_counter()))
            frame = _frame(footage, index)
            before_add = time.perf_counter()
            recorder.add_frame(frame)
            add_seconds.append(time.perf_counter() - before_add)

        before_end = time.perf_counter()
        rates.append((LENGTH - 1) / (before_end - start))
        recorder.end_episode()
        end_seconds.append(time.perf_counter() - before_end)
    recorder.close()

    median, slow = 1000 * np.percentile(add_seconds, [50, 99])
    return {"median": median, "p99": slow, "fps": min(rates), "first end": end_seconds[0], "end": end_seconds[-1]}


def run(directory: Path, rounds: int) -> dict[str, Any]:
    fetch_debian("opencv-doc", VIDEOS, directory / "videos")
    sides = list(_OUR_OPTIONS)
    if installed(["lerobot"]):
        sides += _LEROBOT_OPTIONS
    folder = directory / "recording"
    runs: dict[str, list[dict[str, float]]] = {side: [] for side in sides}
    for _ in range(rounds):
        for side in sides:
            shutil.rmtree(folder, ignore_errors=True)
            runs[side].append(isolated(one_round, side, directory / "videos", folder))
    shutil.rmtree(folder)
    return {side: summary(each) for side, each in runs.items()}


def render(results: dict[str, Any]) -> str:
    header = ["", "`add_frame`, ms", "99th percentile", "The loop's fps", "Ending the first episode, s", "A later one"]
    rows = [[TITLES[side], *map(median_text, figures.values())] for side, figures in results.items()]
    return table_text("Recording three cameras", header, rows)
