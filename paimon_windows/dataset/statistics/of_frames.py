"""Statistics of a column over the frames of one or more datasets."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ... import arguments, runtime
from ...cache.active_policies import CachePolicies
from ...cache.store.hints import ReadHints
from ...digests import digest
from ...errors import ArgumentError
from ...plan.hashing import derive, permute
from ...plan.window_arguments import column_list
from ...table.statistics.accumulator import Accumulator
from ..columns.base import Column
from ..reader.member import FilledMember
from ..reader.reader import Reader
from .summary import Statistics, sample_size


def statistics_of(
    reader: Reader,
    columns: str | Iterable[str],
    max_frames: int | None,
    seed: int,
    layouts: Mapping[str, str] | None,
) -> dict[str, Statistics]:
    known = reader.members[0].spec.columns
    names = column_list(columns) or []
    if not names:
        arguments.require_column("stats", columns, known)  # whose error lists the columns
    for name in names:
        _require_alike(reader.members, name)
        arguments.require_column("stats", name, known)
    layouts = arguments.per_column("layouts", layouts, known)
    limit = math.inf
    if max_frames is not None:
        limit = arguments.integer("max_frames", max_frames, 1)
    seed = arguments.integer("seed", seed)
    return {name: _pooled(reader, name, limit, seed, layouts.get(name)) for name in names}


def cache_plan_for(reader: Reader, member: FilledMember, column: str) -> CachePolicies:
    """To make a plan takes a look at every column, which is not worth it for a column of plain values."""
    if column in member.decoders:
        return reader.demands.unscheduled
    return CachePolicies()


def _require_alike(members: Sequence[FilledMember], name: object) -> None:
    if not isinstance(name, str):
        return
    observation_specs = set()
    for member in members:
        column = member.columns.get(name)
        observation_specs.add(column.observation_spec() if column else None)
    if len(observation_specs) > 1:
        raise ArgumentError(
            f"Column {name!r} differs among the mixture's datasets before their transforms, so its statistics "
            "cannot be pooled.",
            remedy="Take them from each of mixture.datasets.",
        )


def _pooled(reader: Reader, name: str, limit: float, seed: int, layout: str | None) -> Statistics:
    """Images are measured for each channel, and on `limit` frames. Other columns for each component, on all frames."""
    column = reader.members[0].columns[name]
    shape, dtype = column.observation_spec()
    if dtype is None or dtype.is_complex:
        raise ArgumentError(
            f"Column {name!r} does not hold real numbers or images, so it has no statistics.", remedy="Leave it out."
        )
    if layout is None and column.is_image:
        layout = "CHW"
    rate = 1.0
    if layout is not None:
        shape = (_channels(name, shape, layout),)
        rate = min(1.0, limit / sum(len(member.frames) for member in reader.members))

    size = sample_size(shape)
    pooled = Accumulator(size)
    for number, member in enumerate(reader.members):
        with cache_plan_for(reader, member, name).followed():
            pooled.add_bytes(_Measurement(member, number, name, rate, seed, layout, size).result())

    is_image = layout is not None
    scale = 255 if is_image and dtype == torch.uint8 else 1
    return Statistics(pooled, shape, scale, is_image)


def _channels(name: str, shape: tuple[int, ...], layout: object) -> int:
    if not isinstance(layout, str) or len(layout) != len(shape):
        raise ArgumentError(
            f'layouts["{name}"] must have a letter for each axis of a frame, {shape}, not {layout!r}.',
            remedy='Spell it as "HW", "CHW" or "HWC".',
        )
    if "C" not in layout:
        return 1
    return shape[layout.index("C")]


@dataclass(frozen=True)
class _Measurement:
    """Of one column of one member."""

    member: FilledMember
    number: int  # of the member
    name: str
    rate: float  # the share of the frames that is measured
    seed: int
    layout: str | None  # the axes of an image
    sample_size: int

    def result(self) -> bytes:
        """An accumulator's state, from the cache if it may be kept there."""
        member = self.member
        column = member.columns[self.name]
        if member.cache is None or column.decoding() is None:
            return self._measure()
        spec = member.spec
        dtype = column.observation_spec().dtype
        values = (spec.original(self.name), column.decoding(), column.stored.masks_faults, str(dtype))
        settings = (self.rate, self.seed, self.number, self.layout, self.sample_size)
        key = digest("stats", values, spec.time_key, spec.time_unit, *settings)
        return member.cache.remembered(key, member.content(), self._measure)

    def _measure(self) -> bytes:
        column = self.member.columns[self.name].at_frames()
        key = derive(self.seed, self.number)
        count = max(1, round(self.rate * len(self.member.frames)))
        total = Accumulator(self.sample_size, key)
        with runtime.progress(f"Measuring {self.name}", count, "frames") as bar:
            for rows in self._chunks(count, column.chunk_rows(), key):
                observations, frames = _observations(column, rows)
                bar.update(len(rows))
                total.add(_by_component(observations, self.layout).T, frames)
        if total.moments is None:
            raise ArgumentError(
                f"Every measured frame of column {self.name!r} is corrupt, unmatched or empty, so it has no "
                "statistics.",
                remedy="Leave it out, or select episodes that have it.",
            )
        return total.to_bytes()

    def _chunks(self, count: int, chunk_rows: int, key: int) -> Iterable[np.ndarray]:
        """The rows of `count` frames, in the order in which they are stored."""
        frames = self.member.frames
        if self.rate == 1:
            return frames.stored_rows(chunk_rows)
        chosen = permute(np.arange(count), len(frames), key)
        return np.array_split(np.sort(frames.rows(chosen)), math.ceil(count / chunk_rows))


def _observations(column: Column, rows: np.ndarray) -> tuple[np.ndarray, int]:
    """What those rows add to the statistics, along a first axis, and how many of them count as frames."""
    values = column.read(rows, None, ReadHints())
    data, slots = column.observations(values)
    frames = len(rows)
    if values.masked is not None:
        counts = ~values.masked[slots]
        data = data[counts]
        slots = slots[counts]
        frames -= int(values.masked.sum())
    if not len(slots):
        return np.empty(0), frames

    if column.frame_spec().dtype == torch.bfloat16:  # which NumPy holds as its bits
        data = torch.from_numpy(data).view(torch.bfloat16).double().numpy()
    if data.dtype.kind == "f":
        is_finite = np.isfinite(data).reshape(len(slots), -1).all(axis=1)
        if not is_finite.all():
            raise column.info.error(
                rows[slots[is_finite.argmin()]],
                "the frame holds a NaN or an infinity, which would spoil every statistic.",
                remedy="Repair it, or leave it out with where= or episodes=.",
            )
    return data, frames


def _by_component(data: np.ndarray, layout: str | None) -> np.ndarray:
    """As contiguous float64 `(components, observations)`, which sums fastest. Each pixel of an image is observed."""
    if not len(data):
        return data
    if layout is None:
        data = data.reshape(len(data), -1).T
    elif "C" in layout:
        data = np.moveaxis(data, 1 + layout.index("C"), 0)
    else:
        data = data[None]
    return np.ascontiguousarray(data, np.float64).reshape(len(data), -1)
