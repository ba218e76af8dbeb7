"""A joined table as a dataset reads it, through the cache: a lookup, or a stream."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from ...cache.disk import DiskCache
from ...errors import DataError
from ...plan.frames import FrameIndex, Ranges, Runs, bounds_of, containing
from ...plan.links import Link, StreamLink
from ...plan.spec import WindowSpec
from ...plan.times import Clock
from ...table.index.clocks import BAD_TIMES
from ...table.index.lookups import LookupIndex, joined_filter
from ...table.index.outlines import Spans, tested_columns
from ...table.index.streams import StreamIndex
from ...table.join_keys import spell_key
from ...table.joined_tables import selection_identity
from ...table.joins import Join
from ...table.metadata import Metadata
from ...table.snapshot import Snapshot
from ..columns.derived import require_readable
from ..columns.stored_table import StoredTable, Use
from ..index.indexer import Indexer
from ..index.selecting import narrowed
from ..index.spans import FoundSpans

_NO_WINDOWS = WindowSpec({}, None, None, 1, "drop", "error", {})


class _JoinedFrames(FrameIndex):
    """Its errors name the table and the key. A stream has one of `keys` for each episode, a lookup for each frame."""

    def __init__(self, runs: Runs, bounds: np.ndarray, join: Join, keys: Sequence[pa.Array], table: str):
        self._join = join
        self._keys = keys
        self._table = table
        super().__init__(runs, np.unique(runs.episode), bounds, _NO_WINDOWS)

    def error(self, column: str | None, episode: int, frame: int, problem: str, *, remedy: str = "") -> DataError:
        if self._join.time_key:
            key = int(episode)
            place = f"{spell_key(self._join.on, self._keys, key)}, sample {frame} by time"
        else:
            key = int(frame)
            place = spell_key(self._join.on, self._keys, key)
        cause = f"Column {column!r} of {self._table} at {place}: {problem}"
        return DataError(cause, column, self._keys[0][key].as_py(), remedy=remedy)


class JoinedTable:
    """`read` are the columns that batches take from it, and `tested` those that only filters and weights need."""

    table: StoredTable

    def __init__(self, join: Join, snapshot: Snapshot, disk: DiskCache, read: list[Use], tested: list[str]):
        self.join = join
        self._snapshot = snapshot
        self._disk = disk
        self._where = joined_filter(join, snapshot)
        self._keys = list(join.on)  # which every read of a split is checked by
        self._read = list(read)
        if join.time_key:
            self._keys.append(join.time_key)
            self._read.append(Use(join.time_key))

        needed = [*self._keys, *(use.column for use in read), *tested, *tested_columns(self._where)]
        require_readable(snapshot, needed)
        splits = snapshot.plan(list(dict.fromkeys(needed)))
        if self._where is not None:
            splits = [split for split in splits if self._where.may_match(split, snapshot)]
        self._indexer = Indexer(snapshot, disk, self._keys, splits, join.on[0])

    def _stored(self, runs: Runs, keys: Sequence[pa.Array]) -> StoredTable:
        snapshot = self._snapshot
        frames = _JoinedFrames(runs, self._indexer.bounds, self.join, keys, str(snapshot.location))
        metadata = Metadata(self.join.source, snapshot)
        return StoredTable(snapshot, metadata, self._indexer.indexed, frames, self._keys, self._read, self._disk)

    def content(self) -> Iterator[object]:
        yield from self.table.content()

    def identity(self) -> dict[str, object]:
        join = self.join
        # A state without a tolerance resumes with the default and with no limit, which have the same windows.
        tolerance = None if join.tolerance == math.inf else join.tolerance
        return {
            "on": list(join.on),
            "prefix": join.prefix,
            "time_key": join.time_key,
            "time_unit": join.time_unit,
            "match": join.match,
            "tolerance": tolerance,
            "time_offset": join.time_offset or None,
            **selection_identity(join.source, self._where, self._snapshot),
        }


class Lookup(JoinedTable):
    def __init__(self, join: Join, snapshot: Snapshot, disk: DiskCache, read: list[Use], tested: list[str]):
        super().__init__(join, snapshot, disk, read, tested)
        self._index = LookupIndex(join, snapshot, self._where, self._indexer)

        # Its rows are the frames of one episode.
        start, stop = Ranges(self._index.rows, self._index.rows + 1).merged()
        lengths = stop - start
        runs = Runs(episode=np.zeros_like(start), frame=bounds_of(lengths)[:-1], row=start, length=lengths)
        self.table = self._stored(runs, self._index.keys)

    def values(self, column: str, keys: Sequence[pa.Array]) -> pa.Array:
        """What a column holds for each key. A key without a row gives a null."""
        outline = Spans([column])
        lines = self._indexer.outline(outline)
        (values,) = outline.values_in(lines)
        rows = self._index.rows_for(keys)
        line_of_key = containing(np.asarray(lines["row"]), rows)
        return values.take(pa.array(line_of_key, mask=rows < 0))

    def link(self, own: FrameIndex, found: FoundSpans) -> tuple[Link, Callable[[int], str]]:
        """From the spans of the keys in the dataset's own table. Also what spells the key of a span."""
        keys = list(found.values.values())
        link = Link(own, self.table.frames, found.bounds, self._index.rows_for(keys))
        return link, partial(spell_key, self.join.on, keys)


@dataclass(frozen=True)
class LookupValues:
    """One column of a lookup, for a `SpanFinder`."""

    lookup: Lookup
    column: str

    @property
    def on(self) -> Sequence[str]:
        return self.lookup.join.on

    def values(self, keys: Sequence[pa.Array]) -> pa.Array:
        return self.lookup.values(self.column, keys)


class Stream(JoinedTable):
    def __init__(self, join: Join, snapshot: Snapshot, disk: DiskCache, read: list[Use]):
        super().__init__(join, snapshot, disk, read, [])
        self._index = StreamIndex(join, snapshot, self._where, self._indexer)
        self.table = self._stored(narrowed(self._index.runs, self._indexer), self._index.keys)

    def content(self) -> Iterator[object]:
        yield from super().content()
        yield self._index.limits

    def _key_numbers(self, found: FoundSpans) -> np.ndarray:
        return self._index.find(list(found.values.values()))

    def has_any(self, found: FoundSpans) -> bool:
        """Whether it has rows for any of those keys."""
        return bool((self._key_numbers(found) >= 0).any())

    def link(
        self, own: Snapshot, frames: FrameIndex, found: FoundSpans, clock: Clock, seconds: Sequence[float], name: str
    ) -> StreamLink:
        """From the spans of the keys and times in the dataset's `own` table, which errors call `name`.

        The stream is read `seconds` after those times.
        """
        frame_bounds, selected = frames.divided(found.bounds)
        faults = np.asarray(found.lines["fault"])[selected]
        if faults.any():
            at = int((faults > 0).argmax())
            (row,) = frames.rows(frame_bounds[at : at + 1])
            problem = f"the time is {BAD_TIMES[faults[at]]} in {name}."
            raise frames.row_error(clock.column, row, problem, remedy="Repair the row, or leave it out with where=.")

        keys = self._key_numbers(found)
        earliest = np.asarray(found.lines["earliest"], np.int64)
        latest = np.asarray(found.lines["latest"], np.int64)
        self._index.require_clock_of(own, clock, keys[selected], earliest[selected], latest[selected])

        first_read = earliest - self._index.offset + round(min(seconds) * 1e9)
        last_read = latest - self._index.offset + round(max(seconds) * 1e9)
        matcher = self._index.matcher(clock)
        return StreamLink(frames, self.table.frames, found.bounds, keys, first_read, last_read, matcher)
