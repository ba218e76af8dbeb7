"""Which episodes a split may have, and its rows in their order."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import TableError
from ..key_columns import EPISODE
from ..paimon.data_files import noted_bounds
from ..paimon.manifests import live_entries
from ..snapshot import Snapshot, Split

# What a row takes in memory, for the size of a batch: its keys, what Arrow adds, and where a BLOB or a frame lies.
_KEY_BYTES = 32
_OVERHEAD_BYTES = 64
_DESCRIPTOR_BYTES = 256


def stream_split(
    snapshot: Snapshot, split: Split, columns: Sequence[str], keys_only: bool = False
) -> Generator[pa.RecordBatch, None, None]:
    """All rows of a split, in batches of a few megabytes and in an order that is the same for any columns.

    Close it, so that its files are closed. `keys_only` says that the columns are narrow, however large the files are.
    """
    if keys_only:
        return snapshot.read(split, columns, _KEY_BYTES)
    stored_bytes = split.bytes // max(1, split.stored_rows)
    descriptors = len(snapshot.blobs.intersection(columns))
    row_bytes = 2 * stored_bytes + _OVERHEAD_BYTES + descriptors * _DESCRIPTOR_BYTES  # 2, as files are compressed
    return snapshot.read(split, columns, row_bytes)


def with_bounds(snapshot: Snapshot, splits: Sequence[Split]) -> Iterator[tuple[tuple[float, float], Split]]:
    """The least and the greatest episode of each, as far as this library's writers have noted them in the manifests."""
    noted: dict[str, list[Any]] = {}
    if snapshot.notes is not None and not snapshot.restrictions and len(splits) > 1:
        # They are read a second time, since pypaimon's plan drops the statistics.
        entries = snapshot.location.attempt("list the files", lambda: live_entries(snapshot._table, snapshot._snapshot))
        for file in (entry.file for entry in entries if EPISODE in (entry.file.write_cols or [EPISODE])):
            noted[file.file_name] = list(noted_bounds(file, EPISODE) or [None])
    for split in splits:
        ends = [end for name in split.files for end in noted.get(name, ())]
        is_known = ends and all(isinstance(end, int) for end in ends)
        yield (min(ends), max(ends)) if is_known else (-math.inf, math.inf), split


def places_in(descriptors: pa.ChunkedArray) -> list[tuple[Any, ...]]:
    """Each has the fields that `Snapshot` lists, of which the first is an empty URI for a null."""
    places: list[tuple[Any, ...]] = []
    for chunk in descriptors.chunks:
        uris, *numbers = chunk.flatten()
        texts = np.array(uris.dictionary.to_pylist(), object)[np.asarray(uris.indices)]
        places += zip(texts, *(np.asarray(each).tolist() for each in numbers), strict=True)
    return places


class SplitReader:
    """Reads a split from its start, and goes on from where it is if it can."""

    def __init__(self, snapshot: Snapshot, split: Split, columns: list[str]):
        self._snapshot, self._split, self._columns = snapshot, split, columns
        self.is_at_end = False
        self._open()

    def _open(self) -> None:
        row_bytes = 2 * self._split.bytes // max(1, self._split.stored_rows) + 256 * len(self._snapshot.blobs)
        self._batches = self._snapshot.read(self._split, self._columns, row_bytes)
        self._batch, self._start = pa.record_batch({}), 0

    def take(self, start: int, stop: int) -> list[pa.RecordBatch]:
        if start < self._start:
            self.close()
            self._open()
        parts = []
        while start < stop:
            if start < (end := self._start + len(self._batch)):
                parts.append(self._batch[start - self._start : stop - self._start])
                start = min(end, stop)
            elif (batch := next(self._batches, None)) is not None:
                self._batch, self._start = batch, end
            else:
                raise TableError(
                    f"{self._split.files[0]} has fewer rows than a moment ago.", remedy="Restore the file."
                )
        self.is_at_end = stop >= self._split.stored_rows
        return parts

    def close(self) -> None:
        self._batches.close()
