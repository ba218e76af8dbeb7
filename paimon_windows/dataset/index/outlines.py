"""Outlines: what is noted about a table's rows when it is opened. Each has a line for many neighbouring rows.

An outline takes a batch and the number of its first row, and gives a table with the `row` and `length` of each line.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import DataError
from ...plan.frames import bounds_of
from ...plan.matching import SPARSE_STEP
from ...plan.steadiness import GapCounts
from ...plan.times import MAX_NANOSECONDS, Clock
from ...table.filters import Filter

BAD_TIMES = (None, "null", "NaN", f"over {MAX_NANOSECONDS // 31_557_600 // 10**9} years from zero, in its time_unit,")


class Outline(Protocol):
    @property
    def columns(self) -> list[str]:
        """Those that it reads."""

    @property
    def name(self) -> list[Any]:
        """Plain data that tells it from all others."""

    def __call__(self, batch: pa.RecordBatch, start: int, place: str) -> pa.Table:
        """`place` names the file and the table, for errors."""


@dataclass(frozen=True)
class FrameRuns:
    """The runs of consecutive frames among the rows that pass, each with its `group` and first `frame`."""

    keys: Sequence[str]
    where: Filter | None

    @property
    def columns(self) -> list[str]:
        return [*self.keys, *(self.where.columns if self.where else [])]

    @property
    def name(self) -> list[Any]:
        return ["frames", self.keys, str(self.where)]

    def __call__(self, batch: pa.RecordBatch, start: int, place: str) -> pa.Table:
        batch, rows = _passing(batch, start, self.where)
        _refuse_null_keys(batch, rows, self.keys, self.keys, place)
        groups = batch[self.keys[0]] if self.keys else pa.array(np.zeros(len(rows), np.int64))
        frames = np.asarray(batch[self.keys[1]], np.int64) if self.keys else rows
        first, lines = _lines(rows, (np.diff(frames) != 1) | _changes(groups))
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
        return [*self.keys, self.clock.column, *(self.where.columns if self.where else [])]

    @property
    def name(self) -> list[Any]:
        kind = "times and gaps" if self.is_stream else "times"
        return [kind, self.keys, repr(self.clock), str(self.where), self.longest]

    def __call__(self, batch: pa.RecordBatch, start: int, place: str) -> pa.Table:
        batch, rows = _passing(batch, start, self.where)
        shown = [*self.keys, self.clock.column]
        for name in self.keys if self.is_stream else ():
            if batch[name].null_count:
                rows, batch = rows[np.asarray(batch[name].is_valid())], batch.filter(batch[name].is_valid())
        _refuse_null_keys(batch, rows, self.keys, shown, place)
        times, faults = _times(batch, self.clock)
        if faults.any():
            at = int(faults.argmax())
            remedy = "Repair the row, or leave it out with where="
            raise _error(batch, rows, at, shown, self.clock.column, f"{BAD_TIMES[faults[at]]}", place, remedy)
        breaks = times[1:] <= times[:-1]
        breaks[self.longest - 1 :: self.longest] = True
        for name in self.keys:
            breaks |= _changes(batch[name])
        first, lines = _lines(rows, breaks)
        keys = {f"key {number}": batch[name].take(first) for number, name in enumerate(self.keys)}
        ends = {"earliest": times[first], "latest": times[first + lines["length"] - 1]}
        gaps = _gaps_within(lines["length"], times) if self.is_stream else {}
        return pa.table({**keys, **ends, **gaps, **lines})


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
        tested = [name for test in self.tests for name in test.columns]
        return [*self.values, *tested, *([self.clock.column] if self.clock else [])]

    @property
    def name(self) -> list[Any]:
        return ["spans", self.values, [str(test) for test in self.tests], repr(self.clock)]

    def __call__(self, batch: pa.RecordBatch, start: int, place: str) -> pa.Table:
        noted = {f"value {number}": batch[name] for number, name in enumerate(self.values)}
        noted |= {f"test {number}": test.mask(batch) for number, test in enumerate(self.tests)}
        breaks = np.zeros(max(len(batch) - 1, 0), bool)
        if self.clock:
            times, faults = _times(batch, self.clock)
            noted["fault"] = pa.array(faults)
            breaks[SPARSE_STEP - 1 :: SPARSE_STEP] = True
        for values in noted.values():
            breaks |= _changes(values)
        first, lines = _lines(np.arange(start, start + len(batch)), breaks)
        if self.clock:
            lines |= {"earliest": np.minimum.reduceat(times, first), "latest": np.maximum.reduceat(times, first)}
        return pa.table({name: values.take(first) for name, values in noted.items()} | lines)


def _passing(batch: pa.RecordBatch, start: int, where: Filter | None) -> tuple[pa.RecordBatch, np.ndarray]:
    rows = np.arange(start, start + len(batch))
    if where is None:
        return batch, rows
    mask = where.mask(batch)
    return batch.filter(mask), rows[np.asarray(mask)]


def _changes(values: pa.Array) -> np.ndarray:
    """Whether each value after the first differs from the one before. Lists always may."""
    if pa.types.is_nested(values.type):
        return np.ones(len(values) - 1, bool)
    before, after = values[:-1], values[1:]
    differs = pc.not_equal(before, after)
    if values.null_count:
        differs = pc.or_(differs.fill_null(False), pc.xor(before.is_null(), after.is_null()))
    return np.asarray(differs, bool)


def _lines(rows: np.ndarray, breaks: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Where the lines start among `rows`, and their `row` and `length`. They also break where rows were left out."""
    if len(rows) and rows[-1] - rows[0] >= len(rows):
        breaks = breaks | (np.diff(rows) != 1)
    first = np.append(0, np.flatnonzero(breaks) + 1)[: len(rows)]
    return first, {"row": rows[first], "length": np.diff(first, append=len(rows))}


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


def _times(batch: pa.RecordBatch, clock: Clock) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nanoseconds, and what is wrong with its time."""
    column = batch[clock.column]
    column = column.view(pa.type_for_alias(clock.dtype)) if pa.types.is_temporal(column.type) else column
    values, faults = np.asarray(column.fill_null(0)), np.zeros(len(batch), np.int8)
    if column.null_count or not clock.is_valid(values).all():
        faults[:] = np.select([np.asarray(column.is_null()), np.isnan(values), ~clock.is_valid(values)], [1, 2, 3])
        values = np.where(faults, 0, values)
    return clock.nanoseconds(values), faults


def _refuse_null_keys(
    batch: pa.RecordBatch, rows: np.ndarray, keys: Sequence[str], shown: Sequence[str], place: str
) -> None:
    for name in keys:
        if batch[name].null_count:
            at = int(np.asarray(batch[name].is_null()).argmax())
            remedy = f'A key must not be. Skip such rows with where="{name} IS NOT NULL"'
            raise _error(batch, rows, at, shown, name, "null", place, remedy)


def _error(
    batch: pa.RecordBatch,
    rows: np.ndarray,
    at: int,
    shown: Sequence[str],
    column: str,
    fault: str,
    place: str,
    remedy: str,
) -> DataError:
    values = [batch[name][at] for name in shown]
    plain = [each.value if isinstance(each, pa.TimestampScalar) else each.as_py() for each in values]
    keys = ", ".join(f"{name}={value!r}" for name, value in zip(shown, plain, strict=True))
    frame = plain[-1] if isinstance(plain[-1], int) else None
    message = f"Column {column!r} is {fault} at {keys} (row {rows[at]} of {place}). {remedy}."
    return DataError(message, column, plain[0], frame)
