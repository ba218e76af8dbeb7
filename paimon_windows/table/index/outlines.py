"""Outlines: what is noted about a table's rows when it is opened.

An outline is a small Arrow table with one *line* for many neighbouring rows. Every line has the `row` at which it
starts and its `length`, and each kind of outline adds columns of its own:

    rows        episode 4, frames 0 1 2 3 | episode 5, frames 0 1 2
    FrameRuns   group=4 frame=0 row=0 length=4 | group=5 frame=0 row=4 length=3
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import DataError
from ...plan.frames import bounds_of
from ...plan.matching import SPARSE_STEP
from ...plan.steadiness import GapCounts
from ...plan.times import Clock
from ..filters import Filter
from .clocks import BAD_TIMES, stored_times


class Outline(Protocol):
    @property
    def columns(self) -> list[str]:
        """Those that it reads."""

    @property
    def name(self) -> list[object]:
        """Plain data that tells it from all others."""

    def __call__(self, batch: pa.RecordBatch, start: int, place: str) -> pa.Table:
        """The lines of a batch whose first row has the number `start`. `place` names the file, for errors."""


class RowSource(Protocol):
    """Rows that can be outlined: some splits of a table, or data in memory."""

    name: str  # for errors

    @property
    def bounds(self) -> np.ndarray:
        """The first row of each split, and the number of all rows. They are known after the first outline."""

    def outline(self, outline: Outline, only: Sequence[int] | None = None) -> pa.Table:
        """Its lines for all splits, or `only` for some. Rows count through all."""


@dataclass(frozen=True)
class FrameRuns:
    """The runs of consecutive frames among the rows that pass, each with its `group` and first `frame`.

    `keys` are the group key and the order key. Without them, all rows are in group 0 and a row's number is its frame.
    """

    keys: Sequence[str]
    where: Filter | None

    @property
    def columns(self) -> list[str]:
        return [*self.keys, *tested_columns(self.where)]

    @property
    def name(self) -> list[object]:
        return ["frames", self.keys, str(self.where)]

    def __call__(self, batch: pa.RecordBatch, start: int, place: str) -> pa.Table:
        rows = _Rows.passing(self.where, batch, start, place)
        rows.refuse_nulls(self.keys, shown=self.keys)
        if self.keys:
            group_key, order_key = self.keys
            groups = rows.batch[group_key]
            frames = np.asarray(rows.batch[order_key], np.int64)
        else:
            groups = pa.array(np.zeros(len(rows.numbers), np.int64))
            frames = rows.numbers

        breaks = (np.diff(frames) != 1) | _changes(groups)
        first, lines = _lines(rows.numbers, breaks)
        return pa.table({"group": groups.take(first), "frame": frames[first], **lines})


@dataclass(frozen=True)
class TimeRuns:
    """Runs of up to `longest` rows with one key and rising times: `key 0`, `key 1`..., `earliest` and `latest`.

    A stream's leave out rows with a null key, which match nothing, and have lists of `gap classes` and `gap counts`.
    """

    keys: Sequence[str]
    clock: Clock
    where: Filter | None
    is_stream: bool
    longest: int = SPARSE_STEP

    @property
    def columns(self) -> list[str]:
        return [*self.keys, self.clock.column, *tested_columns(self.where)]

    @property
    def name(self) -> list[object]:
        kind = "times and gaps" if self.is_stream else "times"
        return [kind, self.keys, repr(self.clock), str(self.where), self.longest]

    def __call__(self, batch: pa.RecordBatch, start: int, place: str) -> pa.Table:
        rows = _Rows.passing(self.where, batch, start, place)
        if self.is_stream:
            rows = rows.without_nulls(self.keys)
        times = self._checked_times(rows)

        breaks = times[1:] <= times[:-1]
        breaks[self.longest - 1 :: self.longest] = True
        for name in self.keys:
            breaks |= _changes(rows.batch[name])
        first, lines = _lines(rows.numbers, breaks)

        noted = {f"key {number}": rows.batch[name].take(first) for number, name in enumerate(self.keys)}
        noted["earliest"] = times[first]
        noted["latest"] = times[first + lines["length"] - 1]
        if self.is_stream:
            noted |= _gaps_within(lines["length"], times)
        return pa.table(noted | lines)

    def _checked_times(self, rows: _Rows) -> np.ndarray:
        """In nanoseconds. Each row must have its keys and a good time."""
        shown = [*self.keys, self.clock.column]
        rows.refuse_nulls(self.keys, shown)
        times, faults = stored_times(rows.batch[self.clock.column], self.clock)
        if faults.any():
            at = int(faults.argmax())
            remedy = "Repair the row, or leave it out with where=."
            raise rows.error(at, self.clock.column, str(BAD_TIMES[faults[at]]), shown, remedy)
        return self.clock.nanoseconds(times)

    def keys_in(self, lines: pa.Table) -> list[pa.Array]:
        """The values of `keys` in each of the outline's lines."""
        return [lines[f"key {number}"].combine_chunks() for number in range(len(self.keys))]


