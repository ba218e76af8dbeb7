"""Statistics of a column over the frames of one or more datasets."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from ... import arguments, runtime
from ...cache.plan import CachePlan
from ...cache.store.hints import ReadHints
from ...digests import digest
from ...errors import ArgumentError
from ...plan.hashing import derive, permute
from ...plan.window_arguments import column_list
from ...table.statistics.accumulator import Accumulator
from ..reader.member import FilledMember
from ..reader.reader import Reader
from .summary import Statistics, sample_size


def statistics_of(
    reader: Reader, columns: Any, max_frames: Any, seed: Any, layouts: Mapping[str, str] | None
) -> dict[str, Statistics]:
    names, known = column_list(columns) or [], reader.members[0].spec.columns
    for name in names or [columns]:
        alike = [member.columns.get(name) for member in reader.members] if isinstance(name, str) else []
        if len({column and column.observation_spec() for column in alike}) > 1:
            raise ArgumentError(
                f"Column {name!r} differs among the mixture's datasets before their transforms, so its statistics "
                "cannot be pooled.",
                remedy="Take them from each of mixture.datasets.",
            )
        arguments.require_column("stats", name, known)
    layouts = arguments.per_column("layouts", layouts, known)
    limit = math.inf if max_frames is None else arguments.integer("max_frames", max_frames, 1)
    return {name: _pooled(reader, name, limit, arguments.integer("seed", seed), layouts.get(name)) for name in names}


def cache_plan_for(reader: Reader, member: FilledMember, column: str) -> CachePlan:
    """To make a plan takes a look at every column, which is not worth it for a column of plain values."""
    return reader.demands.unscheduled if column in member.decoders else CachePlan()


def _pooled(reader: Reader, name: str, limit: float, seed: int, layout: str | None) -> Statistics:
    members = reader.members
    shape, dtype = members[0].columns[name].observation_spec()
    if dtype is None or dtype.is_complex:
        raise ArgumentError(f"Column {name!r} does not hold real numbers or images, so it has no statistics.")
    if layout is None and members[0].columns[name].is_image:
        layout = "CHW"
    if layout is not None and (not isinstance(layout, str) or len(layout) != len(shape)):
        raise ArgumentError(f'layouts["{name}"] must have a letter for each axis of a frame, {shape}, not {layout!r}.')
    if layout is not None:
        shape = (shape[layout.index("C")],) if "C" in layout else (1,)
    rate = 1.0 if layout is None else min(1.0, limit / sum(len(member.frames) for member in members))
    size = sample_size(shape)
    pooled = Accumulator(size)
    for number, member in enumerate(members):
        spec, column = member.spec, member.columns[name]
        values = spec.original(name), column.decoding(), column.stored.masks_faults, str(dtype)
        key = digest("stats", values, spec.time_key, spec.time_unit, rate, seed, number, layout, size)
        measure = partial(_measure, member, name, rate, derive(seed, number), layout, size)
        with cache_plan_for(reader, member, name).followed():
            stored = (
                measure()
                if member.cache is None or column.decoding() is None
                else member.cache.remembered(key, member.content(), measure)
            )
        pooled.add_bytes(stored)
    is_image = layout is not None
    return Statistics(pooled, shape, 255 if is_image and dtype == torch.uint8 else 1, is_image)


def _measure(member: FilledMember, name: str, rate: float, key: int, layout: str | None, size: int) -> bytes:
    total = Accumulator(size, key)
    for frames, values in _observations(member, name, rate, key, layout):
        total.add(values.T, frames)
    if total.moments is None:
        raise ArgumentError(
            f"Every measured frame of column {name!r} is corrupt, unmatched or empty, so it has no statistics."
        )
    return total.to_bytes()


def _observations(
    member: FilledMember, name: str, rate: float, key: int, layout: str | None
) -> Iterator[tuple[int, np.ndarray]]:
    """Chunks as their number of frames, and float64 `(components, observations)`."""
    index, column = member.frames, member.columns[name].at_frames()
    dtype, step = column.frame_spec().dtype, column.chunk_rows()
    count = max(1, round(rate * len(index)))
    chunks: Iterable[np.ndarray] = index.stored_rows(step)
    if rate < 1:
        chunks = np.array_split(np.sort(index.rows(permute(np.arange(count), len(index), key))), -(-count // step))
    with runtime.progress(f"Measuring {name}", count, "frames") as bar:
        for rows in chunks:
            values = column.read(rows, None, ReadHints())
            bar.update(len(rows))
            (data, slots), frames = column.observations(values), len(rows)
            if (masked := values.masked) is not None:
                data, slots, frames = data[~masked[slots]], slots[~masked[slots]], frames - int(masked.sum())
            if not len(rows := rows[slots]):
                yield frames, np.empty(0)
                continue
            data = torch.from_numpy(data).view(dtype).double().numpy() if dtype == torch.bfloat16 else data
            if data.dtype.kind == "f" and not (finite := np.isfinite(data).reshape(len(rows), -1).all(axis=1)).all():
                raise column.info.error(
                    rows[finite.argmin()],
                    "the frame holds a NaN or an infinity, which would spoil every statistic. "
                    "Repair it, or leave it out with where= or episodes=.",
                )
            if layout is None:
                data = data.reshape(len(rows), -1).T
            else:
                data = np.moveaxis(data, 1 + layout.index("C"), 0) if "C" in layout else data[None]
            yield frames, np.ascontiguousarray(data, np.float64).reshape(len(data), -1)
