"""Statistics as users get them, and the running summary that they come from, which is streamed in float64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...errors import ArgumentError
from ...plan.hashing import hashes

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