@dataclass(frozen=True)
class Spans:
    """All rows, cut wherever one of the `values` or the outcome of one of the `tests` changes: `value 0`, `test 0`...

    With a `clock` they are short, and have `earliest` and `latest` times, and a `fault`, an index into `BAD_TIMES`.
    """

    values: Sequence[str]
    tests: Sequence[Filter] = ()
    clock: Clock | None = None

    @property
    def columns(self) -> list[str]:
        columns = list(self.values)
        for test in self.tests:
            columns += test.columns
        if self.clock:
            columns.append(self.clock.column)
        return columns

    @property
    def name(self) -> list[object]:
        return ["spans", self.values, [str(test) for test in self.tests], repr(self.clock)]

    def __call__(self, batch: pa.RecordBatch, start: int, place: str) -> pa.Table:
        noted = {f"value {number}": batch[name] for number, name in enumerate(self.values)}
        noted |= {f"test {number}": test.mask(batch) for number, test in enumerate(self.tests)}
        breaks = np.zeros(max(len(batch) - 1, 0), bool)
        if self.clock:
            stored, faults = stored_times(batch[self.clock.column], self.clock)
            noted["fault"] = pa.array(faults)
            breaks[SPARSE_STEP - 1 :: SPARSE_STEP] = True
        for values in noted.values():
            breaks |= _changes(values)

        first, lines = _lines(np.arange(start, start + len(batch)), breaks)
        if self.clock:
            times = self.clock.nanoseconds(stored)
            lines["earliest"] = np.minimum.reduceat(times, first)
            lines["latest"] = np.maximum.reduceat(times, first)
        return pa.table({name: values.take(first) for name, values in noted.items()} | lines)

    def values_in(self, lines: pa.Table) -> list[pa.Array]:
        """What each of the columns in `values` holds in each of the outline's lines."""
        return [lines[f"value {number}"].combine_chunks() for number in range(len(self.values))]


def tested_columns(where: Filter | None) -> list[str]:
    if where is None:
        return []
    return list(where.columns)


@dataclass(frozen=True)
class _Rows:
    """Some rows of a batch, with their numbers in the split."""

    batch: pa.RecordBatch
    numbers: np.ndarray
    place: str

    @classmethod
    def passing(cls, where: Filter | None, batch: pa.RecordBatch, start: int, place: str) -> _Rows:
        rows = cls(batch, np.arange(start, start + len(batch)), place)
        if where is None:
            return rows
        return rows._only(where.mask(batch))

    def _only(self, mask: pa.Array) -> _Rows:
        return _Rows(self.batch.filter(mask), self.numbers[np.asarray(mask)], self.place)

    def without_nulls(self, keys: Sequence[str]) -> _Rows:
        rows = self
        for name in keys:
            if rows.batch[name].null_count:
                rows = rows._only(rows.batch[name].is_valid())
        return rows

    def refuse_nulls(self, keys: Sequence[str], shown: Sequence[str]) -> None:
        for name in keys:
            if self.batch[name].null_count:
                at = int(np.asarray(self.batch[name].is_null()).argmax())
                remedy = f'A key must not be. Skip such rows with where="{name} IS NOT NULL".'
                raise self.error(at, name, "null", shown, remedy)

    def error(self, at: int, column: str, fault: str, shown: Sequence[str], remedy: str) -> DataError:
        """It names the row by the `shown` columns, of which the first is its group and the last may be its frame."""
        values = [_plain(self.batch[name][at]) for name in shown]
        keys = ", ".join(f"{name}={value!r}" for name, value in zip(shown, values, strict=True))
        frame = values[-1] if isinstance(values[-1], int) else None
        cause = f"Column {column!r} is {fault} at {keys} (row {self.numbers[at]} of {self.place})."
        return DataError(cause, column, values[0], frame, remedy=remedy)


def _plain(value: pa.Scalar) -> object:
    """A timestamp stays a number, since a bad one may be beyond what `datetime` holds."""
    if isinstance(value, pa.TimestampScalar):
        return value.value
    return value.as_py()


def _changes(values: pa.Array) -> np.ndarray:
    """Whether each value after the first differs from the one before. Lists always may."""
    if pa.types.is_nested(values.type):
        return np.ones(len(values) - 1, bool)
    before = values[:-1]
    after = values[1:]
    differs = pc.not_equal(before, after)
    if values.null_count:
        one_is_null = pc.xor(before.is_null(), after.is_null())
        differs = pc.or_(differs.fill_null(False), one_is_null)
    return np.asarray(differs, bool)


def _lines(rows: np.ndarray, breaks: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Where the lines start among `rows`, and their `row` and `length`. They also break where rows were left out."""
    is_bound = np.ones(len(rows) + 1, bool)  # before each row, and after the last
    is_bound[1:-1] = breaks
    has_left_out_rows = len(rows) > 0 and rows[-1] - rows[0] >= len(rows)
    if has_left_out_rows:
        is_bound[1:-1] |= np.diff(rows) != 1
    (bounds,) = is_bound.nonzero()
    first = bounds[:-1]
    return first, {"row": rows[first], "length": bounds[1:] - first}


def _gaps_within(lengths: np.ndarray, times: np.ndarray) -> dict[str, pa.Array]:
    """For lines of those lengths, the counts of the gaps between their rows."""
    line = np.arange(len(lengths)).repeat(lengths)
    is_within = line[1:] == line[:-1]
    gaps = GapCounts.of(line[1:][is_within], np.diff(times)[is_within])
    bounds = bounds_of(np.bincount(gaps.owners, minlength=len(lengths))).astype(np.int32)
    return {
        "gap classes": pa.ListArray.from_arrays(bounds, gaps.classes.astype(np.int16)),
        "gap counts": pa.ListArray.from_arrays(bounds, gaps.counts.astype(np.int16)),
    }
