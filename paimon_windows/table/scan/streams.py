"""The tables that are joined by key and time, at each frame's time. The rules are a dataset's, in `table/index/`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import ArgumentError, DataError
from ...plan.frames import bounds_of, containing
from ...plan.times import Clock
from .. import numbers
from ..blobs.descriptors import BlobPlace, FramePlace, Place, places_in
from ..index.clocks import stored_times
from ..index.lookups import joined_filter
from ..index.outlines import Outline, tested_columns
from ..index.streams import StreamIndex, interpolate
from ..joins import Join
from ..snapshot import Snapshot, Split
from .cursors import RowReader
from .splits import stream_split


class StreamAtFrames:
    """Holds the time of every few hundredth sample, and reads the samples that an episode needs. Close it.

    `names` maps each column that it gives to the name that it has in the stream. `own` is the table of the frames,
    and `clock` the column of their times.
    """

    def __init__(self, join: Join, snapshot: Snapshot, names: Mapping[str, str], own: Snapshot, clock: Clock):
        assert join.time_key is not None
        if join.match == "linear":
            for stored in names.values():
                _require_floats(snapshot, stored)
        self.on = join.on
        self._snapshot = snapshot
        self._names = names
        self._own = own
        self.clock = clock

        where = joined_filter(join, snapshot)
        columns = list(dict.fromkeys(names.values()))
        splits = snapshot.plan(list(dict.fromkeys([*join.on, join.time_key, *columns, *tested_columns(where)])))
        if where is not None:
            splits = [split for split in splits if where.may_match(split, snapshot)]
        self._splits = _OutlinedSplits(snapshot, splits)
        self._index = StreamIndex(join, snapshot, where, self._splits)
        self._matcher = self._index.matcher(clock)
        self._run_bounds = bounds_of(self._index.runs.length)
        self._times = RowReader(snapshot, [join.time_key], keys_only=True)
        if snapshot.blobs.issuperset(columns):  # a cursor goes through the rows by an ordinary column
            columns.append(join.time_key)
        self._values = RowReader(snapshot, columns)

    def values(self, keys: Sequence[pa.Array], times: np.ndarray) -> dict[str, pa.Array | list[Place]]:
        """For frames with those values of `on`, and those times as stored. It is null where a dataset would pad.

        A BLOB or video column gives the places of its values, in the stream's own files.
        """
        values: dict[str, pa.Array | list[Place]] = {}
        for name, array in self._arrays(keys, times).items():
            stored = self._names[name]
            if stored in self._snapshot.blobs:
                values[name] = _places(array, is_video=stored in self._snapshot.videos)
            else:
                values[name] = array
        return values

    def _arrays(self, keys: Sequence[pa.Array], times: np.ndarray) -> dict[str, pa.Array]:
        key_numbers = self._index.find(keys)
        nanoseconds = self.clock.nanoseconds(times)
        self._index.require_clock_of(self._own, self.clock, key_numbers, nanoseconds, nanoseconds)

        is_found = key_numbers >= 0
        if not is_found.any():
            return self._nulls(len(times))
        no_offsets = np.zeros(is_found.sum())
        matched = self._matcher.matches(key_numbers[is_found], times[is_found], no_offsets, self._times_of)
        is_found[is_found] = ~matched.is_pad
        if not is_found.any():
            return self._nulls(len(times))

        samples = matched.frames[~matched.is_pad]
        if matched.blend is None:
            found = self._read(self._values, samples)
        else:
            found = self._interpolated(samples, matched.blend[~matched.is_pad])
        return {name: _spread(found[stored], is_found) for name, stored in self._names.items()}

    def _nulls(self, count: int) -> dict[str, pa.Array]:
        return {name: pa.nulls(count, self._snapshot.arrow_type(stored)) for name, stored in self._names.items()}

    def _read(self, reader: RowReader, samples: np.ndarray) -> dict[str, pa.Array]:
        """`samples` are numbered as the index has them, by key and then by time. They may repeat."""
        distinct, places = np.unique(samples, return_inverse=True)
        runs = containing(self._run_bounds, distinct)
        rows = self._index.runs.row[runs] + distinct - self._run_bounds[runs]
        split_bounds = self._splits.bounds
        split_numbers = containing(split_bounds, rows)
        table = reader.take(self._splits.splits, split_numbers, rows - split_bounds[split_numbers])
        return {name: table[name].combine_chunks().take(places) for name in table.column_names}

    def _times_of(self, samples: np.ndarray) -> np.ndarray:
        clock = self._index.clock
        stored, _ = stored_times(self._read(self._times, samples)[clock.column], clock)
        return clock.nanoseconds(stored)

    def _interpolated(self, samples: np.ndarray, shares: np.ndarray) -> dict[str, pa.Array]:
        """The values that lie those shares of the way from each sample to the next."""
        count = len(samples)
        following = samples + (shares > 0)
        values = {}
        for column, both in self._read(self._values, np.concatenate([samples, following])).items():
            try:
                values[column] = _between(both[:count], both[count:], shares)
            except _OtherLengths:
                raise DataError(
                    f'match="linear" is for floating point of one shape, and the lists in column {column!r} of '
                    f"{self._snapshot.location} differ in length.",
                    column,
                    remedy='Read it through a Join with match="previous" or "nearest".',
                ) from None
        return values

    def close(self) -> None:
        self._times.close()
        self._values.close()


class _OutlinedSplits:
    """A `RowSource` without the cache."""

    def __init__(self, snapshot: Snapshot, splits: Sequence[Split]):
        self.name = f"snapshot {snapshot.version.snapshot_id} of {snapshot.location}"
        self.splits = splits
        self.bounds = np.zeros(1, np.int64)
        self._snapshot = snapshot

    def outline(self, outline: Outline, only: Sequence[int] | None = None) -> pa.Table:
        columns = list(dict.fromkeys(outline.columns))
        schema = pa.schema({name: self._snapshot.arrow_type(name) for name in columns})
        tables = [outline(pa.RecordBatch.from_pylist([], schema), 0, self.name)]
        if only is None:
            only = range(len(self.splits))

        for number in only:
            split = self.splits[number]
            place = f"{split.files[0]} in {self._snapshot.location}"
            first_row = int(self.bounds[number])
            position = 0
            with closing(stream_split(self._snapshot, split, columns, keys_only=True)) as batches:
                for batch in batches:
                    tables.append(_shifted(outline(batch, position, place), first_row))
                    position += len(batch)
            is_first_outline = number + 1 == len(self.bounds)
            if is_first_outline:
                self.bounds = np.append(self.bounds, first_row + position)
        return pa.concat_tables(tables)


def _shifted(lines: pa.Table, first_row: int) -> pa.Table:
    """The lines of one split, with rows that count through all."""
    return lines.set_column(lines.column_names.index("row"), "row", pc.add(lines["row"], first_row))


def _require_floats(snapshot: Snapshot, column: str) -> None:
    kind = snapshot.arrow_type(column)
    item = kind
    while not numbers.is_scalar(item):
        item = item.value_type
    if not pa.types.is_floating(item):
        raise ArgumentError(
            f'match="linear" is for floating point of one shape, and column {column!r} of {snapshot.location} '
            f"is {kind}.",
            remedy=(
                'Read it through a second Join with match="previous" or "nearest", and name the others in this '
                "one's columns=."
            ),
        )


class _OtherLengths(Exception):
    """Two neighbouring samples are lists of different lengths."""


def _between(earlier: pa.Array, later: pa.Array, shares: np.ndarray) -> pa.Array:
    """Of floats, or of lists of them at any depth. What is null in either sample is null."""
    is_known = np.asarray(pc.and_(earlier.is_valid(), later.is_valid()))
    earlier = earlier.filter(is_known)
    later = later.filter(is_known)
    shares = shares[is_known]

    if numbers.is_scalar(earlier.type):
        values = np.array(earlier)
        interpolate(values, np.asarray(later), shares)
        return _spread(pa.array(values, earlier.type), is_known)

    lengths = np.asarray(pc.list_value_length(earlier))
    if not np.array_equal(lengths, pc.list_value_length(later)):
        raise _OtherLengths
    items = _between(earlier.flatten(), later.flatten(), shares.repeat(lengths))
    lists = pa.LargeListArray.from_arrays(bounds_of(lengths), items)
    return _spread(lists.cast(earlier.type), is_known)


def _places(descriptors: pa.Array, is_video: bool) -> list[Place]:
    nowhere: Place = BlobPlace("", 0, 0)
    if is_video:
        nowhere = FramePlace("", 0, 0, 0, 0, 0)
    if descriptors.null_count == len(descriptors):
        return [nowhere] * len(descriptors)
    found = iter(places_in(pa.chunked_array([descriptors.drop_null()])))
    return [next(found) if is_there else nowhere for is_there in descriptors.is_valid().to_pylist()]


def _spread(values: pa.Array, is_there: np.ndarray) -> pa.Array:
    """Puts the values where `is_there` says, with nulls between them."""
    if is_there.all():
        return values
    return values.take(pa.array(np.cumsum(is_there) - 1, mask=~is_there))
