"""A joined table, indexed by its keys: a lookup, or a stream."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...cache.disk import DiskCache
from ...errors import ArgumentError, DataError, NoWindows
from ...plan.frames import FrameIndex, Ranges, Runs, bounds_of, containing
from ...plan.links import Link, StreamLink
from ...plan.matching import Matcher
from ...plan.spec import WindowSpec
from ...plan.steadiness import NEVER, stale_after
from ...plan.times import Clock
from ...table import filter_syntax
from ...table.join_keys import KeyNumbers, spell_key
from ...table.joined_tables import selection_identity
from ...table.joins import Join
from ...table.metadata import Metadata
from ...table.snapshot import Snapshot
from ..columns.stored_table import StoredTable
from ..index.frames import narrowed
from ..index.indexing import Indexer
from ..index.outlines import BAD_TIMES, Spans, TimeRuns
from ..index.scanning import Scanned
from ..index.timelines import clock_of, timeline_of
from .clocks import TimeColumn, require_one_clock


class _JoinedFrames(FrameIndex):
    """Its errors name the table and the key. A stream has one of `keys` for each episode, a lookup for each frame."""

    def __init__(self, runs: Runs, bounds: np.ndarray, join: Join, keys: Sequence[pa.Array], table: str):
        self._join, self._keys, self._table = join, keys, table
        super().__init__(runs, np.unique(runs.episode), bounds, WindowSpec({}, None, None, 1, "drop", "error", {}))

    def error(self, column: str | None, episode: Any, frame: Any, problem: str, *, remedy: str = "") -> DataError:
        at, sample = (episode, f", sample {frame} by time") if self._join.time_key else (frame, "")
        place = f"{spell_key(self._join.on, self._keys, int(at))}{sample}"
        return DataError(
            f"Column {column!r} of {self._table} at {place}: {problem}",
            column,
            self._keys[0][at].as_py(),
            remedy=remedy,
        )


class JoinedTable:
    """`read` are the columns that batches take from it, and `scanned` those that only filters and weights need."""

    table: StoredTable

    def __init__(self, join: Join, snapshot: Snapshot, disk: DiskCache, read: list[str], scanned: list[str]):
        self.join = join
        text, names = join.source.where, snapshot.column_names
        self._where = None if text is None else filter_syntax.parse("where", text, names, snapshot.arrow_type)
        if join.source.episodes is not None:
            raise ArgumentError(
                f"The joined table {snapshot.location} has episodes=.",
                remedy="Give those to the dataset's own Source, or select the joined rows with where=.",
            )
        self._checked = [*join.on, *filter(None, [join.time_key])]
        tested = self._where.columns if self._where else []
        planned = snapshot.plan(list(dict.fromkeys([*self._checked, *read, *scanned, *tested])))
        splits = [each for each in planned if self._where is None or self._where.may_match(each, snapshot)]
        self._indexer = Indexer(snapshot, disk, self._checked, splits, join.on[0])
        self._snapshot, self._disk, self._read = snapshot, disk, read

    def _stored(self, runs: Runs, keys: Sequence[pa.Array]) -> StoredTable:
        frames = _JoinedFrames(runs, self._indexer.bounds, self.join, keys, str(self._snapshot.location))
        columns = [*self._read, *filter(None, [self.join.time_key])]
        metadata = Metadata(self.join.source, self._snapshot)
        return StoredTable(self._snapshot, metadata, self._indexer.indexed, frames, self._checked, columns, self._disk)

    def content(self) -> Iterator[object]:
        yield from self.table.content()

    def identity(self) -> dict[str, Any]:
        join = self.join
        return {
            "on": list(join.on),
            **{name: getattr(join, name) for name in ("prefix", "time_key", "time_unit", "match")},
            # A state without a tolerance resumes with the default and with no limit, which have the same windows.
            "tolerance": None if join.tolerance == math.inf else join.tolerance,
            "time_offset": join.time_offset or None,
            **selection_identity(join.source, self._where, self._snapshot),
        }


class Lookup(JoinedTable):
    def __init__(self, join: Join, snapshot: Snapshot, disk: DiskCache, read: list[str], scanned: list[str]):
        super().__init__(join, snapshot, disk, read, scanned)
        lines = self._indexer.outline(Spans(join.on, [self._where] if self._where else []))
        lines = (lines.filter(lines["test 0"]) if self._where else lines).drop_null()
        keys = [lines[f"value {number}"].combine_chunks() for number in range(len(join.on))]
        self._keys, rows = KeyNumbers(keys), np.asarray(lines["row"], np.int64)
        counts = np.bincount(self._keys.numbers, np.asarray(lines["length"], np.int64))[self._keys.numbers]
        if (counts > 1).any():
            at = int((counts > 1).argmax())
            raise DataError(
                f"{snapshot.location} has {counts[at]:.0f} rows with {spell_key(join.on, keys, at)}, and a lookup "
                "takes one for each key. Remove the duplicates, select one with where=, or join it as a stream by "
                "time_key=.",
                join.on[0],
                keys[0][at].as_py(),
            )
        self._rows = np.full(len(rows) + 1, -1)  # by key number, so that -1 gives -1
        self._rows[self._keys.numbers] = rows
        start, stop = Ranges(rows, rows + 1).merged()
        self.table = self._stored(Runs(0 * start, bounds_of(stop - start)[:-1], start, stop - start), keys)

    def rows_for(self, keys: Sequence[pa.Array]) -> np.ndarray:
        return self._rows[self._keys.find(keys)]

    def values(self, column: str, keys: Sequence[pa.Array]) -> pa.Array:
        rows, lines = self.rows_for(keys), self._indexer.outline(Spans([column]))
        return (
            lines["value 0"].combine_chunks().take(pa.array(containing(np.asarray(lines["row"]), rows), mask=rows < 0))
        )

    def link(self, own: FrameIndex, found: Scanned) -> tuple[Link, partial[str]]:
        """From the spans of the keys in the dataset's own table. Also what spells the key of a span."""
        keys = list(found.values.values())
        return Link(own, self.table.frames, found.bounds, self.rows_for(keys)), partial(spell_key, self.join.on, keys)


