"""Columns of joined tables. Each takes rows of the dataset's own table, and finds those of the other."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from ...cache.demands import Footprint
from ...cache.store.blocks import BlockStore
from ...cache.store.hints import ReadHints
from ...errors import ArgumentError, DataError, TableError
from ...plan.frames import Ranges, containing
from ...plan.links import Link, StreamLink
from ...plan.matching import Matched
from ...plan.windows import Upcoming
from ...table.index.streams import interpolate
from ..columns.base import Column, ColumnInfo, FrameSpec, Values, from_numpy, to_numpy


@dataclass(frozen=True)
class _UpcomingThrough:
    """The rows of the joined table that come up next, as they follow from those of the dataset's own."""

    upcoming: Upcoming
    column: str
    link: Link

    def rows(self, column: str) -> tuple[np.ndarray, float]:
        rows, share = self.upcoming.rows(self.column)
        return self.link.rows_for(rows), share


class JoinedColumn(Column):
    """`stored` is the column in the joined table, and `link` leads there from the dataset's rows."""

    def __init__(self, info: ColumnInfo, stored: Column, link: Link, store: BlockStore):
        super().__init__(info)
        self._stored = stored
        self._link = link
        self.store = store
        self.is_tensor = stored.is_tensor
        self.is_image = stored.is_image
        self.is_slow = stored.is_slow
        self.extras = stored.extras

    @property
    def stored(self) -> Column:
        return self._stored

    @property
    def _is_empty(self) -> bool:
        return len(self._link.joined) == 0

    def decoding(self) -> list[object] | None:
        return self._stored.decoding()

    def observation_spec(self) -> FrameSpec:
        self.frame_spec()  # which refuses an empty table
        return self._stored.observation_spec()

    def observations(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        return self._stored.observations(values)

    def _find_frame_spec(self) -> FrameSpec:
        if self._is_empty and self._stored.is_tensor:
            raise TableError(
                f"Column {self.info.name!r} comes from {self.store.snapshot.location}, which has no rows.",
                remedy="Write some, or leave the column out of columns=.",
            )
        return self._stored.frame_spec()

    def _through(self, footprints: list[Footprint]) -> list[Footprint]:
        """Footprints in the joined table, as measured by the dataset's own frames."""

        def linked(measure: Callable[[Ranges], float]) -> Callable[[Ranges], float]:
            return lambda frames: measure(self._link.frames_for(frames))

        return [replace(each, measure=linked(each.measure)) for each in footprints]

    def footprints(self) -> list[Footprint]:
        if self._is_empty:
            return []
        return self._through(self._stored.footprints())

    def frame_entries(self, frames: Ranges) -> set[str]:
        if self._is_empty:
            return set()
        return self._stored.frame_entries(self._link.frames_for(frames))

    def prefetch(self, rows: np.ndarray) -> None:
        joined_rows = self._link.rows_for(rows)
        if len(joined_rows):
            splits = np.unique(containing(self._link.joined.split_bounds, joined_rows))
            self.store.prefetch(splits.tolist())
            self._stored.prefetch(joined_rows)

    def pad_value(self, value: object) -> object:
        self.frame_spec()  # which refuses an empty table
        return self._stored.pad_value(value)

    def _joined_hints(self, hints: ReadHints) -> ReadHints:
        upcoming = None
        if hints.upcoming is not None:
            upcoming = _UpcomingThrough(hints.upcoming, self.info.stored, self._link)
        return ReadHints(hints.pool, upcoming, hints.is_urgent)

    def _read_some(self, rows: np.ndarray, missing: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        """Slots that are `missing` have no row, and get None or zeros."""
        is_list = self.frame_spec().dtype is None
        if not missing.all():
            stand_in = rows[missing.argmin()]  # a row that is read anyway
        elif is_list:
            return Values([None] * len(rows))
        else:
            stand_in = self._link.joined.run_row[0]
        values = self._stored.read(np.where(missing, stand_in, rows), _either(missing, skip), hints)
        values.clear(missing)
        return values


class LookupColumn(JoinedColumn):
    """A frame without a row reads as a null does. `key_of` spells the key of a span of the link."""

    def __init__(self, info: ColumnInfo, stored: Column, link: Link, store: BlockStore, key_of: Callable[[int], str]):
        super().__init__(info, stored, link, store)
        self._key_of = key_of
        self._has_every_key = bool((link.targets >= 0).all())

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        targets = self._link.targets_of(rows)
        joined_hints = self._joined_hints(hints)
        if self._has_every_key or targets.min() >= 0:
            return self._stored.read(targets, skip, joined_hints)

        missing = targets < 0
        nulls = missing if skip is None else missing & ~skip
        if self._stored.masks_faults:
            return _also_masked(self._read_some(targets, missing, skip, joined_hints), nulls)
        if nulls.any() and self.frame_spec().dtype is not None:
            raise self._null_error(rows[nulls.argmax()])
        return self._read_some(targets, missing, skip, joined_hints)

    def _null_error(self, row: int) -> DataError:
        table = self.store.snapshot.location
        key = self._key_of(int(containing(self._link.bounds, row)))
        return self.info.error(
            row,
            f"the value is null, which a tensor cannot hold, since {table} has no row with {key}.",
            remedy=f'Add that row, or leave such frames out with where="{self.info.stored} IS NOT NULL".',
        )


@dataclass(frozen=True)
class Timing:
    """When a stream's column is read: the two tables' columns of times, and the seconds after each anchor."""

    anchor_times: Column
    stream_times: Column
    seconds: tuple[float, ...]


class StreamColumn(JoinedColumn):
    """It is given each anchor's row once for each of its `seconds`. `pad_values` are those of the dataset."""

    _link: StreamLink

    def __init__(
        self,
        info: ColumnInfo,
        stored: Column,
        link: StreamLink,
        store: BlockStore,
        timing: Timing,
        pad_values: Mapping[str, object],
    ):
        super().__init__(info, stored, link, store)
        self._timing = timing
        self._pad_values = pad_values
        self._has_pad_value = info.name in pad_values
        self._seconds = np.array(timing.seconds)

    def at_frames(self) -> Column:
        timing = replace(self._timing, seconds=(0.0,))
        return StreamColumn(self.info, self._stored, self._link, self.store, timing, self._pad_values)

    def _find_frame_spec(self) -> FrameSpec:
        frame_spec = super()._find_frame_spec()
        is_float = frame_spec.dtype is not None and frame_spec.dtype.is_floating_point
        can_interpolate = is_float and not self.extras
        if self._link.matcher.match == "linear" and not can_interpolate:
            raise ArgumentError(
                f'match="linear" is for floating point of one shape, and column {self.info.name!r} of '
                f"{self.store.snapshot.location} is {frame_spec}.",
                remedy=(
                    'Read it through a second Join with match="previous" or "nearest", and name the others in this '
                    "one's columns=."
                ),
            )
        return frame_spec

    def footprints(self) -> list[Footprint]:
        anchor_times = self._timing.anchor_times.footprints()
        stream_times = self._through(self._timing.stream_times.footprints())
        return [*super().footprints(), *anchor_times, *stream_times]

    @cached_property
    def _pad_frame(self) -> object:
        return self.pad_value(self._pad_values[self.info.name])

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        joined_hints = self._joined_hints(hints)
        keys = self._link.targets_of(rows)
        missing = keys < 0
        if missing.all():
            return self._padded(self._read_some(keys, missing, None, joined_hints), missing)

        matched = self._match(rows, keys, missing, hints, joined_hints)
        missing = _either(missing, matched.is_blank)
        is_pad = matched.is_pad | missing
        unused = is_pad if self._has_pad_value else missing  # padding shows the nearest sample, if nothing else

        samples = self._link.joined
        values = self._stored.read(samples.rows(matched.frames), unused, joined_hints)
        if matched.blend is not None:
            later_frames = matched.frames + (matched.blend > 0)
            later = self._stored.read(samples.rows(later_frames), unused, joined_hints)
            self._interpolate(values.data, later.data, matched.blend)
            values = _also_masked(values, later.masked)
        if missing.any():
            values.clear(missing)
        return self._padded(values, is_pad)

    def _interpolate(self, earlier: np.ndarray, later: np.ndarray, shares: np.ndarray) -> None:
        if self.frame_spec().dtype != torch.bfloat16:
            interpolate(earlier, later, shares)
            return
        wide_earlier, wide_later = (from_numpy(bits, torch.bfloat16).float() for bits in (earlier, later))
        interpolate(wide_earlier.numpy(), wide_later.numpy(), shares)
        earlier[...] = to_numpy(wide_earlier.bfloat16())

    def _match(
        self, rows: np.ndarray, keys: np.ndarray, missing: np.ndarray, hints: ReadHints, joined_hints: ReadHints
    ) -> Matched:
        """The sample for each slot. One whose key is `missing` gets that of another, whose rows are read anyway."""
        matcher = self._link.matcher
        windows = len(rows) // len(self._seconds)
        seconds = self._seconds[None].repeat(windows, axis=0).ravel()
        anchor_times = self._timing.anchor_times.read(rows, None, hints).data
        if missing.any():
            slots = np.where(missing, missing.argmin(), np.arange(len(rows)))
            keys = keys[slots]
            anchor_times = anchor_times[slots]
            seconds = seconds[slots]

        def times_of(frames: np.ndarray) -> np.ndarray:
            stored = self._timing.stream_times.read(self._link.joined.rows(frames), None, joined_hints)
            return matcher.stream_clock.nanoseconds(stored.data)

        return matcher.matches(keys, anchor_times, seconds, times_of)

    def _padded(self, values: Values, is_pad: np.ndarray) -> Values:
        if self._has_pad_value:
            values.overwrite(is_pad, self._pad_frame)
        return _also_masked(values, is_pad)


def _either(slots: np.ndarray, others: np.ndarray | None) -> np.ndarray:
    if others is None:
        return slots
    return np.logical_or(slots, others)


def _also_masked(values: Values, slots: np.ndarray | None) -> Values:
    if slots is None:
        return values
    return values._replace(masked=_either(slots, values.masked))
