"""Puts rows in the order of their times: the frames of a table that has no frame numbers, and a stream's samples."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import ArgumentError, DataError
from ...plan.frames import Runs, bounds_of, containing
from ...plan.matching import SPARSE_STEP, SparseTimes
from ...plan.steadiness import GapCounts
from ...plan.times import Clock
from ...table.join_keys import spell_key
from .outlines import TimeRuns
from .scanning import RowSource

# Leaves out the lines that are not wanted, and gives each of the others the number of its key.
Numbering = Callable[[pa.Table], tuple[pa.Table, np.ndarray]]


def clock_of(column: str, kind: pa.DataType, unit: str | None, table: object) -> Clock:
    named = f"time_key {column!r} of {table} has the type {kind}"
    if pa.types.is_integer(kind):
        if unit is None:
            raise ArgumentError(
                f"{named}, which does not say what it counts.", remedy='Give time_unit="s", "ms", "us" or "ns".'
            )
        return Clock(column, "int64", unit)
    if pa.types.is_floating(kind):
        clock = Clock(column, f"float{kind.bit_width}", "s")
    elif pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        clock = Clock(column, f"int{kind.bit_width}", kind.unit)
    else:
        raise ArgumentError(f"{named}.", remedy="Name a column of floats, integers or timestamps.")
    if unit not in (None, clock.unit):
        raise ArgumentError(
            f"{named}, which counts in {clock.unit!r}, and not in {unit!r}.", remedy="Leave time_unit out."
        )
    return clock


@dataclass(frozen=True)
class Timeline:
    """Runs by key and then by time, none of which overlap in time."""

    key: np.ndarray
    row: np.ndarray
    length: np.ndarray
    earliest: np.ndarray
    latest: np.ndarray
    lines: pa.Table  # of the outline, in its own order
    line_keys: np.ndarray

    def runs(self) -> Runs:
        """Each key's frames count from 0. Runs that follow each other in the table become one."""
        bounds, is_new_key = bounds_of(self.length), np.diff(self.key, prepend=-1) != 0
        first = np.flatnonzero(is_new_key | (self.row != np.append(-1, (self.row + self.length)[:-1])))
        frame = bounds[first] - bounds[np.flatnonzero(is_new_key)][np.cumsum(is_new_key)[first] - 1]
        return Runs(self.key[first], frame, self.row[first], np.diff(bounds[np.append(first, -1)]))

    def sparse_times(self) -> SparseTimes:
        bounds, is_first = bounds_of(self.length), np.diff(self.key, prepend=-1) != 0
        starts = np.flatnonzero(is_first | (np.diff(bounds[:-1] // (SPARSE_STEP // 2), prepend=-1) != 0))
        ends = np.flatnonzero(np.roll(is_first, -1))
        frames, order = np.unique(np.append(bounds[starts], bounds[ends + 1] - 1), return_index=True)
        times = np.append(self.earliest[starts], self.latest[ends])[order]
        return SparseTimes(self.key[np.append(starts, ends)][order], frames, times)

    def gaps(self) -> GapCounts:
        """Of a stream, by key: those within the runs, and those between them."""
        has_same_key = np.diff(self.key) == 0
        between = GapCounts.of(self.key[1:][has_same_key], (self.earliest[1:] - self.latest[:-1])[has_same_key])
        classes, counts = self.lines["gap classes"], self.lines["gap counts"]
        keys = self.line_keys.repeat(np.asarray(pc.list_value_length(classes)))
        within = keys, np.asarray(pc.list_flatten(classes)), np.asarray(pc.list_flatten(counts))
        return GapCounts(*map(np.append, between, within))


def timeline_of(rows: RowSource, outline: TimeRuns, lines: pa.Table, numbering: Numbering) -> Timeline:
    """From the `lines` of that outline. Where runs overlap in time, their splits are outlined again row by row."""
    timeline, overlaps = _sorted(*numbering(lines))
    if overlaps.any():
        mixed = np.isin(timeline.key, timeline.key[1:][overlaps]) & (timeline.length > 1)
        splits = np.unique(containing(rows.bounds, timeline.row[mixed]))
        others = lines.filter(~np.isin(containing(rows.bounds, np.asarray(lines["row"])), splits))
        singly = rows.outline(replace(outline, longest=1), splits.tolist())
        lines, keys = numbering(pa.concat_tables([others, singly.select(others.column_names)]))
        timeline, overlaps = _sorted(lines, keys)
    if overlaps.any():
        at = int(overlaps.argmax())
        line = int(np.flatnonzero(np.asarray(lines["row"]) == timeline.row[at])[0])
        values = [lines[f"key {number}"] for number in range(len(outline.keys))]
        raise DataError(
            f"Column {outline.clock.column!r} of {rows.name}: two rows have {spell_key(outline.keys, values, line)} "
            f"and {outline.clock.spell(int(timeline.earliest[at]))}. Remove the duplicate, or select one with where=.",
            outline.clock.column,
            values[0][line].as_py(),
        )
    return timeline


def _sorted(lines: pa.Table, keys: np.ndarray) -> tuple[Timeline, np.ndarray]:
    """Also whether each run after the first starts before the one ahead of it has ended."""
    order = np.lexsort((np.asarray(lines["earliest"]), keys))
    row, length, earliest, latest = (
        np.asarray(lines[name], np.int64)[order] for name in ("row", "length", "earliest", "latest")
    )
    timeline = Timeline(keys[order], row, length, earliest, latest, lines, keys)
    return timeline, (np.diff(timeline.key) == 0) & (timeline.earliest[1:] <= timeline.latest[:-1])
