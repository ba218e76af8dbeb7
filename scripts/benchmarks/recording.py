"""`EpisodeWriter` in a control loop of 30 frames a second, beside LeRobot's writer, and with a full outbox.

The figures of the outbox alone take under a minute: PYTHONPATH=scripts python -m benchmarks.recording [DIRECTORY]
"""

from __future__ import annotations

import os
import shutil
import socket
import sys
import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs

import paimon_windows as pw
from paimon_windows.writing.outbox.trays import WAITING, Tray

from .footage import VIDEOS, fetch_debian, read_video
from .measuring import isolated, summary
from .s3 import S3
from .tables import median_text, table_text
from .video.shapes import CAMERAS, FPS, HEIGHT, JOINTS, LENGTH, WIDTH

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
_OFFLINE_FRAMES = 90
_BACKLOG_EPISODES = 400  # short ones, whose upload is nearly all Python, and so competes most with the loop
_BACKLOG_FRAMES = 5
_OUTAGES = {
    "unreachable, h264": "Three cameras of libx264, connections refused",
    "silent, h264": "Three cameras of libx264, no answer",
    "silent, av1": "One camera of AV1, no answer",
}
_DISTINCT_PICTURES = 60  # of each camera, which are played forwards and backwards


class _Recorder(NamedTuple):
    add_frame: Callable[[dict[str, Any]], object]
    end_episode: Callable[[], object]
    close: Callable[[], object]


def _writer(table: Path | str, folder: Path, side: str, cameras: tuple[str, ...], **more: Any) -> pw.EpisodeWriter:
    options = _OUR_OPTIONS[side]
    return pw.EpisodeWriter(table, fps=FPS, videos=cameras, video_options=options, outbox=folder / "outbox", **more)


def _recorder(side: str, folder: Path) -> _Recorder:
    if side in _OUR_OPTIONS:
        writer = _writer(folder / "bench.db/arm", folder, side, CAMERAS)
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
    frame: dict[str, Any] = {camera: pictures[place] for camera, pictures in zip(CAMERAS, footage, strict=False)}
    frame["action"] = np.full(JOINTS, index, np.float32)
    frame["task"] = "watch"
    return frame


def _footage(videos: Path) -> list[list[np.ndarray]]:
    return [_pictures(videos / name) for name in VIDEOS[: len(CAMERAS)]]


def _control_loop(
    add_frame: Callable[[dict[str, Any]], object], footage: list[list[np.ndarray]], length: int
) -> list[float]:
    """Returns the seconds of each `add_frame`."""
    add_seconds = []
    start = time.perf_counter()
    for index in range(length):
        due = start + index / FPS
        time.sleep(max(0, due - time.perf_counter()))
        frame = _frame(footage, index)
        before_add = time.perf_counter()
        add_frame(frame)
        add_seconds.append(time.perf_counter() - before_add)
    return add_seconds


def one_round(side: str, videos: Path, folder: Path) -> dict[str, float]:
    warnings.simplefilter("ignore", pw.PaimonWindowsWarning)
    footage = _footage(videos)
    recorder = _recorder(side, folder)
    add_seconds = []
    end_seconds = []
    rates = []
    for _ in range(_EPISODES):
        start = time.perf_counter()
        add_seconds += _control_loop(recorder.add_frame, footage, LENGTH)

        before_end = time.perf_counter()
        rates.append((LENGTH - 1) / (before_end - start))
        recorder.end_episode()
        end_seconds.append(time.perf_counter() - before_end)
    recorder.close()

    median, slow = 1000 * np.percentile(add_seconds, [50, 99])
    return {"median": median, "p99": slow, "fps": min(rates), "first end": end_seconds[0], "end": end_seconds[-1]}


