"""Statistics as users get them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch

from ...errors import ArgumentError
from ...table.statistics.accumulator import Accumulator, quantiles
from ...table.statistics.entries import QUANTILES

# Quantiles come from a uniform sample of at most so many values a component, and so many in all.
SAMPLE_SIZE = 2**18
_SAMPLE_VALUES = 2**24
_LEAST_SAMPLE_SIZE = 256
_CONFIDENCE_FACTOR = math.log(200)  # for 99%, in the inequality of Dvoretzky, Kiefer and Wolfowitz


def sample_size(shape: Sequence[int]) -> int:
    """How many observations of that shape are kept for the quantiles."""
    fitting = _SAMPLE_VALUES // math.prod(shape)
    return max(_LEAST_SAMPLE_SIZE, min(SAMPLE_SIZE, fitting))


class Statistics:
    """float64 tensors with the shape of a frame or, for images, one value a channel.

    `count` is the frames measured, and `std` that of the population. `rank_error` is 0 if quantiles are exact.
    Otherwise `quantile(q)` lies, with 99% confidence, between the true quantiles `q ± rank_error`.
    """

    def __init__(self, measured: Accumulator, shape: tuple[int, ...], unit: float, is_image: bool = False):
        def tensor(values: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(values / unit).reshape(shape)

        moments = measured.moments
        assert moments is not None
        self.count = measured.frames
        self.mean = tensor(moments.mean)
        self.std = tensor(moments.std)
        self.min = tensor(moments.low)
        self.max = tensor(moments.high)
        self._sample = measured.sample.values / unit
        self._is_image = is_image
        self.rank_error = 0.0
        if len(self._sample) < moments.count:
            self.rank_error = math.sqrt(_CONFIDENCE_FACTOR / (2 * len(self._sample)))

    def quantile(self, q: float | Sequence[float]) -> torch.Tensor:
        """Interpolated linearly, as in NumPy. Several `q` add a leading axis."""
        levels = np.asarray(q, np.float64)
        if not ((levels >= 0) & (levels <= 1)).all():
            raise ArgumentError(f"q must be from 0 to 1, not {q!r}.", remedy="Give 0.99 for the 99th percentile.")
        values = quantiles(self._sample, levels)
        # The sample may lack the extremes, which are known exactly.
        for level, exact in ((0, self.min), (1, self.max)):
            values = np.where(levels[..., None] == level, exact.numpy().ravel(), values)
        return torch.from_numpy(values).reshape((*levels.shape, *self.mean.shape))

    def to_lerobot(self) -> dict[str, torch.Tensor]:
        """A column's entry in the `dataset_stats` of LeRobot's processors.

        It has `mean`, `std`, `min`, `max`, `count`, `q01`, `q10`, `q50`, `q90` and `q99`. The values of an image have
        the shape `(C, 1, 1)`, and those of a single number `(1,)`.
        """
        values = self._moments()
        values.update(zip(QUANTILES, self.quantile(list(QUANTILES.values())), strict=True))
        shape = tuple(self.mean.shape) or (1,)
        if self._is_image:
            shape = (-1, 1, 1)
        # Copies, because LeRobot saves them with safetensors, which refuses tensors that share memory.
        entry = {name: each.reshape(shape).clone() for name, each in values.items()}
        entry["count"] = torch.tensor([self.count])
        return entry

    def _moments(self) -> dict[str, torch.Tensor]:
        return {"mean": self.mean, "std": self.std, "min": self.min, "max": self.max}

    def __repr__(self) -> str:
        shown = [f"count={self.count}"]
        for name, values in self._moments().items():
            shown.append(f"{name}={np.array2string(values.numpy(), precision=4, threshold=16)}")
        return f"Statistics({', '.join(shown)})"
