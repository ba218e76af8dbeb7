"""The one way to read rows: a split from its start to its end."""

from __future__ import annotations

from collections.abc import Generator, Sequence

import pyarrow as pa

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
