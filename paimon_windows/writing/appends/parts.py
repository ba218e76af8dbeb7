"""Where one part of an append ends and the next begins. Each becomes a split, as a rule of whole episodes."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from ..recording import Clip

# Numbers and text stay in memory until their part ends.
HELD_BYTES = 8 << 20
MOST_HELD_BYTES = 128 << 20
# Images and videos do not.
STREAMED_BYTES = 256 << 20
_TOLERATED_COPIES = 0.03  # of a part's streamed bytes


class Part:
    """A part has whole copies of its videos, so a video whose episodes lie in two parts is stored twice.

    That is why a full part goes on until its videos end, or until that waste is small, or until memory says no.
    """

    def __init__(self) -> None:
        self._held_bytes = 0
        self._streamed_bytes = 0
        self._videos: set[tuple[str, Path]] = set()

    def add(self, rows: pa.Table, clips: Mapping[str, Clip]) -> None:
        image_bytes = sum(column.nbytes for column in rows.columns if column.type == pa.large_binary())
        self._streamed_bytes += image_bytes
        self._held_bytes += rows.nbytes - image_bytes
        for column, clip in clips.items():
            if not self._has(column, clip):
                self._streamed_bytes += clip.video.length
                self._videos.add((column, clip.video.path))

    def _has(self, column: str, clip: Clip) -> bool:
        return (column, clip.video.path) in self._videos

    def ends_before(self, clips: Mapping[str, Clip], starts_episode: bool) -> bool:
        """`clips` are those of the next rows."""
        if self._held_bytes >= MOST_HELD_BYTES:
            return True
        is_full = self._held_bytes >= HELD_BYTES or self._streamed_bytes >= STREAMED_BYTES
        stored_twice = sum(clip.video.length for column, clip in clips.items() if self._has(column, clip))
        return is_full and starts_episode and stored_twice <= _TOLERATED_COPIES * self._streamed_bytes
