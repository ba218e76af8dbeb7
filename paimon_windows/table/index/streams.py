"""The rules of a stream: its samples by key and time, when they go stale, and which one belongs to a frame."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import pyarrow as pa

from ...errors import NoWindows
from ...plan.matching import Matcher
from ...plan.steadiness import NEVER, stale_after
from ...plan.times import Clock
from ..filters import Filter
from ..join_keys import KeyNumbers, spell_key
from ..joins import Join
from ..snapshot import Snapshot
from .clocks import TimeColumn, clock_of, require_one_clock
from .outlines import RowSource, TimeRuns
from .timelines import Timeline, timeline_of


class StreamIndex:
    """Numbers a stream's keys from 0, and its samples by key and then by time.

    Attributes:
        runs: The rows of the samples in that order. A run's `episode` is the number of its key.
        keys: The values of `join.on`, by the number of the key.
        limits: For each key, the nanoseconds beyond which a sample is too far from a frame to belong to it.
        offset: The nanoseconds that put the stream's times on the clock of the frames.
    """

    def __init__(self, join: Join, snapshot: Snapshot, where: Filter | None, source: RowSource):
        assert join.time_key is not None
        self._join = join
        self._snapshot = snapshot
        self.clock = clock_of(join.time_key, snapshot.arrow_type(join.time_key), join.time_unit, snapshot.location)
        self.offset = round(Fraction(join.time_offset or 0) * 10**9)

        outline = TimeRuns(join.on, self.clock, where, is_stream=True)
        lines = source.outline(outline)
        if not len(lines):
            raise NoWindows(f"The stream is empty: {source.name} has no rows to match.", remedy="Write some first.")

        line_keys = outline.keys_in(lines)
        self._key_numbers = KeyNumbers(line_keys)
        _, first_lines = np.unique(self._key_numbers.numbers, return_index=True)
        self.keys = [column.take(first_lines) for column in line_keys]

        def numbered(lines: pa.Table) -> tuple[pa.Table, np.ndarray]:
            return lines, self.find(outline.keys_in(lines))

        timeline = timeline_of(source, outline, lines, numbered)
        self.runs = timeline.runs()
        self.limits = self._limits(timeline)
        self._sparse_times = timeline.sparse_times()

    def _limits(self, timeline: Timeline) -> np.ndarray:
        tolerance = self._join.tolerance
        key_count = len(self._key_numbers)
        if tolerance is None:
            return stale_after(timeline.gaps(), key_count)
        if tolerance == math.inf:
            return np.full(key_count, NEVER)
        return np.full(key_count, round(tolerance * 1e9))

    def find(self, keys: Sequence[pa.Array]) -> np.ndarray:
        """The number of each key, or -1 if the stream has no sample with it."""
        return self._key_numbers.find(keys)

    def matcher(self, frame_clock: Clock) -> Matcher:
        """What finds the samples for frames whose times go by that clock."""
        return Matcher(self._sparse_times, frame_clock, self.clock, self._join.match, self.limits, self.offset)

    def require_clock_of(
        self, own: Snapshot, clock: Clock, keys: np.ndarray, earliest: np.ndarray, latest: np.ndarray
    ) -> None:
        """Refuses frames of the table `own` that go by another clock, unless the join says how the two differ.

        The arrays describe stretches of frames: each one's key as `find` numbers it, and its ends in nanoseconds.
        """
        if self._join.time_offset is not None:
            return
        is_shared = keys >= 0
        shared, places = np.unique(keys[is_shared], return_inverse=True)
        first_times = np.full(len(shared), NEVER)
        last_times = np.full(len(shared), -NEVER)
        np.minimum.at(first_times, places, earliest[is_shared])
        np.maximum.at(last_times, places, latest[is_shared])

        sparse = self._sparse_times
        require_one_clock(
            _time_column(own, clock, first_times, last_times),
            _time_column(self._snapshot, self.clock, sparse.first_times[shared], sparse.last_times[shared]),
            lambda at: spell_key(self._join.on, self.keys, int(shared[at])),
        )


def _time_column(table: Snapshot, clock: Clock, earliest: np.ndarray, latest: np.ndarray) -> TimeColumn:
    return TimeColumn(f"{clock.column!r} of {table.location}", table.arrow_type(clock.column), earliest, latest)


def interpolate(earlier: np.ndarray, later: np.ndarray, shares: np.ndarray) -> None:
    """For match="linear": moves each frame of `earlier`, in place, its share of the way to that of `later`.

    It computes in float64. Where the share is 0, the value stays as it is to the bit.
    """
    shares = np.expand_dims(shares, tuple(range(1, earlier.ndim)))
    with np.errstate(all="ignore"):  # skipped slots hold anything
        between = np.subtract(later, earlier, dtype=np.float64)
        between *= shares
        between += earlier
        np.copyto(earlier, between, casting="same_kind", where=shares > 0)
