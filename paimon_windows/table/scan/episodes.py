"""The episodes that a `Source` selects, one after the other, with the values that the table stores.

Unlike a dataset, it goes through the rows in order and without the cache, keeps nulls, and indexes a split only when
its episodes are next.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ... import arguments
from ...errors import ArgumentError, DataError, TableError
from .. import filter_syntax
from ..index.outlines import FrameRuns
from ..joined_tables import Tables
from ..lerobot import TASK
from ..snapshot import Split
from ..source import Source
from .contents import EPISODE, FRAME
from .lookups import LookupInMemory
from .splits import SplitReader, places_in, with_bounds

_OPEN_SPLITS = 16
Rows = dict[str, Any]  # an Arrow array for each column; for a BLOB or video column, a list of where its values lie


class _RowRange(NamedTuple):
    frame: int  # the first
    length: int
    split: Split
    row: int  # within the split


class Episode(NamedTuple):
    """An unbroken part of an episode, which is all of it unless a filter or the table leaves gaps."""

    key: int | str
    runs: list[_RowRange]

    @property
    def frames(self) -> range:
        return range(self.runs[0].frame, self.runs[-1].frame + self.runs[-1].length)

    def error(self, column: str, place: int, problem: object) -> DataError:
        """About the frame at that place in it."""
        frame = self.frames[place]
        message = f"Column {column!r} at {EPISODE}={self.key!r}, {FRAME}={frame}: {str(problem).rstrip('.')}."
        return DataError(message, column, self.key, frame)


class Selection:
    """`types` has all columns that can be read, with `task` and those of lookups. `unreadable` has the others."""

    def __init__(self, source: Source):
        self.source = source
        self.tables = tables = Tables.open(source, [TASK], [source.where])
        self.snapshot = own = tables.own
        self.types: dict[str, pa.DataType] = {}
        self.unreadable: dict[str, str] = {}
        for name in (*own.column_names, *tables.joined):
            number, stored = tables.joined.get(name, (-1, name))
            if name in tables.streamed or (number >= 0 and stored in tables.snapshots[1 + number].blobs):
                self.unreadable[name] = "it is a stream or a BLOB of a joined table"
                continue
            try:
                self.types[name] = tables.type_of(name)
            except TableError:
                self.unreadable[name] = "its type cannot be read"
        if EPISODE not in own.column_names or not pa.types.is_integer(self.types.get(FRAME, pa.null())):
            raise TableError(
                f"{own.location} has no episodes: it needs the column {EPISODE!r}, and whole numbers in {FRAME!r}. "
                f"Its columns are {arguments.listing(own.column_names)}."
            )
        self._where = filter_syntax.parse("where", source.where, self.types, tables.type_of) if source.where else None
        self._lookups = [
            LookupInMemory(join, snapshot, names)
            for number, (join, snapshot) in enumerate(zip(tables.joins, tables.snapshots[1:], strict=True))
            if (names := {new: old for new, (at, old) in tables.joined.items() if at == number and new in self.types})
        ]
        self._splits = own.plan([name for name in own.column_names if name in self.types])

    def _own_columns(self, columns: Iterable[str]) -> list[str]:
        """Those that it takes to give `columns`."""
        needed = [EPISODE, FRAME, *columns, *(key for lookup in self._lookups for key in lookup.on)]
        return [name for name in dict.fromkeys(needed) if name in self.snapshot.fields]

    def _with_lookups(self, rows: Rows) -> Rows:
        for lookup in self._lookups:
            rows |= lookup.values(rows)
        return rows

    def episodes(self) -> Iterator[Episode]:
        """By their numbers. It ends with an error if one that was asked for is missing, or if there is none."""
        asked = None if self.source.episodes is None else set(self.source.episodes)
        numbers = np.array(sorted(key for key in asked or () if isinstance(key, int) and abs(key) < 2**63), np.int64)
        runs: dict[Any, list[_RowRange]] = defaultdict(list)
        found = set()
        for (low, high), split in sorted(with_bounds(self.snapshot, self._splits), key=lambda each: each[0]):
            if low > -math.inf:
                if asked and numbers.searchsorted(low) == numbers.searchsorted(high, "right"):
                    continue
                for key in sorted(key for key in runs if key < low):  # no later split has any of their rows
                    yield from _unbroken(key, runs.pop(key))
            for key, run in self._runs_in(split):
                if asked is None or key in asked:
                    runs[key].append(run)
                    found.add(key)
        for key in sorted(runs):
            yield from _unbroken(key, runs[key])
        place = f"{self.snapshot.location}{', filtered by where=,' if self._where else ''}"
        if asked and (missing := asked - found):
            raise ArgumentError(
                f"episodes names {arguments.listing(sorted(missing, key=str), 10)}, which {place} does not have. "
                "`paimon-windows inspect` shows its episodes."
            )
        if not found:
            raise (ArgumentError if self._where else TableError)(f"{place} has no rows. Select some that it has.")

    def _runs_in(self, split: Split) -> Iterator[tuple[Any, _RowRange]]:
        outline, start = FrameRuns([EPISODE, FRAME], self._where), 0
        columns = self._own_columns(outline.columns) if self._where else outline.columns
        with closing(self.snapshot.read(split, columns, 32)) as batches:
            for batch in batches:
                rows = dict(zip(columns, batch.columns, strict=True))
                batch = pa.record_batch(self._with_lookups(rows)) if self._where else batch
                for line in outline(batch, start, f"{split.files[0]} in {self.snapshot.location}").to_pylist():
                    yield line["group"], _RowRange(line["frame"], line["length"], split, line["row"])
                start += len(batch)

    def read(self, episodes: Iterable[Episode], columns: Sequence[str]) -> Generator[tuple[Episode, Rows], None, None]:
        """A split is read once if it has its episodes in order."""
        own, cursors = self._own_columns(columns), dict[str, SplitReader]()
        try:
            for episode in episodes:
                parts = {}
                for run in sorted(episode.runs, key=lambda run: (run.split.key, run.row)):
                    cursor = cursors.pop(run.split.key, None) or SplitReader(self.snapshot, run.split, own)
                    cursors[run.split.key] = cursor
                    parts[run.frame] = cursor.take(run.row, run.row + run.length)
                    if len(cursors) > _OPEN_SPLITS or cursor.is_at_end:
                        cursors.pop(run.split.key if cursor.is_at_end else next(iter(cursors))).close()
                table = pa.Table.from_batches([batch for run in episode.runs for batch in parts[run.frame]])
                if not np.array_equal(table[FRAME], episode.frames) or table[EPISODE].unique().tolist() != [
                    episode.key
                ]:
                    raise TableError(
                        f"{self.snapshot.location} gave other rows for episode {episode.key!r} than a moment ago.",
                        remedy="If one of its files was changed in place, restore it.",
                    )
                blobs = self.snapshot.blobs
                rows = {name: places_in(table[name]) if name in blobs else table[name].combine_chunks() for name in own}
                yield episode, self._with_lookups(rows)
        finally:
            for cursor in cursors.values():
                cursor.close()


def _unbroken(key: Any, runs: list[_RowRange]) -> Iterator[Episode]:
    runs, start = sorted(runs, key=lambda run: run.frame), 0
    for place, (before, run) in enumerate(pairwise(runs), 1):
        if run.frame < before.frame + before.length:
            problem = "this frame is stored more than once. Remove the duplicate rows, or select one copy with where="
            raise Episode(key, [run]).error(FRAME, 0, problem)
        if run.frame > before.frame + before.length:
            yield Episode(key, runs[start:place])
            start = place
    yield Episode(key, runs[start:])
