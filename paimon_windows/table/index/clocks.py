"""Columns of times: what they count, which of their values are bad, and whether two tables go by one clock."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...errors import ArgumentError
from ...plan.times import MAX_NANOSECONDS, Clock

_NANOSECONDS_A_YEAR = 31_557_600 * 10**9
_MOST_YEARS_APART = 10

# What is wrong with a time, by the number of its fault. A good time has the fault 0.
BAD_TIMES = (None, "null", "NaN", f"over {MAX_NANOSECONDS // _NANOSECONDS_A_YEAR} years from zero, in its time_unit,")


def clock_of(column: str, kind: pa.DataType, unit: str | None, table: object) -> Clock:
    """The clock of a `time_key`, from its type and the `time_unit` that the user gave."""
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


def stored_times(column: pa.Array, clock: Clock) -> tuple[np.ndarray, np.ndarray]:
    """Each row's time as a number in the clock's unit, and its fault, an index into `BAD_TIMES`. A bad time is 0."""
    if pa.types.is_temporal(column.type):
        column = column.view(pa.type_for_alias(clock.dtype))
    values = np.asarray(column.fill_null(0))
    faults = np.zeros(len(column), np.int8)
    is_in_range = clock.is_valid(values)
    if column.null_count or not is_in_range.all():
        is_null = np.asarray(column.is_null())
        faults[:] = np.select([is_null, np.isnan(values), ~is_in_range], [1, 2, 3])
        values = np.where(faults, 0, values)
    return values, faults


@dataclass(frozen=True)
class TimeColumn:
    """`earliest` and `latest` have nanoseconds for each key that both tables have."""

    name: str
    kind: pa.DataType
    earliest: np.ndarray
    latest: np.ndarray

    @property
    def has_zone(self) -> bool:
        return pa.types.is_timestamp(self.kind) and self.kind.tz is not None

    @property
    def is_wall_clock(self) -> bool:
        return pa.types.is_timestamp(self.kind) and self.kind.tz is None


def require_one_clock(own: TimeColumn, stream: TimeColumn, spell_key: Callable[[int], str]) -> None:
    """Refuses to match the times of two tables that go by different clocks."""
    if own.is_wall_clock and stream.has_zone:
        raise _unknown_zone(own, stream, example_hours=8)
    if stream.is_wall_clock and own.has_zone:
        raise _unknown_zone(stream, own, example_hours=-8)

    years = np.maximum(own.earliest - stream.latest, stream.earliest - own.latest) / _NANOSECONDS_A_YEAR
    is_apart = years > _MOST_YEARS_APART
    if is_apart.any():
        at = int(is_apart.argmax())
        raise ArgumentError(
            f"At {spell_key(at)}, {own.name} and {stream.name} lie {years[at]:.0f} years apart. So they count from "
            "different moments, such as the recording's start and 1970, or a time_unit is wrong.",
            remedy=(
                "Name a time_key of the same clock in both, or give the Join time_offset=, the seconds to add to the "
                "stream's times."
            ),
        )


def _unknown_zone(wall: TimeColumn, zoned: TimeColumn, example_hours: int) -> ArgumentError:
    return ArgumentError(
        f"{wall.name} is a TIMESTAMP, which is what a wall clock showed, and {zoned.name} is a TIMESTAMP_LTZ, "
        "which is an instant. Nothing says in which time zone that clock hung.",
        remedy=(
            "Give the Join time_offset=0 if it showed UTC, or else the seconds to add to the stream's times, "
            f"such as {example_hours} * 3600 for UTC+8."
        ),
    )
