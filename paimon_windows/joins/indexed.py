"""A joined table, indexed by its keys: a lookup, or a stream."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..cache.disk import DiskCache
from ..columns.stored_table import StoredTable
from ..errors import ArgumentError, DataError, NoWindows
from ..plan.frames import FrameIndex, Ranges, Runs, bounds_of, containing
from ..plan.links import Link, StreamLink
from ..plan.matching import Matcher
from ..plan.spec import WindowSpec
from ..plan.times import Clock
from ..selection.frames import narrowed
from ..selection.keys import KeyNumbers, spell_key
from ..selection.scanning import Scanned
from ..selection.tables import selection_identity
from ..selection.timelines import clock_of, timeline_of
from ..store.indexing import Indexer
from ..store.outlines import BAD_TIMES, Spans, TimeRuns
from ..table import filter_syntax
from ..table.joins import Join
from ..table.metadata import Metadata
from ..table.snapshot import Snapshot

_NANOSECONDS_A_YEAR, _MOST_YEARS_APART = 31_557_600 * 10**9, 10


class _JoinedFrames(FrameIndex):
    """Its errors name the table and the key. A stream has one of `keys` for each episode, a lookup for each frame."""

    def __init__(self, runs: Runs, bounds: np.ndarray, join: Join, keys: Sequence[pa.Array], table: str):
        self._join, self._keys, self._table = join, keys, table
        super().__init__(runs, np.unique(runs.episode), bounds, WindowSpec({}, None, None, 1, "drop", "error", {}))

    def error(self, column: str | None, episode: Any, frame: Any, problem: str) -> DataError:
        at, sample = (episode, f", sample {frame} by time") if self._join.time_key else (frame, "")
        place = f"{spell_key(self._join.on, self._keys, int(at))}{sample}"
        return DataError(f"Column {column!r} of {self._table} at {place}: {problem}", column, self._keys[0][at].as_py())


class JoinedTable:
    """`read` are the columns that batches take from it, and `scanned` those that only filters and weights need."""

    def __init__(self, join: Join, snapshot: Snapshot, disk: DiskCache, read: list[str], scanned: list[str]):
        self.join = join
        text, names = join.source.where, snapshot.column_names
        self._where = None if text is None else filter_syntax.parse("where", text, names, snapshot.arrow_type)
        if join.source.episodes is not None:
            raise ArgumentError(
                f"The joined table {snapshot.location} has episodes=. Give those to the dataset's own Source, "
                "or select the joined rows with where=."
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

    def identity(self) -> dict[str, Any]:
        join = self.join
        identity = {name: getattr(join, name) for name in ("prefix", "time_key", "time_unit", "match", "tolerance")}
        return {"on": list(join.on), **identity, **selection_identity(join.source, self._where, self._snapshot)}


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
        self._time_type = snapshot.arrow_type(time_key)
        self.clock = clock_of(time_key, self._time_type, join.time_unit, snapshot.location)
        outline = TimeRuns(join.on, self.clock, self._where, skips_null_keys=True)
        lines = self._indexer.outline(outline)
        if not len(lines):
            raise NoWindows(f"The stream is empty: {self._indexer.name} has no rows to match. Write some first.")

        def keys_of(lines: pa.Table) -> list[pa.Array]:
            return [lines[f"key {number}"].combine_chunks() for number in range(len(join.on))]

        self._keys = KeyNumbers(keys_of(lines))
        timeline = timeline_of(self._indexer, outline, lines, lambda lines: (lines, self._keys.find(keys_of(lines))))
        examples = np.unique(self._keys.numbers, return_index=True)[1]
        self._sparse_times = timeline.sparse_times()
        runs = narrowed(timeline.runs(), self._indexer)
        self.table = self._stored(runs, [pc.take(key, examples) for key in keys_of(lines)])

    def clock_cautions(self, own: Snapshot, clock: Clock, spans: pa.Table) -> Iterator[str]:
        """What speaks against matching its times with those of the dataset's `own` table, which has those `spans`."""
        kinds = own.arrow_type(clock.column), self._time_type
        both = f"{clock.column!r} of {own.location} and {self.clock.column!r} of {self.join.source.location}"
        if all(map(pa.types.is_timestamp, kinds)) and (kinds[0].tz is None) != (kinds[1].tz is None):
            yield (
                f"Of {both}, one is a TIMESTAMP, which is a wall clock's reading, and the other a TIMESTAMP_LTZ, which "
                "is an instant. They are matched as if the wall clock showed UTC. Store both with the same type."
            )
        if len(times := self._sparse_times.times):
            earliest, latest = pc.min(spans["earliest"]).as_py(), pc.max(spans["latest"]).as_py()
            years = max(earliest - int(times.max()), int(times.min()) - latest) / _NANOSECONDS_A_YEAR
            if years > _MOST_YEARS_APART:
                yield (
                    f"{both} lie {years:.0f} years apart, so they seem to count from different starts or in other "
                    "units than were given. Check time_unit, and store both as times of one clock."
                )

    def link(self, own: FrameIndex, found: Scanned, clock: Clock, seconds: Sequence[float], table: str) -> StreamLink:
        """From the spans of the keys and times in the dataset's own `table`, which is read `seconds` after those."""
        bounds, spans = own.divided(found.bounds)
        if (faults := np.asarray(found.lines["fault"])[spans]).any():
            at = int((faults > 0).argmax())
            problem = f"the time is {BAD_TIMES[faults[at]]} in {table}. Repair the row, or leave it out with where=."
            raise own.row_error(clock.column, own.rows(bounds[at : at + 1])[0], problem)
        earliest, latest = (np.asarray(found.lines[name], np.int64) for name in ("earliest", "latest"))
        reach = earliest + round(min(seconds) * 1e9), latest + round(max(seconds) * 1e9)
        matcher = Matcher(self._sparse_times, clock, self.clock, self.join.match, self.join.tolerance)
        targets = self._keys.find(list(found.values.values()))
        return StreamLink(own, self.table.frames, found.bounds, targets, *reach, matcher)
