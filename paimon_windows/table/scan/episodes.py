"""The scan by episode: what a `Source` selects, one episode after the other, with the values that the table stores.

Unlike a dataset, it goes through the rows in order and without the cache, and it keeps nulls.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ... import arguments
from ...errors import ArgumentError, DataError, TableError
from ...plan.frames import Ranges
from .. import filter_syntax
from ..blobs.descriptors import Place, places_in
from ..index.clocks import BAD_TIMES, stored_times
from ..index.outlines import FrameRuns, tested_columns
from ..joined_tables import Tables
from ..key_columns import EPISODE, FRAME, ROW_ID, TASK_INDEX
from ..lerobot import TASK
from ..snapshot import Snapshot, Split
from ..source import Source
from .columns import ScannedColumns
from .cursors import RowReader
from .ordering import EpisodeKey, StoredRun, by_least_episode, runs_by_episode
from .splits import stream_split
from .streams import StreamAtFrames

# An Arrow array for each column. A BLOB or video column has a list of where its values lie instead.
Rows = dict[str, pa.Array | list[Place]]


def values_of(rows: Rows, column: str) -> pa.Array:
    """Of a column that is no camera."""
    values = rows[column]
    assert isinstance(values, pa.Array)
    return values


class Episode(NamedTuple):
    """An unbroken part of an episode, which is all of it unless a filter or the table leaves gaps."""

    key: EpisodeKey
    runs: list[StoredRun]

    @property
    def frames(self) -> range:
        return range(self.runs[0].first_frame, self.runs[-1].stop_frame)

    def error(self, column: str, place: int, problem: str, remedy: str) -> DataError:
        """About the frame at that place in it."""
        frame = self.frames[place]
        cause = f"Column {column!r} at {EPISODE}={self.key!r}, {FRAME}={frame}: {problem.rstrip('.')}."
        return DataError(cause, column, self.key, frame, remedy=remedy)


class Selection:
    """The rows of a `Source`. With `time_key` and `time_unit`, as a dataset takes them, it gives streams too.

    Attributes:
        types: All columns that can be read, with `task` and the joined ones.
        unreadable: The others, each with the reason.
    """

    def __init__(self, source: Source, time_key: str | None = None, time_unit: str | None = None):
        self.source = source
        self.tables = Tables.open(source, [TASK], [source.where])
        self.snapshot = self.tables.own
        self._columns = ScannedColumns(self.tables, time_key, time_unit)
        self.types = self._columns.types
        self.unreadable = self._columns.unreadable
        self._require_episodes()

        self._where = None
        if source.where:
            filterable = [name for name in self.types if name not in self._columns.streamed]
            self._where = filter_syntax.parse("where", source.where, filterable, self.tables.type_of)
        self._lookups = self._columns.read_lookups()
        self._splits = self.snapshot.plan([name for name in self.snapshot.column_names if name in self.types])

    def _require_episodes(self) -> None:
        names = self.snapshot.column_names
        counts_frames = FRAME in self.types and pa.types.is_integer(self.types[FRAME])
        if EPISODE not in names or not counts_frames:
            raise TableError(
                f"{self.snapshot.location} has no episodes: it needs the column {EPISODE!r}, and whole numbers in "
                f"{FRAME!r}. Its columns are {arguments.listing(names)}.",
                remedy="Give the table of the frames, with its keys under those names.",
            )

    def snapshot_of(self, column: str) -> tuple[Snapshot, str]:
        """The table whose files hold a column's values, and its name there."""
        if column not in self.tables.joined:
            return self.snapshot, column
        number, stored = self.tables.joined[column]
        return self.tables.snapshots[1 + number], stored

    def episodes(self) -> Iterator[Episode]:
        """In the order of their keys. It ends with an error if one that was asked for is missing, or there is none."""
        found = set()
        for runs in self._runs_by_episode():
            found.add(runs[0].episode)
            yield from _unbroken_parts(runs)
        self.require_found(found)

    def episodes_among(self, keys: Collection[EpisodeKey]) -> Iterator[Episode]:
        """As `episodes`, but only those of some keys that the source selects. It reads no split that has none."""
        for runs in runs_by_episode(self.snapshot, self._splits, keys, self._runs_in):
            yield from _unbroken_parts(runs)

    def frame_counts(self) -> dict[EpisodeKey, int]:
        """How many frames are selected of each episode that has any. It is empty if nothing is selected."""
        return {runs[0].episode: sum(run.length for run in runs) for runs in self._runs_by_episode()}

    def splits(self) -> list[Split]:
        """Those that may have some of the source's episodes."""
        if self.source.episodes is None:
            return self._splits
        return [split for _, split in by_least_episode(self.snapshot, self._splits, self.source.episodes)]

    def batches(self, split: Split, columns: Sequence[str]) -> Generator[tuple[pa.RecordBatch, np.ndarray], None, None]:
        """All rows of a split as they are stored, and which of them pass the filter. For work that needs no order.

        They have their keys and `columns`, which are narrow ones of the table itself or of its lookups.
        """
        given = list(dict.fromkeys([EPISODE, FRAME, *columns]))
        needed = [*given, *tested_columns(self._where)]
        stored = self._stored_columns(needed)
        with closing(stream_split(self.snapshot, split, stored, keys_only=True)) as batches:
            for batch in batches:
                arrays = dict(zip(stored, batch.columns, strict=True))
                if not arrays.keys() >= set(needed):
                    arrays = self._with_lookups(arrays)
                passes = np.ones(len(batch), bool)
                if self._where:
                    passes = np.asarray(self._where.mask(arrays))
                yield pa.record_batch({name: arrays[name] for name in given}), passes

    @property
    def joins_tasks(self) -> bool:
        """Whether `task` comes from the table of tasks, by `task_index`."""
        return len(self.tables.joins) > len(self.source.joins)

    def tasks_of(self, task_indexes: pa.Array) -> pa.Array:
        """Their texts, if it `joins_tasks`."""
        return self._lookups[0].values({TASK_INDEX: task_indexes})[TASK]

    def _runs_by_episode(self) -> Iterator[list[StoredRun]]:
        asked = None
        if self.source.episodes is not None:
            asked = set(self.source.episodes)
        return runs_by_episode(self.snapshot, self._splits, asked, self._runs_in)

    def require_found(self, found: set[EpisodeKey]) -> None:
        """Raises unless those are some episodes, with all that the source names."""
        place = str(self.snapshot.location)
        if self._where:
            place += ", filtered by where=,"
        missing = set(self.source.episodes or ()) - found
        if missing:
            raise ArgumentError(
                f"episodes names {arguments.listing(sorted(missing, key=str), 10)}, which {place} does not have.",
                remedy="`paimon-windows inspect` shows its episodes.",
            )
        if not found and self._where:
            raise ArgumentError(f"{place} has no rows.", remedy="Select some that it has.")
        if not found:
            raise TableError(f"{place} has no rows.", remedy="Select some that it has.")

    def _runs_in(self, split: Split) -> Iterator[StoredRun]:
        """Of the rows that pass the filter."""
        outline = FrameRuns([EPISODE, FRAME], self._where)
        columns = outline.columns
        if self._where:
            columns = self._stored_columns(columns)
        place = f"{split.files[0]} in {self.snapshot.location}"

        position = 0
        with closing(stream_split(self.snapshot, split, columns, keys_only=True)) as batches:
            for batch in batches:
                if self._where:
                    batch = pa.record_batch(self._with_lookups(dict(zip(columns, batch.columns, strict=True))))
                for line in outline(batch, position, place).to_pylist():
                    yield StoredRun(line["group"], line["frame"], line["length"], split, line["row"])
                position += len(batch)

    def _stored_columns(self, columns: Iterable[str]) -> list[str]:
        """Those of the table itself that it takes to give `columns`."""
        needed = [EPISODE, FRAME, *columns]
        for lookup in self._lookups:
            needed += lookup.on
        return [name for name in dict.fromkeys(needed) if name in self.snapshot.fields or name == ROW_ID]

    def _with_lookups(self, arrays: dict[str, pa.Array]) -> dict[str, pa.Array]:
        for lookup in self._lookups:
            arrays |= lookup.values(arrays)
        return arrays

    def read(
        self, episodes: Iterable[Episode], columns: Sequence[str], retime: Callable[[Episode, Rows], Rows] | None = None
    ) -> Generator[tuple[Episode, Rows], None, None]:
        """The rows also have their keys and all lookups. A split is read once if it has its episodes in order.

        In a table with row tracking, `columns` may have `ROW_ID`, which `TableFiles.group_at` takes.
        `retime` may choose other rows and times for an episode, before the streams are read at those.
        """
        if ROW_ID in columns:
            self._require_row_ids()
        with ExitStack() as open_splits:
            streams = self._columns.open_streams(columns)
            needed = list(columns)
            for stream in streams:
                open_splits.callback(stream.close)
                needed += [*stream.on, stream.clock.column]
            reader = open_splits.enter_context(closing(RowReader(self.snapshot, self._stored_columns(needed))))
            for episode in episodes:
                rows = self._rows_of(episode, reader)
                if retime is not None:
                    rows = retime(episode, rows)
                for stream in streams:
                    rows |= _at_frames(stream, episode, rows)
                yield episode, rows

    def _require_row_ids(self) -> None:
        if not self.snapshot.paimon_table.options.row_tracking_enabled():
            raise TableError(
                f"{self.snapshot.location} does not set row-tracking.enabled, so its rows have no ids.",
                remedy="Use a table that an import or an EpisodeWriter has made.",
            )

    def _rows_of(self, episode: Episode, reader: RowReader) -> Rows:
        table = reader.take(*_where_stored(episode))
        self._require_same_frames(episode, table)

        blobs = self.snapshot.blobs
        arrays = {name: table[name].combine_chunks() for name in table.column_names if name not in blobs}
        rows: Rows = dict(self._with_lookups(arrays))
        return rows | {name: places_in(table[name]) for name in table.column_names if name in blobs}

    def _require_same_frames(self, episode: Episode, table: pa.Table) -> None:
        has_its_frames = np.array_equal(table[FRAME], episode.frames)
        has_its_key = table[EPISODE].unique().tolist() == [episode.key]
        if not (has_its_frames and has_its_key):
            raise TableError(
                f"{self.snapshot.location} gave other rows for episode {episode.key!r} than a moment ago.",
                remedy="If one of its files was changed in place, restore it.",
            )


