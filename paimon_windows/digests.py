"""Names for content, as they appear in cache entries and checkpoints."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import xxhash


def digest(*parts: Any) -> str:
    """32 hex digits that depend only on the values of `parts`: JSON data, and NumPy arrays of numbers.

    Checkpoints hold these, so the encoding must never change.
    """
    hasher = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(f"{part.dtype.str}{part.shape}".encode())
            # In slices, so that a strided array is never copied whole.
            step = max(1, (1 << 24) // max(1, part[:1].nbytes))
            for start in range(0, len(part), step):
                hasher.update(np.ascontiguousarray(part[start : start + step]).reshape(-1).view(np.uint8).data)
        else:
            hasher.update(json.dumps(part, sort_keys=True).encode())
        hasher.update(b"\0")
    return hasher.hexdigest()
