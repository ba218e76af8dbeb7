"""An ended take as a folder: Arrow streams of its rows, an MP4 for each video, and a manifest that is written last.

It has only what the caller gave. What depends on the table, such as the keys, comes when it is staged.
"""

from __future__ import annotations

import errno
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from ... import runtime
from ...digests import digest
from ...errors import DataError
from ...media.video.survey import survey
from ...table.statistics.entries import Entries
from ...table.storage import durability
from ..recorder.frame_values import ColumnKind
from ..recording import Chunk, Clip
from . import schema_texts

_MANIFEST = "take-1.json"  # with the format's version
_PASSING_FAULTS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ESTALE, errno.ETIMEDOUT)  # which are not the files'


@dataclass(frozen=True)
class EndedTake:
    folder: Path
    frames: int
    fps: float | None
    kinds: Mapping[str, ColumnKind]
    tasks: Sequence[str]  # each text of the column `task` once
    first_timestamp: float | None  # if the caller gave times
    statistics: Entries  # of each camera
    row_files: Sequence[str]  # whose batches are as long as each other's
    video_files: Mapping[str, str]  # by camera

    def save(self) -> None:
        """Afterwards the folder survives a power cut."""
        checksums = {}
        for name in (*self.row_files, *self.video_files.values()):
            checksums[name] = _checksum(self.folder / name)
            durability.sync(self.folder / name)
        manifest = {
            "frames": self.frames,
            "fps": self.fps,
            "tasks": list(self.tasks),
            "first_timestamp": self.first_timestamp,
            "columns": [[kind.field.name, kind.dtype, kind.shape] for kind in self.kinds.values()],
            "schema": schema_texts.text_of(pa.schema(kind.field for kind in self.kinds.values())),
            "statistics": self.statistics,
            "row_files": self.row_files,
            "video_files": self.video_files,
            "checksums": checksums,
        }
        durability.replace(self.folder / _MANIFEST, json.dumps(manifest | {"digest": digest(manifest)}))

    @classmethod
    def load(cls, folder: Path) -> EndedTake:
        """A `DataError` unless all of it is as it was saved."""
        manifest = _verified_manifest(folder)
        schema = schema_texts.schema_in(manifest.pop("schema"))
        kinds = {}
        for name, dtype, shape in manifest.pop("columns"):
            kinds[name] = ColumnKind(schema.field(name), dtype, tuple(shape))
        return cls(folder=folder, kinds=kinds, **manifest)

    def chunks(self) -> Iterator[tuple[range, Chunk]]:
        """Each with its frames."""
        videos = {}
        for camera, name in self.video_files.items():
            videos[camera] = survey(self.folder / name, f"The camera {camera!r}").source
        for frames, values in self._batches():
            clips = {camera: Clip(video, np.arange(frames.start, frames.stop)) for camera, video in videos.items()}
            yield frames, Chunk(values, clips)

    def _batches(self) -> Iterator[tuple[range, dict[str, pa.Array]]]:
        if not self.row_files:
            yield range(self.frames), {}
            return
        with ExitStack() as stack:
            files = [stack.enter_context((self.folder / name).open("rb")) for name in self.row_files]
            start = 0
            for batches in zip(*map(pa.ipc.open_stream, files), strict=True):
                stop = start + len(batches[0])
                values: dict[str, pa.Array] = {}
                for batch in batches:
                    values.update(zip(batch.schema.names, batch.columns, strict=True))
                yield range(start, stop), values
                start = stop


def is_ended(folder: Path) -> bool:
    return (folder / _MANIFEST).exists()


def _verified_manifest(folder: Path) -> dict[str, Any]:
    """Weeks on a robot's card may change a byte, which the table's own checksums would then vouch for."""
    try:
        manifest = dict(json.loads((folder / _MANIFEST).read_bytes()))
        if manifest.pop("digest", None) != digest(manifest):
            raise _damaged(f"{_MANIFEST} has changed")
        for name, checksum in manifest.pop("checksums").items():
            runtime.check()
            if _checksum(folder / name) != checksum:
                raise _damaged(f"{name} has changed")
    except DataError:
        raise
    except (OSError, TypeError, ValueError) as error:
        if getattr(error, "errno", None) in _PASSING_FAULTS:
            raise
        raise _damaged(f"{type(error).__name__}: {error}") from None
    return manifest


def _damaged(fault: str) -> DataError:
    return DataError(
        f"The episode's files are damaged, or were made by a later release: {fault}.",
        remedy="Check the outbox's disk. The videos in that folder may still play.",
    )


def _checksum(path: Path) -> str:
    hasher: Any = xxhash.xxh3_128
    with path.open("rb") as file:
        return hashlib.file_digest(file, hasher).hexdigest()
