"""Which rows of a BLOB column have a value, as far as the names of its files tell. No value is read."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa

from ..plan.frames import Ranges
from .blobs.sections import LiveSections, read_deleted_rows
from .paimon.descriptors import is_null
from .scan.splits import stream_split
from .snapshot import Snapshot, Split


def surely_filled(snapshot: Snapshot, split: Split, column: str) -> Ranges:
    """The rows that are known to have a value, counted as a read gives them. The last range may reach past those."""
    if column not in split.sectioned:
        return Ranges.joined([])
    sections, deletions = split.sectioned[column]
    is_full = np.array([section.is_full for section in sections])
    deleted = np.arange(0)
    if deletions is not None and is_full.any() and not is_full.all():
        deleted = read_deleted_rows(snapshot, deletions)
    bounds = np.array(LiveSections(sections, deleted).bounds)
    return Ranges(bounds[:-1], bounds[1:]).take(is_full & (np.diff(bounds) > 0)).merged()


def _names_tell_all(snapshot: Snapshot, split: Split, column: str) -> bool:
    """Whether the rows that are not `surely_filled` are surely null."""
    if column not in snapshot.derivations or column not in snapshot.blobs or snapshot.restrictions:
        return False
    if column not in split.sectioned:
        return column not in split.side_bytes
    return all(section.is_full or not section.path for section in split.sectioned[column].sections)


def stream_for_filters(
    snapshot: Snapshot, split: Split, columns: Sequence[str]
) -> Generator[pa.RecordBatch, None, None]:
    """All rows of a split. A BLOB can only be asked whether it is null, so each that is not comes as empty bytes."""
    known = [name for name in columns if _names_tell_all(snapshot, split, name)]
    filled = {name: surely_filled(snapshot, split, name) for name in known}
    read = [name for name in columns if name not in known] or columns  # as something has to count the rows
    start = 0
    with closing(stream_split(snapshot, split, read, keys_only=True)) as batches:
        for batch in batches:
            arrays = {}
            for name in columns:
                if name in filled:
                    arrays[name] = _empty_or_null(~filled[name].holds(start + np.arange(len(batch))))
                elif name in snapshot.blobs:
                    arrays[name] = _empty_or_null(np.asarray(is_null(batch[name])))
                else:
                    arrays[name] = batch[name]
            start += len(batch)
            yield pa.record_batch(arrays)


def _empty_or_null(are_null: np.ndarray) -> pa.Array:
    choices = pa.array([b"", None], pa.large_binary())
    return choices.take(are_null.astype(np.int8))
