"""Indexes a video so that its frames are counted as its table's rows count them.

That is in doubt only where HEVC has lost a picture, and only in a video without checksums. Its writer has counted what
its own FFmpeg gave: the pictures that need the lost one too, or from FFmpeg 8 on only the others. The stored keyframes
tell which, or else the rows do, if they point to more frames than those others.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..options import Unreadable
from . import checksums, packets
from .containers import Losses
from .index import Unproved, VideoFile, VideoIndex


@dataclass(frozen=True)
class TableFrames:
    """What a table says of a video's frames."""

    keyframes: np.ndarray | None  # as `packets.build` takes them
    has_checksums: bool
    frames_in_use: Callable[[], int]  # one more than the last frame that a row points to


def by_packets(file: VideoFile, rows: TableFrames) -> VideoIndex:
    """Or `Unproved`."""
    index = packets.build(file, rows.keyframes)
    if rows.has_checksums or index.facts["codec"] != "hevc":
        return index
    # Had pictures been dropped before the last keyframe, its stored number would not have fitted.
    if packets.ends_in_a_loss(file, index) and rows.frames_in_use() < len(index):
        raise Unproved
    return index


def by_checksums(file: VideoFile, rows: TableFrames) -> VideoIndex:
    if rows.has_checksums:
        return checksums.build(file, Losses.DAMAGED)
    with suppress(Unreadable):  # every picture may need a lost one
        dropped = checksums.build(file, Losses.DROPPED)
        if dropped.facts["losses"] != Losses.DROPPED or _fits(dropped, rows):
            return dropped
    return checksums.build(file, Losses.KEPT)


def _fits(index: VideoIndex, rows: TableFrames) -> bool:
    if rows.keyframes is not None and not np.isin(rows.keyframes[:, 0], index.arrays["starts"][:-1]).all():
        return False
    return rows.frames_in_use() <= len(index)