@dataclass(frozen=True)
class LookupValues:
    """One column of a lookup, for a `Scanner`."""

    lookup: Lookup
    column: str

    @property
    def on(self) -> Sequence[str]:
        return self.lookup.join.on

    def values(self, keys: Sequence[pa.Array]) -> pa.Array:
        return self.lookup.values(self.column, keys)


class Stream(JoinedTable):
    def __init__(self, join: Join, snapshot: Snapshot, disk: DiskCache, read: list[str]):
        super().__init__(join, snapshot, disk, read, [])
        time_key = str(join.time_key)
        self.clock = clock_of(time_key, snapshot.arrow_type(time_key), join.time_unit, snapshot.location)
        outline = TimeRuns(join.on, self.clock, self._where, is_stream=True)
        lines = self._indexer.outline(outline)
        if not len(lines):
            raise NoWindows(
                f"The stream is empty: {self._indexer.name} has no rows to match.", remedy="Write some first."
            )

        def keys_of(lines: pa.Table) -> list[pa.Array]:
            return [lines[f"key {number}"].combine_chunks() for number in range(len(join.on))]

        self._keys = KeyNumbers(keys_of(lines))
        timeline = timeline_of(self._indexer, outline, lines, lambda lines: (lines, self._keys.find(keys_of(lines))))
        examples = np.unique(self._keys.numbers, return_index=True)[1]
        self._sparse_times = timeline.sparse_times()
        if join.tolerance is None:
            self._limits = stale_after(timeline.gaps(), len(self._keys))
        else:
            limit = NEVER if join.tolerance == math.inf else round(join.tolerance * 1e9)
            self._limits = np.full(len(self._keys), limit)
        self._key_values = [pc.take(key, examples) for key in keys_of(lines)]
        self.table = self._stored(narrowed(timeline.runs(), self._indexer), self._key_values)

    def content(self) -> Iterator[object]:
        yield from super().content()
        yield self._limits

    def has_any(self, found: Scanned) -> bool:
        """Whether it has rows for any of those keys."""
        return bool((self._keys.find(list(found.values.values())) >= 0).any())

    def require_clock_of(self, own: Snapshot, link: StreamLink, found: Scanned) -> None:
        """That of the dataset's `own` table, unless the join says how the two differ."""
        if self.join.time_offset is not None:
            return
        spans = link.own.divided(link.bounds)[1]
        spans = spans[link.targets[spans] >= 0]
        keys, places = np.unique(link.targets[spans], return_inverse=True)
        earliest, latest = np.full(len(keys), NEVER), np.full(len(keys), -NEVER)
        np.minimum.at(earliest, places, np.asarray(found.lines["earliest"])[spans])
        np.maximum.at(latest, places, np.asarray(found.lines["latest"])[spans])

        def times(table: Snapshot, clock: Clock, earliest: np.ndarray, latest: np.ndarray) -> TimeColumn:
            return TimeColumn(f"{clock.column!r} of {table.location}", table.arrow_type(clock.column), earliest, latest)

        require_one_clock(
            times(own, link.matcher.anchor_clock, earliest, latest),
            times(
                self._snapshot, self.clock, self._sparse_times.first_times[keys], self._sparse_times.last_times[keys]
            ),
            lambda at: spell_key(self.join.on, self._key_values, int(keys[at])),
        )

    def link(self, own: FrameIndex, found: Scanned, clock: Clock, seconds: Sequence[float], table: str) -> StreamLink:
        """From the spans of the keys and times in the dataset's own `table`, which is read `seconds` after those."""
        bounds, spans = own.divided(found.bounds)
        if (faults := np.asarray(found.lines["fault"])[spans]).any():
            at = int((faults > 0).argmax())
            problem = f"the time is {BAD_TIMES[faults[at]]} in {table}. Repair the row, or leave it out with where=."
            raise own.row_error(clock.column, own.rows(bounds[at : at + 1])[0], problem)
        offset = round(Fraction(self.join.time_offset or 0) * 10**9)
        earliest, latest = (np.asarray(found.lines[name], np.int64) - offset for name in ("earliest", "latest"))
        reach = earliest + round(min(seconds) * 1e9), latest + round(max(seconds) * 1e9)
        matcher = Matcher(self._sparse_times, clock, self.clock, self.join.match, self._limits, offset)
        targets = self._keys.find(list(found.values.values()))
        return StreamLink(own, self.table.frames, found.bounds, targets, *reach, matcher)
