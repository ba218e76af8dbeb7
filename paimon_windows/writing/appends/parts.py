"""Where one part of an append ends and the next begins. Each becomes a split, as a rule of whole episodes."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from .staging import Clip

# Numbers and text, which stay in memory until their part ends; and images and videos, which do not.
HELD_BYTES, MOST_HELD_BYTES = 8 << 20, 128 << 20
STREAMED_BYTES = 256 << 20
_TOLERATED_COPIES = 0.03  # of a part's streamed bytes


class Part:
    """A part has whole copies of its videos, so a video whose episodes lie in two parts is stored twice.

    That is why a full part goes on until its videos end, or until that waste is small, or until memory says no.
    """

    def __init__(self) -> None:
        self._held = self._streamed = 0
        self._videos: set[tuple[str, Path]] = set()

    def add(self, rows: pa.Table, clips: Mapping[str, Clip]) -> None:
        images = sum(column.nbytes for column in rows.columns if column.type == pa.large_binary())
        self._streamed += images
        self._held += rows.nbytes - images
        for name, (video, _) in clips.items():
            self._streamed += 0 if (name, video.path) in self._videos else video.length
            self._videos.add((name, video.path))

    def ends_before(self, clips: Mapping[str, Clip], starts_episode: bool) -> bool:
        """`clips` are those of the next rows."""
        twice = sum(video.length for name, (video, _) in clips.items() if (name, video.path) in self._videos)
        is_full = self._held >= HELD_BYTES or self._streamed >= STREAMED_BYTES
        is_good_place = starts_episode and twice <= _TOLERATED_COPIES * self._streamed
        return self._held >= MOST_HELD_BYTES or (is_full and is_good_place)
