"""The files of a LeRobot dataset, in format 3.0 or 2.1. Both are written an episode at a time."""

from __future__ import annotations

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ....table.key_columns import EPISODE
from ....table.statistics.entries import Entries, Entry
from .features import IMAGE

# LeRobot's own limits.
CHUNK_FILES = 1000
DATA_MEGABYTES = 100
VIDEO_MEGABYTES = 200

_LISTED_AT_ONCE = 256
_WAITING_COMPONENTS = 1 << 16  # of the features, in the episodes that wait. Each has about ten statistics


class VideoSpan(NamedTuple):
    """Where an episode begins in a camera's videos."""

    file: int
    first_frame: int


class WrittenEpisode(NamedTuple):
    """What the dataset's list of episodes says of one."""

    number: int
    indices: range
    tasks: list[str]
    videos: Mapping[str, VideoSpan]
    statistics: Entries


class FolderLayout(ABC):
    format: str
    shares_files: bool  # whether a file may have several episodes
    data_path: str
    video_path: str
    depth_key: str  # under which a video's info says whether it is a depth map
    picture_shapes: tuple[tuple[int, ...], ...]  # that the statistics of a picture may have

    def __init__(self, root: Path, fps: float):
        self.root = root
        self.fps = fps
        self._data_writer: pq.ParquetWriter | None = None
        self._data_file = -1
        self._data_bytes = 0

    def _file(self, name: str, number: int = 0, camera: str = "") -> Path:
        """`name` may be one of LeRobot's patterns."""
        chunk, file = divmod(number, CHUNK_FILES)
        keys = {"chunk_index": chunk, "file_index": file, "episode_chunk": chunk, "episode_index": number}
        path = self.root / name.format(video_key=camera, **keys)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def video_file(self, camera: str, number: int) -> Path:
        return self._file(self.video_path, number, camera)

    def write_frames(self, parts: Iterable[pa.Table], needs_own_file: bool) -> None:
        """Those of one episode."""
        is_full = self._data_bytes > DATA_MEGABYTES << 20
        if is_full or needs_own_file or not self.shares_files:
            self._close_data_file()
        for part in parts:
            if self._data_writer is None:
                self._data_writer = self._next_data_file(part.schema)
            self._data_writer.write_table(part)
            self._data_bytes += part.nbytes

    def _next_data_file(self, schema: pa.Schema) -> pq.ParquetWriter:
        self._data_file += 1
        self._data_bytes = 0
        # Format 2.1 is read without its features, so only this tells Hugging Face's `datasets` of pictures.
        images = {field.name: {"_type": "Image"} for field in schema if field.type == IMAGE}
        schema = schema.with_metadata({"huggingface": json.dumps({"info": {"features": images}})})
        return pq.ParquetWriter(self._file(self.data_path, self._data_file), schema, write_page_checksum=True)

    def _close_data_file(self) -> None:
        if self._data_writer is not None:
            self._data_writer.close()
            self._data_writer = None

    def write_json(self, name: str, content: Mapping[str, Any]) -> None:
        self._file(name).write_text(json.dumps(content, indent=4))

    def can_be_joined(self, feature: str, entry: Entry) -> bool:
        """LeRobot's tools refuse any other statistics than a picture's if "image" is in their feature's name."""
        return "image" not in feature or np.shape(entry["mean"]) in self.picture_shapes

    def close(self) -> None:
        self._close_data_file()

    @abstractmethod
    def list_episode(self, episode: WrittenEpisode) -> None: ...

    def finish_list(self) -> None:
        """Writes the episodes that `list_episode` has held back."""
        return

    @abstractmethod
    def write_texts(self, kind: str, texts: Mapping[int, str]) -> None:
        """`kind` is "task" or "subtask"."""

    @abstractmethod
    def info_entries(self, episodes: int, video_cameras: int) -> dict[str, int]:
        """Those of `meta/info.json` that are about its files."""


