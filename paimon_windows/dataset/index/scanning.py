"""Looks through a table's rows when a dataset is opened: which pass a filter, and what a column holds.

Columns of lookups count as the table's own here. The table is scanned only for its own, and the lookups are applied to
the spans that come of that, so a commit to a lookup leaves the scan valid.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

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
class Scanned:
    """Spans of rows, with each one's value of the columns that were asked for, and all else in `lines`."""

    bounds: np.ndarray
    values: dict[str, pa.Array]
    lines: pa.Table


@dataclass(frozen=True)
class Scanner:
    rows: NarrowableRows
    looked_up: Mapping[str, LookedUp]

    def own_columns(self, columns: Sequence[str]) -> list[str]:
        """Those of the table itself that the values of `columns` follow from."""
        needs = [self.own_columns(self.looked_up[name].on) if name in self.looked_up else [name] for name in columns]
        return list(dict.fromkeys(name for each in needs for name in each))

    def scan(self, columns: Sequence[str], tests: Sequence[Filter] = (), clock: Clock | None = None) -> Scanned:
        own = self.own_columns(columns)
        lines = self.rows.outline(Spans(own, tests, clock))
        known = {name: lines[f"value {number}"].combine_chunks() for number, name in enumerate(own)}

        def values(name: str) -> pa.Array:
            if name not in known:
                known[name] = self.looked_up[name].values([values(key) for key in self.looked_up[name].on])
            return known[name]

        return Scanned(
            bounds_of(np.asarray(lines["length"], np.int64)), {name: values(name) for name in columns}, lines
        )

    def passing(self, test: Filter) -> tuple[np.ndarray, np.ndarray]:
        """The bounds of spans of rows, and whether each passes."""
        joined = [name for name in test.columns if name in self.looked_up]
        parts = test.parts_within(set(test.columns) - set(joined))
        found = self.scan(joined, parts)
        known = {str(part): found.lines[f"test {number}"].combine_chunks() for number, part in enumerate(parts)}
        return found.bounds, np.asarray(test.mask(found.values, known), bool)