def _end_offline(outage: str, footage: list[list[np.ndarray]], folder: Path) -> float:
    """The most seconds of `end_episode(wait=False)`, with an S3 that is a socket which accepts nothing."""
    kind, side = outage.split(", ")
    cameras = CAMERAS if side == "h264" else CAMERAS[:1]
    end_seconds = []
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if kind == "silent":
            server.listen()
        options = S3(f"http://127.0.0.1:{server.getsockname()[1]}").paimon_options
        writer = _writer("s3://bench/bench.db/arm", folder, side, cameras, storage_options=options)
        for _ in range(_EPISODES):
            _control_loop(writer.add_frame, footage[: len(cameras)], _OFFLINE_FRAMES)
            before_end = time.perf_counter()
            writer.end_episode(wait=False)
            end_seconds.append(time.perf_counter() - before_end)
        assert writer.pending == _EPISODES
    return max(end_seconds)


def _add_while_uploading(footage: list[list[np.ndarray]], folder: Path) -> dict[str, float]:
    table = folder / "bench.db/arm"
    with _writer(table, folder, "h264", CAMERAS, commit_every=2) as writer:
        _control_loop(writer.add_frame, footage, _BACKLOG_FRAMES)
        writer.end_episode()
        (ended,) = folder.glob(f"outbox/*/{WAITING}/*")
        tray = Tray(ended.parents[1])
        shutil.copytree(ended, folder / "take")
    for number in range(_BACKLOG_EPISODES):
        tray.put(shutil.copytree(folder / "take", folder / f"copy-{number}", copy_function=os.link))

    writer = _writer(table, folder, "h264", CAMERAS)
    add_seconds = _control_loop(writer.add_frame, footage, LENGTH)
    uploaded = _BACKLOG_EPISODES - writer.pending
    assert 0 < uploaded < _BACKLOG_EPISODES, "the upload must last as long as the loop"
    writer.discard_episode()
    median, slow = 1000 * np.percentile(add_seconds, [50, 99])
    return {"median": median, "p99": slow, "uploaded": uploaded}


def outbox_round(videos: Path, folder: Path) -> dict[str, float]:
    warnings.simplefilter("ignore", pw.PaimonWindowsWarning)
    shutil.rmtree(folder, ignore_errors=True)
    footage = _footage(videos)
    figures = _add_while_uploading(footage, folder)
    for outage in _OUTAGES:
        figures[outage] = _end_offline(outage, footage, folder / outage)
    shutil.rmtree(folder)
    return figures


def run(directory: Path, rounds: int) -> dict[str, Any]:
    fetch_debian("opencv-doc", VIDEOS, directory / "videos")
    sides = list(_OUR_OPTIONS)
    if find_spec("lerobot"):
        sides += _LEROBOT_OPTIONS
    folder = directory / "recording"
    runs: dict[str, list[dict[str, float]]] = {side: [] for side in sides}
    for _ in range(rounds):
        for side in sides:
            shutil.rmtree(folder, ignore_errors=True)
            runs[side].append(isolated(one_round, side, directory / "videos", folder))
    runs["outbox"] = [isolated(outbox_round, directory / "videos", folder) for _ in range(rounds)]
    return {side: summary(each) for side, each in runs.items()}


def render(results: dict[str, Any]) -> str:
    header = ["", "`add_frame`, ms", "99th percentile", "The loop's fps", "Ending the first episode, s", "A later one"]
    rows = [[TITLES[side], *map(median_text, results[side].values())] for side in TITLES if side in results]
    return table_text("Recording three cameras", header, rows) + "\n\n" + _render_outbox(results["outbox"])


def _render_outbox(figures: dict[str, Any]) -> str:
    titles = {
        "median": "`add_frame` while uploading, ms",
        "p99": "Its 99th percentile",
        "uploaded": f"The episodes that were uploaded in those {LENGTH // FPS} s",
    }
    titles |= {outage: f"`end_episode(wait=False)`, s. {title}" for outage, title in _OUTAGES.items()}
    rows = [[title, median_text(figures[name])] for name, title in titles.items()]
    return table_text("The outbox", ["", "Measured"], rows)


if __name__ == "__main__":
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    data = Path(*sys.argv[1:] or [platformdirs.user_cache_path("paimon-windows-benchmark")])
    fetch_debian("opencv-doc", VIDEOS, data / "videos")
    print(_render_outbox(summary([outbox_round(data / "videos", data / "recording")])))
