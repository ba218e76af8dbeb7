"""The video benchmark's data: a LeRobot folder for each codec, and the Paimon table that is made from it."""

from __future__ import annotations

import io
import json
import math
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import paimon_windows as pw

from ..footage import VIDEOS, fetch_debian, read_video
from .shapes import CAMERAS, CODECS, EPISODES, FPS, HEIGHT, JOINTS, LENGTH, WIDTH, video_file

CLIPS = 8  # distinct episodes, which take turns


def _clip(images: list[Image.Image], number: int, codec: str) -> bytes:
    """One episode: a stretch and a crop of a sample video, which runs backwards once it has reached its end."""
    encoded, turn = io.BytesIO(), 2 * len(images) - 2
    box = (6 * number, 4 * number, images[0].width - 48 + 6 * number, images[0].height - 36 + 4 * number)
    with av.open(encoded, "w", format="mp4") as container:
        _, encoder, options = CODECS[codec]
        stream = container.add_stream(encoder, FPS, options=options, width=WIDTH, height=HEIGHT, pix_fmt="yuv420p")
        for frame in range(50 * number, 50 * number + LENGTH):
            image = images[min(frame % turn, -frame % turn)].resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR, box)
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
    return encoded.getvalue()


def _join(clips: list[bytes], path: Path) -> None:
    """Without re-encoding, as LeRobot joins episodes."""
    path.parent.mkdir(parents=True)
    with av.open(str(path), "w", options={"movflags": "faststart"}) as joined:
        for number, clip in enumerate(clips):
            with av.open(io.BytesIO(clip)) as source:
                stream = joined.streams[0] if number else joined.add_stream_from_template(source.streams[0], True)
                for packet in source.demux():
                    if packet.size:
                        shift = int(Fraction(number * LENGTH, FPS) / packet.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        joined.mux(packet)


def _write_metadata(folder: Path, codec: str, files: int) -> None:
    rows, episodes = np.arange(files * EPISODES * LENGTH), np.arange(files * EPISODES)
    walks = np.random.default_rng(0).normal(size=(2, len(rows), JOINTS)).cumsum(axis=1).astype(np.float32)
    vectors = dict(zip(("observation.state", "action"), map(list, walks), strict=True))
    scalars = {"timestamp": (rows % LENGTH / FPS).astype(np.float32), "frame_index": rows % LENGTH}
    scalars |= {"episode_index": rows // LENGTH, "index": rows, "task_index": 0 * rows}
    about = {"episode_index": episodes, "tasks": [["watch"]] * len(episodes), "length": [LENGTH] * len(episodes)}
    about |= {"dataset_from_index": episodes * LENGTH, "dataset_to_index": (episodes + 1) * LENGTH}
    for place in ("data", "meta/episodes", *(f"videos/{camera}" for camera in CAMERAS)):
        about |= {f"{place}/chunk_index": 0 * episodes, f"{place}/file_index": 0 * episodes}
    for camera in CAMERAS:
        about[f"videos/{camera}/from_timestamp"] = episodes % EPISODES * LENGTH / FPS
        about[f"videos/{camera}/to_timestamp"] = (episodes % EPISODES + 1) * LENGTH / FPS
        about[f"videos/{camera}/file_index"] = episodes // EPISODES
    for place, columns in (("data", vectors | scalars), ("meta/episodes", about)):
        (folder / place / "chunk-000").mkdir(parents=True)
        pq.write_table(pa.table(columns), folder / place / "chunk-000/file-000.parquet")
    tasks = pa.table({"task_index": [0], "task": ["watch"]}).to_pandas().set_index("task").rename_axis(None)
    tasks.to_parquet(folder / "meta/tasks.parquet")

    picture = {
        "video.height": HEIGHT,
        "video.width": WIDTH,
        "video.channels": 3,
        "video.fps": FPS,
        "video.codec": codec,
    }
    video = {"dtype": "video", "shape": [HEIGHT, WIDTH, 3], "names": ["height", "width", "channels"], "info": picture}
    features = dict.fromkeys(CAMERAS, video)
    features |= {name: {"dtype": "float32", "shape": [JOINTS], "names": None} for name in vectors}
    features |= {name: {"dtype": values.dtype.name, "shape": [1], "names": None} for name, values in scalars.items()}
    info = {"codebase_version": "v3.0", "robot_type": None, "fps": FPS, "features": features, "chunks_size": 1000}
    info |= {"total_episodes": len(episodes), "total_frames": len(rows), "total_tasks": 1}
    info |= {"splits": {"train": f"0:{len(episodes)}"}, "data_files_size_in_mb": 100, "video_files_size_in_mb": 500}
    info["data_path"] = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    info["video_path"] = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    (folder / "meta/info.json").write_text(json.dumps(info))


def distinct_clips(codec: str, root: Path) -> list[bytes]:
    paths = [root / "clips" / f"{codec}-{number}.mp4" for number in range(CLIPS)]
    if not all(path.exists() for path in paths):
        fetch_debian("opencv-doc", VIDEOS, root / "videos")
        videos = [list(read_video(root / "videos" / name)) for name in VIDEOS]
        paths[0].parent.mkdir(exist_ok=True)
        with ThreadPoolExecutor(min(CLIPS, os.cpu_count() or 1)) as pool:
            clips = pool.map(lambda number: _clip(videos[number % len(videos)], number, codec), range(CLIPS))
            for path, clip in zip(paths, clips, strict=True):
                path.write_bytes(clip)
    return [path.read_bytes() for path in paths]


def files_for(episodes: int) -> int:
    return math.ceil(episodes / EPISODES)


def write_videos(clips: list[bytes], folder: Path, files: int) -> None:
    for first, camera in enumerate(CAMERAS):
        path = folder / video_file(camera, 0)
        _join([clips[(first + episode) % CLIPS] for episode in range(EPISODES)], path)
        for number in range(1, files):
            os.link(path, folder / video_file(camera, number))


def write_lerobot(codec: str, root: Path, files: int = 1) -> Path:
    """A folder whose `lerobot/` holds a dataset with so many files a camera."""
    folder = root / f"{codec}-{files}"
    if not (folder / "lerobot/meta/info.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        write_videos(distinct_clips(codec, root), folder / "lerobot", files)
        _write_metadata(folder / "lerobot", codec, files)
    return folder


def write_table(codec: str, root: Path, files: int = 1) -> Path:
    """The same folder, with that dataset as the table `bench.video` too."""
    folder = write_lerobot(codec, root, files)
    if not (folder / "bench.db/video/snapshot").exists():
        pw.import_lerobot(folder / "lerobot", folder / "bench.db/video")
    return folder
