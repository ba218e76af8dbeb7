"""Puts rows in the order of their times: the frames of a table that has no frame numbers, and a stream's samples."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import DataError
from ...plan.frames import Runs, bounds_of, containing
from ...plan.matching import SPARSE_STEP, SparseTimes
from ...plan.steadiness import GapCounts
from ..join_keys import spell_key
from .outlines import RowSource, TimeRuns

# Leaves out the lines that are not wanted, and gives each of the others the number of its key.
Numbering = Callable[[pa.Table], tuple[pa.Table, np.ndarray]]


@dataclass(frozen=True)
class Timeline:
    """The lines of a `TimeRuns` outline, by key and then by time. Each array has one value for a line."""

    key: np.ndarray
    row: np.ndarray
    length: np.ndarray
    earliest: np.ndarray
    latest: np.ndarray
    lines: pa.Table  # of the outline, in its own order
    line_keys: np.ndarray  # in that order too

    @classmethod
    def of(cls, lines: pa.Table, keys: np.ndarray) -> Timeline:
        order = np.lexsort((np.asarray(lines["earliest"]), keys))

        def in_order(name: str) -> np.ndarray:
            return np.asarray(lines[name], np.int64)[order]

        return cls(
            keys[order], in_order("row"), in_order("length"), in_order("earliest"), in_order("latest"), lines, keys
        )

    @property
    def _starts_key(self) -> np.ndarray:
        """Whether each line is the first of its key."""
        return np.diff(self.key, prepend=-1) != 0

    def overlaps(self) -> np.ndarray:
        """Whether each line after the first starts before the one ahead of it has ended."""
        return (np.diff(self.key) == 0) & (self.earliest[1:] <= self.latest[:-1])

    def runs(self) -> Runs:
        """Each key's frames count from 0. Lines that follow each other in the table become one run."""
        bounds = bounds_of(self.length)
        starts_key = self._starts_key
        follows_in_table = self.row == np.append(-1, (self.row + self.length)[:-1])
        first = np.flatnonzero(starts_key | ~follows_in_table)  # the first line of each run

        key_starts = bounds[np.flatnonzero(starts_key)]
        key_ranks = np.cumsum(starts_key)[first] - 1
        frame = bounds[first] - key_starts[key_ranks]
        length = np.diff(bounds[np.append(first, -1)])
        return Runs(self.key[first], frame, self.row[first], length)

    def sparse_times(self) -> SparseTimes:
        """The times of each key's first and last frame, and of a line's first frame every so many frames."""
        bounds = bounds_of(self.length)
        starts_key = self._starts_key
        enters_step = np.diff(bounds[:-1] // (SPARSE_STEP // 2), prepend=-1) != 0
        starts = np.flatnonzero(starts_key | enters_step)
        ends = np.flatnonzero(np.roll(starts_key, -1))

        frames, order = np.unique(np.append(bounds[starts], bounds[ends + 1] - 1), return_index=True)
        keys = self.key[np.append(starts, ends)][order]
        times = np.append(self.earliest[starts], self.latest[ends])[order]
        return SparseTimes(keys, frames, times)

    def gaps(self) -> GapCounts:
        """Of a stream, by key: those between the lines, and those within them."""
        has_same_key = np.diff(self.key) == 0
        pauses = self.earliest[1:] - self.latest[:-1]
        between = GapCounts.of(self.key[1:][has_same_key], pauses[has_same_key])

        classes = self.lines["gap classes"]
        within = GapCounts(
            owners=self.line_keys.repeat(np.asarray(pc.list_value_length(classes))),
            classes=np.asarray(pc.list_flatten(classes)),
            counts=np.asarray(pc.list_flatten(self.lines["gap counts"])),
        )
        return GapCounts(*map(np.append, between, within))


def timeline_of(rows: RowSource, outline: TimeRuns, lines: pa.Table, numbering: Numbering) -> Timeline:
    """From the `lines` of that outline. No two lines of the result overlap in time."""
    timeline = Timeline.of(*numbering(lines))
    if timeline.overlaps().any():
        lines = _with_overlaps_row_by_row(rows, outline, lines, timeline)
        timeline = Timeline.of(*numbering(lines))
        if timeline.overlaps().any():
            raise _duplicate_error(rows, outline, timeline)
    return timeline


def _with_overlaps_row_by_row(rows: RowSource, outline: TimeRuns, lines: pa.Table, timeline: Timeline) -> pa.Table:
    """Outlines again, with a line for each row, the splits that hold a key whose lines overlap in time."""
    overlapping_keys = timeline.key[1:][timeline.overlaps()]
    must_be_cut = np.isin(timeline.key, overlapping_keys) & (timeline.length > 1)
    splits = np.unique(containing(rows.bounds, timeline.row[must_be_cut]))

    split_of_line = containing(rows.bounds, np.asarray(lines["row"]))
    kept = lines.filter(~np.isin(split_of_line, splits))
    row_by_row = rows.outline(replace(outline, longest=1), splits.tolist())
    return pa.concat_tables([kept, row_by_row.select(kept.column_names)])


def _duplicate_error(rows: RowSource, outline: TimeRuns, timeline: Timeline) -> DataError:
    at = int(timeline.overlaps().argmax())
    line = int(np.flatnonzero(np.asarray(timeline.lines["row"]) == timeline.row[at])[0])
    keys = outline.keys_in(timeline.lines)
    clock = outline.clock
    return DataError(
        f"Column {clock.column!r} of {rows.name}: two rows have {spell_key(outline.keys, keys, line)} "
        f"and {clock.spell(int(timeline.earliest[at]))}.",
        clock.column,
        keys[0][line].as_py(),
        remedy="Remove the duplicate, or select one with where=.",
    )
