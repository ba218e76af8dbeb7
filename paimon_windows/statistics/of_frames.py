"""Statistics of a column over the frames of one or more datasets, streamed in float64."""

from __future__ import annotations

import io
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
import torch

from .. import arguments, tasks
from ..decode.images import CODEC_VERSIONS
from ..decode.options import EncodedImage
from ..digests import digest
from ..errors import ArgumentError
from ..plan.hashing import derive, hashes, permute
from ..plan.window_arguments import column_list
from ..store.hints import Reading
from ..reading.member import FilledMember
from ..reading.reader import Reader

# Quantiles come from a uniform sample of at most so many values a component, and so many in all.
SAMPLE_SIZE = 2**18
_SAMPLE_VALUES = 2**24
_LEROBOT_PERCENTILES = (1, 10, 50, 90, 99)


@dataclass(frozen=True)
class Summary:
    """Of observations with several components: a frame's numbers, or a pixel's channels."""

    frames: Any
    count: Any
    mean: np.ndarray
    squares: np.ndarray  # the sum of squared distances from the mean
    low: np.ndarray
    high: np.ndarray
    tickets: np.ndarray  # the sample is the observations that drew the lowest
    sample: np.ndarray

    def joined(self, other: Summary, size: int) -> Summary:
        count, shift = self.count + other.count, other.mean - self.mean
        tickets, sample = np.append(self.tickets, other.tickets), np.concatenate([self.sample, other.sample])
        kept = np.argpartition(tickets, size)[:size] if len(tickets) > size else slice(None)
        return Summary(
            self.frames + other.frames,
            count,
            self.mean + shift * (other.count / count),
            self.squares + other.squares + shift**2 * (self.count / count * other.count),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            tickets[kept],
            sample[kept],
        )


