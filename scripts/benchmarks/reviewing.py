"""What it costs to list many episodes, and to check real footage beside decoding all of it."""

from __future__ import annotations

import io
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import av
import numpy as np
import pyarrow as pa

import paimon_windows as pw
from paimon_windows.table.paimon.plain_append import append

from .footage import fetch_debian, read_video
from .stores import vectors
from .tables import table_text
from .video.shapes import FPS, HEIGHT, JOINTS, WIDTH

EPISODES = 10_000
_FRAMES = 300
_EPISODES_TO_A_FILE = 500
_CLIPS = ("vtest.avi", "box.mp4", "cup.mp4")
_CHECKED_EPISODES = 12  # in which the clips take turns
_H264 = {"preset": "veryfast", "crf": "23"}
CODECS = {
    "AV1, a keyframe every 2": ("libsvtav1", {"g": "2", "crf": "30", "preset": "12"}),
    "H.264, every 30": ("libx264", _H264 | {"g": "30"}),
    "H.264, every 250": ("libx264", _H264 | {"g": "250"}),
}


def _many_episodes() -> Iterator[pa.Table]:
    rows = np.arange(_EPISODES_TO_A_FILE * _FRAMES)
    actions = vectors(np.sin(rows[:, None] // 4 + np.arange(JOINTS)).astype(np.float32))
    tasks = pa.array(["put the red cube into the bowl", "open the top drawer"])
    for first in range(0, EPISODES, _EPISODES_TO_A_FILE):
        episodes = first + rows // _FRAMES
        keys = {"episode_index": episodes, "frame_index": rows % _FRAMES, "timestamp": rows % _FRAMES / FPS}
        yield pa.table(keys | {"action": actions, "task": tasks.take(episodes % 2), "success": episodes % 7 > 0})


def _median_seconds(work: Callable[[], object], rounds: int, clock: Callable[[], float]) -> float:
    seconds = []
    for _ in range(rounds):
        start = clock()
        work()
        seconds.append(clock() - start)
    return statistics.median(seconds)


def listing(folder: Path, rounds: int) -> dict[str, float]:
    """By the wall clock. The command's time includes the start of Python."""
    table = append(folder, "bench.many", _many_episodes())
    words = [sys.executable, "-m", "paimon_windows", "episodes", str(table)]
    command = partial(subprocess.run, words, check=True, stdout=subprocess.DEVNULL)
    return {
        "`list_episodes`": _median_seconds(partial(pw.list_episodes, table), rounds, time.perf_counter),
        "`paimon-windows episodes`": _median_seconds(command, rounds, time.perf_counter),
    }


def _encoded(frames: list[av.VideoFrame], encoder: str, options: dict[str, str]) -> bytes:
    """A clip that is too short runs backwards once it has reached its end."""
    encoded = io.BytesIO()
    with av.open(encoded, "w", format="mp4") as container:
        stream = container.add_stream(encoder, FPS, options=options, width=WIDTH, height=HEIGHT, pix_fmt="yuv420p")
        for frame in (frames + frames[::-1])[:_FRAMES]:
            frame.pts = None
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return encoded.getvalue()


def _decode_all(paths: list[Path]) -> None:
    """With FFmpeg alone, in one thread, and without turning the frames into RGB."""
    for path in paths:
        with av.open(str(path)) as container:
            container.streams.video[0].thread_count = 1
            for _ in container.decode(video=0):
                pass


def checking(folder: Path, clips: list[list[av.VideoFrame]], codec: str, rounds: int) -> dict[str, float]:
    """In CPU seconds. Without an action, the robot counts as moving throughout, so every second has to be searched."""
    videos = [_encoded(clip, *CODECS[codec]) for clip in clips]
    folder.mkdir(parents=True)
    paths = [folder / f"{number:02}.mp4" for number in range(_CHECKED_EPISODES)]
    for number, path in enumerate(paths):
        path.write_bytes(videos[number % len(videos)])
    table = pw.import_videos(folder, folder.parent / f"bench.db/{folder.name}").table

    decoding = _median_seconds(partial(_decode_all, paths[: len(videos)]), rounds, time.process_time)
    return {
        "decoding": decoding * len(pw.list_episodes(table)) / len(videos),
        "check": _median_seconds(partial(pw.list_episodes, table, check=True), rounds, time.process_time),
        "flagged": sum(map(bool, pw.list_episodes(table, check=True)["frozen"].to_pylist())),
    }


def run(directory: Path, rounds: int) -> dict[str, dict[str, float]]:
    folder = directory / "reviewing"
    shutil.rmtree(folder, ignore_errors=True)
    results = {"listing": listing(folder, rounds)}

    fetch_debian("opencv-doc", _CLIPS, directory / "videos")
    clips = []
    for name in _CLIPS:
        images = islice(read_video(directory / "videos" / name), _FRAMES)
        clips.append([av.VideoFrame.from_image(image).reformat(WIDTH, HEIGHT, "yuv420p") for image in images])
    for number, codec in enumerate(CODECS):
        results[codec] = checking(folder / f"codec{number}", clips, codec, rounds)
    shutil.rmtree(folder)
    return results


def render(results: dict[str, dict[str, float]]) -> str:
    listed = [[name, f"{seconds:.2f}"] for name, seconds in results["listing"].items()]
    checked = []
    for codec in CODECS:
        decoding, check, flagged = results[codec].values()
        checked.append([codec, f"{decoding:.2f}", f"{check:.2f}", f"{check / decoding:.0%}", f"{flagged:.0f}"])
    header = ["", "Decoding all, CPU s", "`--check`, CPU s", "Share", "Flagged"]
    return "\n\n".join(
        [
            table_text(f"Listing {EPISODES:,} episodes of {_FRAMES} frames", ["", "s"], listed),
            table_text(f"Checking {_CHECKED_EPISODES} episodes of {WIDTH}x{HEIGHT}", header, checked),
        ]
    )