def _unbroken_parts(runs: list[StoredRun]) -> Iterator[Episode]:
    """Cuts the sorted runs of one episode where frames are missing."""
    key = runs[0].episode
    part = [runs[0]]
    for before, run in pairwise(runs):
        if run.first_frame < before.stop_frame:
            remedy = "Remove the duplicate rows, or select one copy with where=."
            raise Episode(key, [run]).error(FRAME, 0, "this frame is stored more than once", remedy)
        if run.first_frame > before.stop_frame:
            yield Episode(key, part)
            part = []
        part.append(run)
    yield Episode(key, part)


def _where_stored(episode: Episode) -> tuple[list[Split], np.ndarray, np.ndarray]:
    """Its splits, and for each frame which of those has it, and at which position."""
    splits = {run.split.key: run.split for run in episode.runs}
    number_of = {key: number for number, key in enumerate(splits)}
    numbers = np.array([number_of[run.split.key] for run in episode.runs])
    starts = np.array([run.position for run in episode.runs])
    lengths = np.array([run.length for run in episode.runs])
    return list(splits.values()), numbers.repeat(lengths), Ranges(starts, starts + lengths).members()


def _at_frames(stream: StreamAtFrames, episode: Episode, arrays: Rows) -> Rows:
    clock = stream.clock
    times, faults = stored_times(arrays[clock.column], clock)
    if faults.any():
        place = int(np.flatnonzero(faults)[0])
        problem = f"the time is {BAD_TIMES[faults[place]]}".rstrip(",")
        raise episode.error(clock.column, place, problem, "Repair the row, or leave it out with where=.")
    return stream.values([arrays[key] for key in stream.on], times)