class Statistics:
    """float64 tensors with the shape of a frame or, for images, one value a channel.

    `count` is the frames measured, and `std` that of the population. `rank_error` is 0 if quantiles are exact.
    Otherwise `quantile(q)` lies, with 99% confidence, between the true quantiles `q ± rank_error`.
    """

    def __init__(self, summary: Summary, shape: tuple[int, ...], unit: float, is_image: bool = False):
        def tensor(values: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(values / unit).reshape(shape)

        is_constant = summary.low == summary.high
        self.count = int(summary.frames)
        self.mean = tensor(np.where(is_constant, summary.low, summary.mean))
        self.std = tensor(np.where(is_constant, 0, np.sqrt(summary.squares / summary.count)))
        self.min, self.max = tensor(summary.low), tensor(summary.high)
        self._sample = summary.sample / unit
        self._is_image = is_image
        is_whole = len(summary.sample) == summary.count
        self.rank_error = 0.0 if is_whole else math.sqrt(math.log(200) / (2 * len(summary.sample)))

    def quantile(self, q: float | Sequence[float]) -> torch.Tensor:
        """Interpolated linearly, as in NumPy. Several `q` add a leading axis."""
        levels = np.asarray(q, np.float64)
        if not ((levels >= 0) & (levels <= 1)).all():
            raise ArgumentError(f"q must be from 0 to 1, not {q!r}.")
        values = np.quantile(self._sample, levels, axis=0)
        for level, exact in ((0, self.min), (1, self.max)):
            values = np.where(levels[..., None] == level, exact.numpy().ravel(), values)
        return torch.from_numpy(values).reshape((*levels.shape, *self.mean.shape))

    def to_lerobot(self) -> dict[str, torch.Tensor]:
        """A column's entry in the `dataset_stats` of LeRobot's processors.

        It has `mean`, `std`, `min`, `max`, `count`, `q01`, `q10`, `q50`, `q90` and `q99`. The values of an image have
        the shape `(C, 1, 1)`, and those of a single number `(1,)`.
        """
        quantiles = self.quantile([percent / 100 for percent in _LEROBOT_PERCENTILES])
        values = {name: getattr(self, name) for name in ("mean", "std", "min", "max")}
        values |= {f"q{percent:02}": each for percent, each in zip(_LEROBOT_PERCENTILES, quantiles, strict=True)}
        shape = (-1, 1, 1) if self._is_image else self.mean.shape or (1,)
        # Copies, because LeRobot saves them with safetensors, which refuses tensors that share memory.
        shaped = {name: each.reshape(shape).clone() for name, each in values.items()}
        return shaped | {"count": torch.tensor([self.count])}

    def __repr__(self) -> str:
        values = {name: getattr(self, name).numpy() for name in ("mean", "std", "min", "max")}
        shown = ", ".join(f"{name}={np.array2string(each, precision=4, threshold=16)}" for name, each in values.items())
        return f"Statistics(count={self.count}, {shown})"


def statistics_of(
    reader: Reader, columns: Any, max_frames: Any, seed: Any, layouts: Mapping[str, str] | None
) -> dict[str, Statistics]:
    names, known = column_list(columns) or [], reader.members[0].spec.columns
    for name in names or [columns]:
        if (
            isinstance(name, str)
            and len({member.columns[name].form() if name in member.columns else None for member in reader.members}) > 1
        ):
            raise ArgumentError(
                f"Column {name!r} differs among the mixture's datasets before their transforms, so its statistics "
                "cannot be pooled. Take them from each of mixture.datasets."
            )
        arguments.require_column("stats", name, known)
    layouts = arguments.per_column("layouts", layouts, known)
    limit = math.inf if max_frames is None else arguments.integer("max_frames", max_frames, 1)
    return {name: _pooled(reader, name, limit, arguments.integer("seed", seed), layouts.get(name)) for name in names}


def _pooled(reader: Reader, name: str, limit: float, seed: int, layout: str | None) -> Statistics:
    members = reader.members
    shape, dtype = members[0].columns[name].form()
    if dtype is None or dtype.is_complex:
        raise ArgumentError(f"Column {name!r} does not hold real numbers or images, so it has no statistics.")
    if layout is None and isinstance(members[0].decoders.get(name), EncodedImage):
        layout = "CHW"
    if layout is not None and (not isinstance(layout, str) or len(layout) != len(shape)):
        raise ArgumentError(f'layouts["{name}"] must have a letter for each axis of a frame, {shape}, not {layout!r}.')
    if layout is not None:
        shape = (shape[layout.index("C")],) if "C" in layout else (1,)
    rate = 1.0 if layout is None else min(1.0, limit / sum(len(member.frames) for member in members))
    size = sample_size(shape)
    summaries = []
    for number, member in enumerate(members):
        options = member.decoders.get(name)
        key = digest(
            "stats",
            member.spec.original(name),
            repr(options),
            str(dtype),
            CODEC_VERSIONS,
            member.spec.time_key,
            member.spec.time_unit,
            rate,
            seed,
            number,
            layout,
            size,
        )
        stored = member.remembered(
            key, partial(_measure, reader, number, name, rate, derive(seed, number), layout, size)
        )
        summaries.append(Summary(**np.load(io.BytesIO(stored))))
    pooled = summaries[0]
    for summary in summaries[1:]:
        pooled = pooled.joined(summary, size)
    is_image = layout is not None
    return Statistics(pooled, shape, 255 if is_image and dtype == torch.uint8 else 1, is_image)


def sample_size(shape: Sequence[int]) -> int:
    return max(256, min(SAMPLE_SIZE, _SAMPLE_VALUES // math.prod(shape)))


def extended(total: Summary | None, frames: int, values: np.ndarray, key: int, size: int) -> Summary:
    """`total` with more frames, whose `values` are float64 `(components, observations)`."""
    tickets = hashes(key, np.arange(values.shape[1]) + (total.count if total else 0))
    drawn = tickets < total.tickets.max() if total and len(total.tickets) == size else slice(None)
    mean = values.mean(axis=1)
    squares = np.square(values - mean[:, None]).sum(axis=1)
    part = Summary(frames, len(tickets), mean, squares, values.min(1), values.max(1), tickets[drawn], values.T[drawn])
    return part if total is None else total.joined(part, size)


def _measure(reader: Reader, number: int, name: str, rate: float, key: int, layout: str | None, size: int) -> bytes:
    total: Summary | None = None
    for frames, values in _observations(reader.members[number], reader.reading(number, name), name, rate, key, layout):
        total = extended(total, frames, values, key, size)
    if total is None:
        raise ArgumentError(
            f"Every measured frame of column {name!r} is corrupt or unmatched, so it has no statistics."
        )
    sink = io.BytesIO()
    np.savez(sink, **{field.name: getattr(total, field.name) for field in fields(total)})
    return sink.getvalue()


def _observations(
    member: FilledMember, reading: Reading, name: str, rate: float, key: int, layout: str | None
) -> Iterator[tuple[int, np.ndarray]]:
    """Chunks as their number of frames, and float64 `(components, observations)`."""
    index, column = member.frames, member.columns[name].at_frames()
    dtype, step = column.form().dtype, column.chunk_rows()
    count = max(1, round(rate * len(index)))
    chunks: Iterable[np.ndarray] = index.stored_rows(step)
    if rate < 1:
        chunks = np.array_split(np.sort(index.rows(permute(np.arange(count), len(index), key))), -(-count // step))
    with tasks.progress(f"Measuring {name}", count, "frames") as bar:
        for rows in chunks:
            data, masked = column.read(rows, None, reading)
            bar.update(len(rows))
            if masked is not None:
                data, rows = data[~masked], rows[~masked]
            if not len(rows):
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
            yield len(rows), np.ascontiguousarray(data, np.float64).reshape(len(data), -1)
