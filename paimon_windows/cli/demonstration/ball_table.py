"""The demo's data: a ball that rolls over a tiled floor, seen by a camera. Each action is the ball's next move."""

from __future__ import annotations

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw

from ...table.paimon.plain_append import append

_SIZE = 48
_FRAMES = 60
_EPISODES_PER_FILE = 8
_OVERSAMPLING = 4  # pictures are drawn this much larger and then shrunk, for smooth edges
_BALL_RADIUS = 5


def _picture(position: np.ndarray, ball: tuple[int, ...], floor: tuple[int, ...]) -> bytes:
    extent = _SIZE * _OVERSAMPLING
    image = Image.new("RGB", (extent, extent), floor)
    draw = ImageDraw.Draw(image)
    joint_colour = tuple(value + 18 for value in floor)
    tile = extent // 4
    for at in range(tile, extent, tile):
        draw.line((at, 0, at, extent), joint_colour, _OVERSAMPLING)
        draw.line((0, at, extent, at), joint_colour, _OVERSAMPLING)
    top_left = (position - _BALL_RADIUS) * _OVERSAMPLING
    bottom_right = (position + _BALL_RADIUS) * _OVERSAMPLING
    draw.ellipse((*top_left, *bottom_right), ball)
    encoded = io.BytesIO()
    image.reduce(_OVERSAMPLING).save(encoded, "JPEG", quality=92)
    return encoded.getvalue()


def _episode(number: int) -> pa.Table:
    random = np.random.default_rng(number)
    # The ball swings along each axis, with a phase and a speed of its own.
    phases = random.uniform(0, 2 * np.pi, 2)
    speeds = random.uniform(0.08, 0.2, 2)
    angles = phases + np.arange(_FRAMES + 1)[:, None] * speeds
    path = _SIZE / 2 + 13 * np.sin(angles)
    ball = tuple(random.integers(140, 256, 3).tolist())
    floor = tuple(random.integers(25, 60, 3).tolist())
    vector = pa.list_(pa.float32())
    return pa.table(
        {
            "episode_index": [number] * _FRAMES,
            "frame_index": range(_FRAMES),
            "image": pa.array([_picture(position, ball, floor) for position in path[:-1]], pa.large_binary()),
            "state": pa.array(path[:-1].tolist(), vector),
            "action": pa.array(np.diff(path, axis=0).tolist(), vector),
        }
    )


def write_episodes(warehouse: Path, episodes: range) -> Path:
    """Appends those episodes to the table `demo.frames` in one commit, and returns its directory."""
    return append(warehouse, "demo.frames", _rows_of_each_file(episodes))


def _rows_of_each_file(episodes: range) -> Iterator[pa.Table]:
    for start in range(0, len(episodes), _EPISODES_PER_FILE):
        numbers = episodes[start : start + _EPISODES_PER_FILE]
        yield pa.concat_tables(map(_episode, numbers))
