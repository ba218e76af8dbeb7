"""Writes one set of footage into every store that is compared."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
from pypaimon.table.row.blob import VideoFrameDescriptor

from paimon_windows.table.paimon.plain_append import append

from .footage import Episode, episodes
from .workloads import COMPONENTS, Footage


def vectors(values: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1]).cast(pa.list_(pa.float32()))


def with_blobs(part: pa.Table) -> pa.Table:
    return part.cast(pa.schema([f.with_type(pa.large_binary()) if f.type == pa.binary() else f for f in part.schema]))


def _rows(number: int, episode: Episode, footage: Footage, folder: Path) -> pa.Table:
    images = dict(episode.encoded)
    if footage.encoding == "h264":
        (video,) = images["image"]
        path = folder / f"{number}.mp4"
        path.write_bytes(video)
        images["image"] = [
            VideoFrameDescriptor(str(path), 0, len(video), n, -1, 0).serialize() for n in range(footage.length)
        ]
    keys = {"episode_index": [number] * footage.length, "frame_index": range(footage.length)}
    return pa.table({**keys, **images, **{name: vectors(values) for name, values in episode.numbers.items()}})


def _exported(footage: Footage, folder: Path) -> Iterator[pa.Table]:
    """Writes HDF5, contiguous and uncompressed, and passes on the rows of each episode."""
    count = footage.episodes * footage.length
    with h5py.File(folder / "frames.h5", "w") as file:
        for number, episode in enumerate(episodes(footage, folder.parent / "videos")):
            rows = slice(number * footage.length, (number + 1) * footage.length)
            for name, values in episode.numbers.items():
                file.require_dataset(name, (count, COMPONENTS), np.float32)[rows] = values
            for name, pixels in episode.pixels.items():
                file.require_dataset(f"pixels/{name}", (count, *pixels.shape[1:]), np.uint8)[rows] = pixels
                if footage.encoding in ("jpeg", "png"):
                    column = file.require_dataset(f"encoded/{name}", (count,), h5py.vlen_dtype(np.uint8))
                    for row, value in enumerate(episode.encoded[name], rows.start):
                        column[row] = np.frombuffer(value, np.uint8)
            yield _rows(number, episode, footage, folder)


def write_stores(footage: Footage, root: Path) -> Path:
    """The folder with `frames.h5`, `frames.lance` and the tables `bench.blob` and `bench.inline`, a file an episode."""
    folder = root / footage.name
    if not (folder / "complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        parts = list(_exported(footage, folder))
        is_video = footage.encoding == "h264"
        append(folder, "bench.blob", map(with_blobs, parts), {"video-frame-field": "image"} if is_video else {})
        if not is_video:
            import lance  # late, since it warns at every fork that follows

            append(folder, "bench.inline", parts)
            rows, vector = pa.concat_tables(parts), pa.list_(pa.float32(), COMPONENTS)
            schema = pa.schema(
                [field.with_type(vector) if pa.types.is_list(field.type) else field for field in rows.schema]
            )
            lance.write_dataset(rows.cast(schema), folder / "frames.lance")
        (folder / "complete").touch()
    return folder
