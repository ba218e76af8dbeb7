"""Looks through a table's rows when a dataset is opened: which pass a filter, and what a column holds.

The answer comes in *spans*, which are neighbouring rows that are alike in what was asked. Columns of lookups count as
the table's own here. The table is read only for its own, and the lookups are applied to the spans that come of that,
so a commit to a lookup leaves the cached spans valid.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from ...plan.frames import bounds_of
from ...plan.times import Clock
from ...table.filters import Filter
from ...table.index.outlines import RowSource, Spans


class NarrowableRows(RowSource, Protocol):
    def narrow(self, numbers: Sequence[int]) -> None:
        """Leaves only those splits, through which rows then count."""


class LookedUp(Protocol):
    """A column of a lookup."""

    @property
    def on(self) -> Sequence[str]: ...

    def values(self, keys: Sequence[pa.Array]) -> pa.Array: ...


@dataclass(frozen=True)
class FoundSpans:
    """Spans of rows, with each one's value of the columns that were asked for, and all else in `lines`."""

    bounds: np.ndarray
    values: dict[str, pa.Array]
    lines: pa.Table


class TestedSpans(NamedTuple):
    """Spans of rows, and whether each passes a filter."""

    bounds: np.ndarray
    passes: np.ndarray


@dataclass(frozen=True)
class SpanFinder:
    rows: NarrowableRows
    looked_up: Mapping[str, LookedUp]

    def find(self, columns: Sequence[str], tests: Sequence[Filter] = (), clock: Clock | None = None) -> FoundSpans:
        outline = Spans(self._own_columns(columns), tests, clock)
        lines = self.rows.outline(outline)
        known = dict(zip(outline.values, outline.values_in(lines), strict=True))

        def values_of(name: str) -> pa.Array:
            if name not in known:
                column = self.looked_up[name]
                known[name] = column.values([values_of(key) for key in column.on])
            return known[name]

        bounds = bounds_of(np.asarray(lines["length"], np.int64))
        return FoundSpans(bounds, {name: values_of(name) for name in columns}, lines)

    def passing(self, test: Filter) -> TestedSpans:
        """The parts of the filter that need no lookup are tested row by row, and the rest span by span."""
        joined = [name for name in test.columns if name in self.looked_up]
        own_parts = test.parts_within(set(test.columns) - set(joined))
        found = self.find(joined, own_parts)
        outcomes = {str(part): found.lines[f"test {number}"].combine_chunks() for number, part in enumerate(own_parts)}
        return TestedSpans(found.bounds, np.asarray(test.mask(found.values, outcomes), bool))

    def _own_columns(self, columns: Sequence[str]) -> list[str]:
        """Those of the table itself that the values of `columns` follow from."""
        own = []
        for name in columns:
            if name in self.looked_up:
                own += self._own_columns(self.looked_up[name].on)
            else:
                own.append(name)
        return list(dict.fromkeys(own))