class Format3(FolderLayout):
    format = "3.0"
    shares_files = True
    data_path = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    video_path = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    depth_key = "is_depth_map"
    picture_shapes = ((3, 1, 1), (1, 1, 1))

    def __init__(self, root: Path, fps: float):
        super().__init__(root, fps)
        self._waiting: list[dict[str, object]] = []
        self._list_writer: pq.ParquetWriter | None = None

    def list_episode(self, episode: WrittenEpisode) -> None:
        length = len(episode.indices)
        row: dict[str, object] = {
            EPISODE: episode.number,
            "tasks": episode.tasks,
            "length": length,
            **_file_columns("data", self._data_file),
            "dataset_from_index": episode.indices.start,
            "dataset_to_index": episode.indices.stop,
        }
        for camera, span in episode.videos.items():
            row.update(_file_columns(f"videos/{camera}", span.file))
            row[f"videos/{camera}/from_timestamp"] = span.first_frame / self.fps
            row[f"videos/{camera}/to_timestamp"] = (span.first_frame + length) / self.fps
        for feature, entry in episode.statistics.items():
            for name, value in entry.items():
                row[f"stats/{feature}/{name}"] = value
        row.update(_file_columns("meta/episodes", 0))
        self._waiting.append(row)
        components = sum(len(entry["mean"]) for entry in episode.statistics.values())
        if len(self._waiting) == _LISTED_AT_ONCE or len(self._waiting) * components > _WAITING_COMPONENTS:
            self.finish_list()

    def finish_list(self) -> None:
        if not self._waiting:
            return
        rows = pa.Table.from_pylist(self._waiting)
        self._waiting = []
        if self._list_writer is None:
            path = self._file("meta/episodes/chunk-000/file-000.parquet")
            self._list_writer = pq.ParquetWriter(path, rows.schema, write_page_checksum=True)
        self._list_writer.write_table(rows)

    def write_texts(self, kind: str, texts: Mapping[int, str]) -> None:
        """LeRobot takes them from the index of a data frame."""
        table = pa.table({f"{kind}_index": list(texts), kind: list(texts.values())})
        indexed = pa.Table.from_pandas(table.to_pandas().set_index(kind))
        pq.write_table(indexed, self._file(f"meta/{kind}s.parquet"), write_page_checksum=True)

    def info_entries(self, episodes: int, video_cameras: int) -> dict[str, int]:
        return {
            "chunks_size": CHUNK_FILES,
            "data_files_size_in_mb": DATA_MEGABYTES,
            "video_files_size_in_mb": VIDEO_MEGABYTES,
        }

    def close(self) -> None:
        super().close()
        if self._list_writer is not None:
            self._list_writer.close()


def _file_columns(prefix: str, number: int) -> dict[str, int]:
    """How the list of episodes points to a file."""
    chunk, file = divmod(number, CHUNK_FILES)
    return {f"{prefix}/chunk_index": chunk, f"{prefix}/file_index": file}


class Format2(FolderLayout):
    format = "2.1"
    shares_files = False
    data_path = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    video_path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    depth_key = "video.is_depth_map"
    picture_shapes = ((3, 1, 1),)

    def _append(self, name: str, rows: Iterable[Mapping[str, object]]) -> None:
        with self._file(name).open("a") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)

    def list_episode(self, episode: WrittenEpisode) -> None:
        row = {EPISODE: episode.number, "tasks": episode.tasks, "length": len(episode.indices)}
        self._append("meta/episodes.jsonl", [row])
        statistics = {name: entry for name, entry in episode.statistics.items() if entry["count"] != [0]}
        self._append("meta/episodes_stats.jsonl", [{EPISODE: episode.number, "stats": statistics}])

    def write_texts(self, kind: str, texts: Mapping[int, str]) -> None:
        rows = [{f"{kind}_index": number, kind: text} for number, text in texts.items()]
        self._append(f"meta/{kind}s.jsonl", rows)

    def info_entries(self, episodes: int, video_cameras: int) -> dict[str, int]:
        return {
            "chunks_size": CHUNK_FILES,
            "total_videos": episodes * video_cameras,
            "total_chunks": math.ceil(episodes / CHUNK_FILES),
        }


FORMATS: dict[str, type[FolderLayout]] = {layout.format: layout for layout in (Format3, Format2)}
