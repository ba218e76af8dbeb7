"""A table as a `Recording`, and its episodes' values a chunk at a time."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ...table.blobs.descriptors import Place
from ...table.blobs.reader import BlobReader
from ...table.key_columns import TASK_INDEX
from ...table.lerobot import TASK, names_companion, task_prefix
from ...table.paimon import schemas
from ...table.scan.episodes import Episode, Rows, Selection
from ...table.scan.ordering import EpisodeKey
from ...table.source import Source
from ...table.storage.location import Location
from ..recording import CHUNK_BYTES, Recording


def source_at(location: Location, snapshot_id: int) -> Source:
    """All rows of that version."""
    return Source(
        location.name,
        catalog=location.options if location.in_catalog else None,
        storage_options=location.options,
        snapshot_id=snapshot_id,
        branch=location.branch,
        timeout=location.timeout,
    )


def as_of_its_time(source: Source) -> Source:
    """The same, whose texts and topics are those of its version even if that is no longer the latest."""
    fixed = copy.copy(source)
    fixed.follows_latest = False
    return fixed


def whole_episodes(source: Source, keys: Collection[EpisodeKey] | None) -> Source:
    """All frames of those episodes, or of all, in the same version."""
    whole = copy.copy(source)
    whole.where = None
    whole.joins = []
    whole.episodes = None
    if keys is not None:
        whole.episodes = tuple(sorted(keys))
    return whole


def recording_of(selection: Selection) -> Recording:
    """Of the table's own columns, as far as they can be read."""
    snapshot = selection.snapshot
    metadata = selection.tables.metadata
    readable = [field for name, field in snapshot.fields.items() if name not in selection.unreadable]
    schema = schemas.arrow_schema(readable)

    texts = {}
    task_columns = []
    if names_companion(snapshot, "tasks") and TASK_INDEX in schema.names:
        texts["tasks"] = metadata.tasks()
        prefix = task_prefix(has_modality="modality" in metadata.info)
        integers = [field.name for field in schema if pa.types.is_integer(field.type)]
        task_columns = [name for name in integers if name.startswith(prefix) and name not in snapshot.optional]
        if names_companion(snapshot, "subtasks"):
            texts["subtasks"] = metadata.subtasks()
    return Recording(
        name=str(snapshot.location),
        schema=schema,
        videos=tuple(name for name in schema.names if name in snapshot.videos),
        fps=metadata.fps,
        texts=texts,
        task_columns=tuple(task_columns),
        has_statistics=names_companion(snapshot, "stats"),
    )


def looked_up_columns(selection: Selection) -> list[str]:
    """Those of the selection's own joins."""
    has_own_task = len(selection.tables.joins) > len(selection.source.joins)
    joined = [name for name in selection.tables.joined if name in selection.types]
    return [name for name in joined if not (has_own_task and name == TASK)]


class EpisodeReader:
    """Reads episodes as they are asked for, and each split once if they are asked for in order. Close it."""

    def __init__(self, selection: Selection, columns: Sequence[str]):
        self.snapshot = selection.snapshot
        self.files = BlobReader(selection.snapshot)
        self._selection = selection
        self._columns = columns
        self._asked: deque[Episode] = deque()
        self._reading: Generator[tuple[Episode, Rows], None, None] | None = None

    def rows(self, episode: Episode) -> Rows:
        """With exactly the reader's columns."""
        reading = self._reading or self._selection.read(iter(self._asked.popleft, None), self._columns)
        self._reading = None  # as an error ends it
        self._asked.append(episode)
        _, rows = next(reading)
        self._reading = reading
        return {name: rows[name] for name in self._columns}

    def chunks(self, rows: Rows, cuts: Iterable[int] = ()) -> Iterator[tuple[range, dict[str, pa.Array]]]:
        """Each chunk's rows, and its values of all columns but the videos. One begins at each row of `cuts`."""
        columns = {name: stored for name, stored in rows.items() if name not in self.snapshot.videos}
        count = len(next(iter(rows.values())))
        row_bytes = sum((_sizes(stored) for stored in columns.values()), np.zeros(count))
        full = np.flatnonzero(np.diff(np.cumsum(row_bytes) // CHUNK_BYTES)) + 1
        for start, stop in pairwise(sorted({0, *cuts, *full.tolist(), count})):
            values = {name: self._values(name, stored[start:stop]) for name, stored in columns.items()}
            yield range(start, stop), values

    def _values(self, column: str, stored: pa.Array | list[Place]) -> pa.Array:
        if isinstance(stored, pa.Array):
            return stored
        return pa.array(self.files.values(column, stored), pa.large_binary())

    def close(self) -> None:
        if self._reading is not None:
            self._reading.close()


def _sizes(stored: pa.Array | list[Place]) -> np.ndarray:
    """About the bytes of each row."""
    if isinstance(stored, pa.Array):
        return np.full(len(stored), stored.nbytes / len(stored))
    return np.array([max(place.length, 0) for place in stored])


def first_frame_of(episode: Episode) -> Episode:
    return Episode(episode.key, [episode.runs[0]._replace(length=1)])
