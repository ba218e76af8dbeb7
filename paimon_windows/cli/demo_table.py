"""The demo's data: a ball that rolls over a tiled floor, seen by a camera. Each action is the ball's next move."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw

from ..table.paimon.plain_append import append

SIZE = 48
_FRAMES = 60
_EPISODES_PER_FILE = 8
_OVERSAMPLING = 4


def _picture(position: np.ndarray, ball: tuple[int, ...], floor: tuple[int, ...]) -> bytes:
    extent = SIZE * _OVERSAMPLING
    image = Image.new("RGB", (extent, extent), floor)
    draw = ImageDraw.Draw(image)
    for line in range(extent // 4, extent, extent // 4):
        for ends in ((line, 0, line, extent), (0, line, extent, line)):
            draw.line(ends, tuple(value + 18 for value in floor), _OVERSAMPLING)
    draw.ellipse((*((position - 5) * _OVERSAMPLING), *((position + 5) * _OVERSAMPLING)), ball)
    encoded = io.BytesIO()
    image.reduce(_OVERSAMPLING).save(encoded, "JPEG", quality=92)
    return encoded.getvalue()


def _episode(number: int) -> pa.Table:
    random = np.random.default_rng(number)
    angles = random.uniform(0, 2 * np.pi, 2) + np.arange(_FRAMES + 1)[:, None] * random.uniform(0.08, 0.2, 2)
    path = SIZE / 2 + 13 * np.sin(angles)
    ball, floor = tuple(random.integers(140, 256, 3).tolist()), tuple(random.integers(25, 60, 3).tolist())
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
    files = (episodes[at : at + _EPISODES_PER_FILE] for at in range(0, len(episodes), _EPISODES_PER_FILE))
    return append(warehouse, "demo.frames", (pa.concat_tables(map(_episode, numbers)) for numbers in files))
