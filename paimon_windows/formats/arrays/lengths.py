"""How many frames an episode has: by its arrays, or by an attribute if a recorder has filled those up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np

from ...errors import DataError
from ...writing.recording import ACTIONS, CHUNK_BYTES
from ..intake import MAX_FRAMES
from .boundaries import ArrayEpisode
from .tree import Array

MOST_CONSTANT_ROWS = 16  # of an array that may as well be a matrix or a list of joints
_CERTAIN = ("num_samples", "total_frames", "num_frames")
_LIKELY = ("episode_length", "episode_len", "num_steps", "n_steps", "n_frames", "frame_count")  # or a limit


def usual_length(rows: Mapping[str, int]) -> int:
    """That of the actions, or else the commonest, and of those the greatest."""
    lengths = [rows[name] for name in ACTIONS if name in rows] or list(rows.values())
    if max(lengths, default=0) > MOST_CONSTANT_ROWS:
        lengths = [length for length in lengths if length != 1]
    counts = Counter(lengths)
    return max(counts, key=lambda length: (counts[length], length), default=0)


def true_rows(episode: ArrayEpisode, arrays: Mapping[str, Array], attributes: Mapping[str, object]) -> dict[str, int]:
    """Of each of these arrays, which have axes, without its filling. It refuses if an attribute contradicts them."""
    rows = {name: array.shape[0] for name, array in arrays.items()}
    for key in (*_CERTAIN, *_LIKELY):
        stated = _count(attributes.get(key))
        if stated is None:
            continue
        without_filling = _without_filling(arrays, rows, stated)
        if without_filling is not None:
            return without_filling
        length = usual_length(rows)
        counts_final_observation = stated == length + 1 and stated in rows.values()
        if key in _CERTAIN and not counts_final_observation:
            raise DataError(
                f"{episode} has {length:,} frames, but its attribute {key} is {stated}.",
                remedy=f"Copy the file again. If the attribute is wrong, --skip {key} (skip=) takes all its rows.",
            )
    return rows


def _count(value: object) -> int | None:
    if isinstance(value, list) and len(value) == 1:
        (value,) = value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if type(value) is int:
        return value
    return None


def _without_filling(arrays: Mapping[str, Array], rows: Mapping[str, int], stated: int) -> dict[str, int] | None:
    """None unless that leaves the stated length."""
    length = usual_length(rows)
    if not 0 <= stated <= length:
        return None
    shortened = dict(rows)
    for name, count in rows.items():
        is_final_observation = length == stated and count == stated + 1
        if count <= stated or is_final_observation:
            continue
        if count <= MAX_FRAMES and _is_filled_up(arrays[name], stated):
            shortened[name] = stated
        elif count == length:
            return None
    return shortened


def _is_filled_up(array: Array, first: int) -> bool:
    """Whether the rows from `first` on are all the same. A single one must be blank, or repeat the one before it."""
    end = array.shape[0]
    if end - first == 1:
        last_rows = array.read(max(first - 1, 0), end)
        last = _as_bytes(last_rows[-1])
        is_nan = array.dtype.kind == "f" and np.isnan(last_rows[-1]).all()
        return bool(is_nan or not last.strip(b"\0") or (first and last == _as_bytes(last_rows[0])))

    step = max(1, min(CHUNK_BYTES // max(array.row_bytes, 1), 64))
    filling = None
    for start in range(first, end, step):
        rest = range(start, end)
        if array.unwritten(rest) == len(rest):
            break
        for row in map(_as_bytes, array.read(start, min(start + step, end))):
            if filling not in (None, row):
                return False
            filling = row
    return True


def _as_bytes(row: object) -> bytes:
    if isinstance(row, str):
        return row.encode(errors="backslashreplace")
    if isinstance(row, bytes):
        return row
    return np.asarray(row).tobytes()
