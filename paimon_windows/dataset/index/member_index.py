"""What a member knows of its rows once it is open: its frames, its windows, and how often each comes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ... import arguments
from ...digests import digest
from ...plan.picks import Picks
from ...plan.windows import WindowIndex
from .epochs import EpochRules
from .spans import SpanFinder


@dataclass(frozen=True)
class MemberIndex:
    windows: WindowIndex
    picks: Picks | None
    rules: EpochRules
    spans: SpanFinder

    def identity(self) -> dict[str, object]:
        """Its part of a checkpoint."""
        return {**self.rules.identity(), "index": self._digest}

    @cached_property
    def _digest(self) -> str:
        frames = self.windows.frames
        pieces = self.windows.pieces
        episodes: np.ndarray | list[str] = frames.episodes
        if frames.episodes.dtype == object:
            episodes = frames.episodes.tolist()
        sequences = (frames.sequence_bounds, frames.sequence_episode, frames.sequence_frame)
        return digest(episodes, *sequences, pieces.first, pieces.split_bounds)

    def distinct(self, column: str) -> list[str]:
        """The texts that a stored column has in the frames, without nulls, in the order in which they first come."""
        found = self.spans.find([column])
        _, span_of_part = self.windows.frames.divided(found.bounds)
        values = found.values[column].take(span_of_part)
        return list(values.drop_null().unique().to_pylist())

    def short_episodes_warning(self) -> str | None:
        if not self.windows.spec.keys:
            return None
        short = self.windows.short_episodes()
        if not len(short):
            return None
        return (
            f"{len(short):,} of {len(self.windows.frames.episodes):,} episodes are too short to give any window, and "
            f"are left out: {arguments.listing(short.tolist(), 5)}. "
            'To use them, pass boundary="pad", or use shorter windows and drop fewer frames.'
        )
