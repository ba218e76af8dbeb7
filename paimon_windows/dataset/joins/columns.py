"""Columns of joined tables. Each takes rows of the dataset's own table, and finds those of the other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...cache.demands import Footprint
from ...cache.store.blocks import BlockStore
from ...cache.store.hints import ReadHints
from ...errors import ArgumentError, TableError
from ...plan.frames import Ranges, containing
from ...plan.links import Link, StreamLink
from ...plan.windows import Upcoming
from ...table.index.streams import interpolate
from ..columns.base import Column, ColumnInfo, FrameSpec, Values


@dataclass(frozen=True)
class _UpcomingThrough:
    upcoming: Upcoming
    column: str
    link: Link

    def rows(self, column: str) -> tuple[np.ndarray, float]:
        rows, share = self.upcoming.rows(self.column)
        return self.link.rows_for(rows), share


class JoinedColumn(Column):
    def __init__(self, info: ColumnInfo, stored: Column, link: Link, store: BlockStore):
        super().__init__(info)
        self._stored = stored
        self._link = link
        self.store = store
        self.is_tensor, self.is_image, self.is_slow = stored.is_tensor, stored.is_image, stored.is_slow
        self.extras = stored.extras

    @property
    def stored(self) -> Column:
        return self._stored

    def decoding(self) -> list[Any] | None:
        return self._stored.decoding()

    def observation_spec(self) -> FrameSpec:
        self.frame_spec()
        return self._stored.observation_spec()

    def observations(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        return self._stored.observations(values)

    def _find_frame_spec(self) -> FrameSpec:
        if not len(self._link.joined) and self._stored.is_tensor:
            raise TableError(
                f"Column {self.info.name!r} comes from {self.store.snapshot.location}, which has no rows.",
                remedy="Write some, or leave the column out of columns=.",
            )
        return self._stored.frame_spec()

    def _through(self, footprints: list[Footprint]) -> list[Footprint]:
        def linked(measure: Callable[[Ranges], float]) -> Callable[[Ranges], float]:
            return lambda frames: measure(self._link.frames_for(frames))

        return [replace(each, measure=linked(each.measure)) for each in footprints]

    def footprints(self) -> list[Footprint]:
        return self._through(self._stored.footprints()) if len(self._link.joined) else []

    def frame_entries(self, frames: Ranges) -> set[str]:
        return self._stored.frame_entries(self._link.frames_for(frames)) if len(self._link.joined) else set()

    def prefetch(self, rows: np.ndarray) -> None:
        if len(rows := self._link.rows_for(rows)):
            self.store.prefetch(np.unique(containing(self._link.joined.split_bounds, rows)).tolist())
            self._stored.prefetch(rows)

    def pad_value(self, value: Any) -> Any:
        self.frame_spec()
        return self._stored.pad_value(value)

    def _over_there(self, hints: ReadHints) -> ReadHints:
        upcoming = hints.upcoming and _UpcomingThrough(hints.upcoming, self.info.stored, self._link)
        return ReadHints(hints.pool, upcoming, hints.is_urgent)

    def _read_some(self, rows: np.ndarray, missing: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        """Slots that are `missing` have no row, and get None or zeros."""
        is_list = self.frame_spec().dtype is None
        if is_list and missing.all():
            return Values([None] * len(rows))
        at_hand = self._link.joined.run_row[0] if missing.all() else rows[missing.argmin()]
        values = self._stored.read(np.where(missing, at_hand, rows), missing if skip is None else missing | skip, hints)
        values.overwrite(missing, None if is_list else 0)
        return values


class LookupColumn(JoinedColumn):
    """A frame without a row reads as a null does. `key_of` spells the key of a span of the link."""

    def __init__(self, info: ColumnInfo, stored: Column, link: Link, store: BlockStore, key_of: Callable[[int], str]):
        super().__init__(info, stored, link, store)
        self._key_of = key_of
        self._is_total = bool((link.targets >= 0).all())

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        targets, hints = self._link.targets_of(rows), self._over_there(hints)
        if self._is_total or targets.min() >= 0:
            return self._stored.read(targets, skip, hints)
        nulls = targets < 0 if skip is None else (targets < 0) & ~skip
        if nulls.any() and self.frame_spec().dtype is not None and not self._stored.masks_faults:
            row = rows[nulls.argmax()]
            raise self.info.error(
                row,
                f"the value is null, which a tensor cannot hold, since {self.store.snapshot.location} has no row "
                f"with {self._key_of(int(containing(self._link.bounds, row)))}. Add that row, or leave such frames "
                f'out with where="{self.info.stored} IS NOT NULL".',
            )
        values = self._read_some(targets, targets < 0, skip, hints)
        return _also_masked(values, nulls) if self._stored.masks_faults else values


@dataclass(frozen=True)
class Timing:
    """When a stream's column is read: the two tables' columns of times, and the seconds after each anchor."""

    anchor_times: Column
    stream_times: Column
    seconds: tuple[float, ...]


class StreamColumn(JoinedColumn):
    """It is given each anchor's row once for each of its `seconds`. `pad` has its pad value, if there is one."""

    _link: StreamLink

    def __init__(
        self, info: ColumnInfo, stored: Column, link: StreamLink, store: BlockStore, timing: Timing, pad: Sequence[Any]
    ):
        super().__init__(info, stored, link, store)
        self._timing = timing
        self._pad = pad
        self._seconds = np.array(timing.seconds)

    def at_frames(self) -> Column:
        timing = replace(self._timing, seconds=(0.0,))
        return StreamColumn(self.info, self._stored, self._link, self.store, timing, self._pad)

    def _find_frame_spec(self) -> FrameSpec:
        frame_spec = super()._find_frame_spec()
        if self._link.matcher.match == "linear" and (
            self.extras or not (frame_spec.dtype and frame_spec.dtype.is_floating_point)
        ):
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
        times = [*self._timing.anchor_times.footprints(), *self._through(self._timing.stream_times.footprints())]
        return [*super().footprints(), *times]

    @cached_property
    def _pad_frame(self) -> Any:
        return self.pad_value(self._pad[0])

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        link, timing, there = self._link, self._timing, self._over_there(hints)
        keys = link.targets_of(rows)
        missing = keys < 0
        if missing.all():
            return self._padded(self._read_some(keys, missing, None, there), missing)
        seconds = self._seconds[None].repeat(len(rows) // len(self._seconds), axis=0).ravel()
        anchor_times = timing.anchor_times.read(rows, None, hints).data
        if missing.any():  # those slots follow another, whose rows are read anyway
            slots = np.where(missing, missing.argmin(), np.arange(len(rows)))
            keys, anchor_times, seconds = keys[slots], anchor_times[slots], seconds[slots]

        def times_of(frames: np.ndarray) -> np.ndarray:
            stored = timing.stream_times.read(link.joined.rows(frames), None, there).data
            return link.matcher.stream_clock.nanoseconds(stored)

        frames, is_pad, blend, is_blank = link.matcher.matches(keys, anchor_times, seconds, times_of)
        if is_blank is not None:
            missing |= is_blank
        is_pad |= missing
        skip = is_pad if self._pad else missing
        values = self._stored.read(link.joined.rows(frames), skip, there)
        if blend is not None:
            later = self._stored.read(link.joined.rows(frames + (blend > 0)), skip, there)
            interpolate(values.data, later.data, blend)
            values = _also_masked(values, later.masked)
        if missing.any():
            values.overwrite(missing, None if isinstance(values.data, list) else 0)
        return self._padded(values, is_pad)

    def _padded(self, values: Values, is_pad: np.ndarray) -> Values:
        if self._pad:
            values.overwrite(is_pad, self._pad_frame)
        return _also_masked(values, is_pad)


def _also_masked(values: Values, slots: np.ndarray | None) -> Values:
    if slots is None:
        return values
    return values._replace(masked=slots if values.masked is None else slots | values.masked)
