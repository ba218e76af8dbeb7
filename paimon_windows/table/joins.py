"""`Join`: another table whose columns a dataset reads as its own."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

from .. import arguments
from ..errors import ArgumentError
from ..plan.matching import MATCHES
from ..plan.times import MAX_DELTA_SECONDS, MAX_NANOSECONDS, UNITS
from ..plan.window_arguments import column_list


class Join:
    """A lookup, which gives each frame the row with its key, or with `time_key` a stream at a rate of its own.

    Args:
        source: A `Source`, or a bare table, which is opened with the options of the table that it is joined to.
        on: One or more columns that both tables have.
        columns: The columns to take. By default, all but `on` and `time_key`.
        prefix: Goes before their names.
        time_key: The stream's column of times.
        time_unit: For integer times: `"s"`, `"ms"`, `"us"` or `"ns"`.
        match: The sample for a time: `"previous"`, `"nearest"`, or `"linear"` between the two around it.
        tolerance: The seconds beyond which a sample is too far away, and counts as padding. By default that is about
            ten periods of a steady stream, while one of rare events has no limit. `math.inf` gives any stream none.
        time_offset: The seconds to add to the stream's times, if they go by another clock than the frames'.
    """

    def __init__(
        self,
        source: Any,
        on: str | Iterable[str],
        *,
        columns: str | Iterable[str] | None = None,
        prefix: str = "",
        time_key: str | None = None,
        time_unit: str | None = None,
        match: str = "previous",
        tolerance: float | None = None,
        time_offset: float | None = None,
    ):
        self.source = source
        self.on = _names("on", on)
        self.columns: tuple[str, ...] | None = None
        if columns is not None:
            self.columns = _names("columns", columns)
        if not isinstance(prefix, str):
            raise ArgumentError(f"A Join's prefix must be text, not {prefix!r}.", remedy='Give one such as "imu.".')
        if time_key is not None and (not isinstance(time_key, str) or time_key in self.on):
            raise ArgumentError(
                f"A Join's time_key must name one column, and none of on=. It is {time_key!r}.",
                remedy="Name the joined table's column of times.",
            )
        if time_unit is not None:
            arguments.choice("time_unit", time_unit, UNITS)
        arguments.choice("match", match, MATCHES)
        has_stream_options = match != "previous" or any(
            option is not None for option in (time_unit, tolerance, time_offset)
        )
        if has_stream_options and time_key is None:
            raise ArgumentError(
                "time_unit, match, tolerance and time_offset are for streams.",
                remedy="Name the joined table's times in time_key=, or leave them out for a lookup.",
            )
        self.prefix = prefix
        self.time_key = time_key
        self.time_unit = time_unit
        self.match = match
        self.tolerance = _tolerance(tolerance)
        self.time_offset = _time_offset(time_offset)
        self.renamed: dict[str, str] = {}

    def name_of(self, column: str) -> str:
        """What a dataset calls a column of the joined table."""
        return self.renamed.get(column, self.prefix + column)

    def with_source(self, source: object) -> Join:
        """A copy. `copy.copy` would go through `__getstate__`, which may open the table."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), source=source)
        return twin

    def __getstate__(self) -> dict[str, object]:
        """pypaimon's table would pickle its secrets, which a `Source` of it keeps to itself."""
        from .source import Source

        if isinstance(self.source, Source | str | os.PathLike):
            return vars(self)
        return vars(self) | {"source": Source(self.source)}

    def __repr__(self) -> str:
        source = "..."  # a bare table may be an address with a secret in it
        if hasattr(self.source, "location"):
            source = repr(self.source)
        parts = [source, f"on={list(self.on)}"]
        if self.time_key:
            parts += [f"time_key={self.time_key!r}", f"match={self.match!r}"]
        return f"Join({', '.join(parts)})"


def _tolerance(given: float | None) -> float | None:
    if given is None:
        return None
    if isinstance(given, float) and given == math.inf:
        return math.inf
    if not 0 <= arguments.finite("tolerance", given) <= MAX_DELTA_SECONDS:
        raise ArgumentError(
            f"tolerance must be from 0 to {MAX_DELTA_SECONDS:,} seconds, or math.inf for no limit, not {given!r}.",
            remedy="Give it in seconds, whatever the time_unit.",
        )
    return float(given)


def _time_offset(given: float | None) -> float | None:
    if given is None:
        return None
    most = MAX_NANOSECONDS // UNITS["s"]
    if abs(arguments.finite("time_offset", given)) > most:
        raise ArgumentError(
            f"time_offset is in seconds, and must be within {most:,} of zero, not {given!r}.",
            remedy="Give it in seconds, whatever the time_unit.",
        )
    return float(given)


def _names(argument: str, given: str | Iterable[str]) -> tuple[str, ...]:
    names = None
    if not isinstance(given, Mapping):
        names = column_list(given)
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ArgumentError(
            f"A Join's {argument} must be a column's name, or a list of distinct ones, not {given!r}.",
            remedy="Name each column once, as the joined table calls it.",
        )
    return tuple(names)
