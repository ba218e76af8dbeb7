"""Reads a selection of a table one column at a time, to describe it to LeRobot."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..cache.settings import Cache
from ..dataset.columns.decoders import Decoder
from ..dataset.window_dataset import WindowDataset
from ..errors import NoWindows
from ..loader.window_loader import WindowLoader
from ..table.key_columns import EPISODE, FRAME
from ..table.source import Source

WINDOW_KEYS = (EPISODE, FRAME)  # which a dataset gives with each window, and not as columns
_FRAMES_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class SelectedFrames:
    """In each method, `rules` are further arguments of a `WindowDataset`, such as `anchors`."""

    source: Source
    cache: Cache

    def windows(self, **rules: Any) -> WindowDataset:
        """The table itself must have no gaps. Where a filter makes one, windows end as they do with an episode."""
        gaps = "split" if self.source.where else "error"
        return WindowDataset(self.source, gaps=gaps, cache=self.cache, **rules)

    def single(self, column: str, decoder: Decoder | None = None, **rules: Any) -> WindowDataset:
        """One column, without a frame axis."""
        if decoder is not None:
            rules["decode"] = {column: decoder}
        return self.windows(columns=[column], frame_offsets={column: 0}, **rules)

    def read(self, column: str, **rules: Any) -> np.ndarray:
        """A number or a text for each frame, by episode and then by frame. The column may be a key."""
        if column in WINDOW_KEYS:
            dataset = self.cheapest(**rules)
        else:
            dataset = self.single(column, **rules)
        parts = []
        for batch in WindowLoader(dataset, _FRAMES_AT_ONCE, world_size=1, num_workers=0):
            values = batch[column]
            if isinstance(values, list):
                parts.append(np.array(values, object))
            else:
                parts.append(values.numpy())
        return np.concatenate(parts)

    def keys(self, **rules: Any) -> list[tuple[int, int]]:
        return list(zip(self.read(EPISODE, **rules).tolist(), self.read(FRAME, **rules).tolist(), strict=True))

    def cheapest(self, **rules: Any) -> WindowDataset:
        """A dataset needs a column, even if none is of interest. One that is no BLOB is the cheapest to open."""
        snapshot = self.source.open()
        columns = [name for name in snapshot.column_names if name not in WINDOW_KEYS]
        columns.sort(key=lambda name: (name in snapshot.blobs, name in snapshot.optional))
        dataset = self.windows(columns=columns[:1], **rules)
        dataset._reader.require_windows()
        return dataset

    def episode_lengths(self) -> dict[Any, int]:
        dataset = self.cheapest()
        return dict(zip(dataset.episodes, dataset.episode_lengths, strict=True))

    def episodes_with(self, condition: str) -> set[int]:
        """Those in which a selected frame also passes that filter."""
        source = copy.copy(self.source)
        source.where = " AND ".join(f"({text})" for text in (source.where, condition) if text)
        source.episodes = None  # of which each would have to pass
        try:
            found = set(SelectedFrames(source, self.cache).episode_lengths())
        except NoWindows:
            return set()
        return found.intersection(self.source.episodes or found)
