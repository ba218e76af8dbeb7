"""Links: which part of a joined table each row of a dataset's own table draws on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .frames import FrameIndex, Ranges, bounds_of, containing
from .matching import Matcher

_MOST_ROWS = 2**21


@dataclass(frozen=True)
class Link:
    """A lookup's. The rows of `own` come in spans, and each span has a target: a row of `joined`, or -1 for none."""

    own: FrameIndex
    joined: FrameIndex
    bounds: np.ndarray
    targets: np.ndarray

    def targets_of(self, rows: np.ndarray) -> np.ndarray:
        return self.targets.take(containing(self.bounds, rows))

    def _frames_of(self, spans: np.ndarray) -> Ranges:
        frames = self.joined.frames_at(self.targets[spans])
        return Ranges(frames, frames + 1)

    def _with_targets(self, spans: np.ndarray) -> Ranges:
        spans = spans[self.targets[spans] >= 0]
        if not len(spans):
            return Ranges(spans, spans)
        return self._frames_of(spans)

    def frames_for(self, frames: Ranges) -> Ranges:
        """The joined frames that those own frames may read."""
        spans, _ = self.own.row_ranges(frames).cut(self.bounds)
        return self._with_targets(np.unique(spans)).merged()

    def rows_for(self, rows: np.ndarray) -> np.ndarray:
        """The joined rows that those own rows may read, in order of first use, up to about two million."""
        spans = containing(self.bounds, rows)
        _, first_uses = np.unique(spans, return_index=True)
        frames = self._with_targets(spans[np.sort(first_uses)])
        frames = frames.take(bounds_of(frames.stop - frames.start)[:-1] < _MOST_ROWS)
        return self.joined.rows(frames.members())


@dataclass(frozen=True)
class StreamLink(Link):
    """A target is the number of a key. Each span's rows read the stream from `earliest` to `latest`."""

    earliest: np.ndarray
    latest: np.ndarray
    matcher: Matcher

    def _frames_of(self, spans: np.ndarray) -> Ranges:
        return self.matcher.sparse_times.frames_between(self.targets[spans], self.earliest[spans], self.latest[spans])
