"""The files of a LeRobot dataset, in format 3.0 or 2.1. Both are written an episode at a time."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ....table.scan.contents import EPISODE
from .features import IMAGE

CHUNK_FILES, DATA_MEGABYTES, VIDEO_MEGABYTES = 1000, 100, 200  # LeRobot's own
_LISTED_AT_ONCE = 256


class VideoSpan(NamedTuple):
    file: int
    first_frame: int


class Written(NamedTuple):
    """What there is to say of an episode."""

    number: int
    indices: range
    tasks: list[str]
    videos: Mapping[str, VideoSpan]
    statistics: Mapping[str, Mapping[str, Any]]


class FolderLayout(ABC):
    shares_files: bool
    data_path: str
    video_path: str

    def __init__(self, root: Path, fps: float):
        self.root, self._fps = root, fps
        self._data: pq.ParquetWriter | None = None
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

    def write_frames(self, parts: Iterable[pa.Table]) -> None:
        """Those of one episode."""
        if self._data and (not self.shares_files or self._data_bytes > DATA_MEGABYTES << 20):
            self._data.close()
            self._data = None
        for part in parts:
            if self._data is None:
                self._data_file, self._data_bytes = self._data_file + 1, 0
                # Format 2.1 is read without its features, so only this tells Hugging Face's `datasets` of pictures.
                images = {field.name: {"_type": "Image"} for field in part.schema if field.type == IMAGE}
                schema = part.schema.with_metadata({"huggingface": json.dumps({"info": {"features": images}})})
                self._data = pq.ParquetWriter(
                    self._file(self.data_path, self._data_file), schema, write_page_checksum=True
                )
            self._data.write_table(part)
            self._data_bytes += part.nbytes

    def write_json(self, name: str, content: Any) -> None:
        self._file(name).write_text(json.dumps(content, indent=4))

    def close(self) -> None:
        if self._data:
            self._data.close()

    @abstractmethod
    def list_episode(self, episode: Written) -> None: ...

    @abstractmethod
    def write_texts(self, kind: str, texts: Mapping[int, str]) -> None:
        """`kind` is "task" or "subtask"."""

    @abstractmethod
    def finish(self, episodes: int, cameras: Sequence[str]) -> dict[str, Any]:
        """Returns its own entries of `meta/info.json`."""


class Format3(FolderLayout):
    shares_files = True
    data_path = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    video_path = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"

    def __init__(self, root: Path, fps: float):
        super().__init__(root, fps)
        self._waiting: list[dict[str, Any]] = []
        self._episodes: pq.ParquetWriter | None = None

    def list_episode(self, episode: Written) -> None:
        def place(prefix: str, file: int) -> dict[str, int]:
            return {f"{prefix}/chunk_index": file // CHUNK_FILES, f"{prefix}/file_index": file % CHUNK_FILES}

        length = len(episode.indices)
        row: dict[str, Any] = {EPISODE: episode.number, "tasks": episode.tasks, "length": length}
        row |= place("data", self._data_file)
        row |= {"dataset_from_index": episode.indices.start, "dataset_to_index": episode.indices.stop}
        for camera, (file, first) in episode.videos.items():
            row |= place(f"videos/{camera}", file)
            row[f"videos/{camera}/from_timestamp"] = first / self._fps
            row[f"videos/{camera}/to_timestamp"] = (first + length) / self._fps
        row |= {
            f"stats/{name}/{key}": value for name, each in episode.statistics.items() for key, value in each.items()
        }
        self._waiting.append(row | place("meta/episodes", 0))
        if len(self._waiting) == _LISTED_AT_ONCE:
            self._write_waiting()

    def _write_waiting(self) -> None:
        if self._waiting:
            rows, self._waiting = pa.Table.from_pylist(self._waiting), []
            path = self._file("meta/episodes/chunk-000/file-000.parquet")
            self._episodes = self._episodes or pq.ParquetWriter(path, rows.schema, write_page_checksum=True)
            self._episodes.write_table(rows)

    def write_texts(self, kind: str, texts: Mapping[int, str]) -> None:
        """LeRobot takes them from the index of a data frame."""
        frame = pa.table({f"{kind}_index": list(texts), kind: list(texts.values())}).to_pandas().set_index(kind)
        pq.write_table(pa.Table.from_pandas(frame), self._file(f"meta/{kind}s.parquet"), write_page_checksum=True)

    def finish(self, episodes: int, cameras: Sequence[str]) -> dict[str, Any]:
        self._write_waiting()
        return {"data_files_size_in_mb": DATA_MEGABYTES, "video_files_size_in_mb": VIDEO_MEGABYTES}

    def close(self) -> None:
        super().close()
        if self._episodes:
            self._episodes.close()


class Format2(FolderLayout):
    shares_files = False
    data_path = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    video_path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"

    def _append(self, name: str, rows: Iterable[Any]) -> None:
        with self._file(name).open("a") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)

    def list_episode(self, episode: Written) -> None:
        key = {EPISODE: episode.number}
        self._append("meta/episodes.jsonl", [key | {"tasks": episode.tasks, "length": len(episode.indices)}])
        # LeRobot 0.3 refuses statistics of any other shape than an RGB picture's if "image" is in their name.
        statistics = {
            name: each
            for name, each in episode.statistics.items()
            if each["count"][0] and ("image" not in name or np.shape(each["mean"]) == (3, 1, 1))
        }
        self._append("meta/episodes_stats.jsonl", [key | {"stats": statistics}])

    def write_texts(self, kind: str, texts: Mapping[int, str]) -> None:
        self._append(f"meta/{kind}s.jsonl", ({f"{kind}_index": number, kind: text} for number, text in texts.items()))

    def finish(self, episodes: int, cameras: Sequence[str]) -> dict[str, Any]:
        return {"total_videos": episodes * len(cameras), "total_chunks": -(-episodes // CHUNK_FILES)}


FORMATS: dict[str, type[FolderLayout]] = {"3.0": Format3, "2.1": Format2}
