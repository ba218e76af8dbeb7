"""Names for content, as they appear in cache entries and checkpoints."""

from __future__ import annotations

import json

import numpy as np
import xxhash

_SLICE_BYTES = 1 << 24


def digest(*parts: object) -> str:
    """32 hex digits that depend only on the values of `parts`: JSON data, and NumPy arrays of numbers.

    Checkpoints hold these, so the encoding must never change.
    """
    hasher = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray):
            _add_array(hasher, part)
        else:
            hasher.update(json.dumps(part, sort_keys=True).encode())
        hasher.update(b"\0")
    return hasher.hexdigest()


def _add_array(hasher: xxhash.xxh3_128, array: np.ndarray) -> None:
    """In slices, so that a strided array is never copied whole."""
    hasher.update(f"{array.dtype.str}{array.shape}".encode())
    row_bytes = max(1, array[:1].nbytes)
    slice_rows = max(1, _SLICE_BYTES // row_bytes)
    for start in range(0, len(array), slice_rows):
        rows = np.ascontiguousarray(array[start : start + slice_rows])
        hasher.update(rows.reshape(-1).view(np.uint8).data)
