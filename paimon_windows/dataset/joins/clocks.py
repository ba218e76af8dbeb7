"""Refuses to match the times of two tables that go by different clocks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...errors import ArgumentError

_NANOSECONDS_A_YEAR = 31_557_600 * 10**9
_MOST_YEARS_APART = 10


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
    for wall, zoned, hours in ((own, stream, "8"), (stream, own, "-8")):
        if wall.is_wall_clock and zoned.has_zone:
            raise ArgumentError(
                f"{wall.name} is a TIMESTAMP, which is what a wall clock showed, and {zoned.name} is a TIMESTAMP_LTZ, "
                "which is an instant. Nothing says in which time zone that clock hung.",
                remedy=(
                    "Give the Join time_offset=0 if it showed UTC, or else the seconds to add to the stream's times, "
                    f"such as {hours} * 3600 for UTC+8."
                ),
            )
    years = np.maximum(own.earliest - stream.latest, stream.earliest - own.latest) / _NANOSECONDS_A_YEAR
    if (is_apart := years > _MOST_YEARS_APART).any():
        at = int(is_apart.argmax())
        raise ArgumentError(
            f"At {spell_key(at)}, {own.name} and {stream.name} lie {years[at]:.0f} years apart. So they count from "
            "different moments, such as the recording's start and 1970, or a time_unit is wrong.",
            remedy=(
                "Name a time_key of the same clock in both, or give the Join time_offset=, the seconds to add to the "
                "stream's times."
            ),
        )
