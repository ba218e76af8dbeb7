"""The count, mean, spread and range of some observations, in float64. Those of two parts give those of the whole."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Moments:
    """Each array has the shape of one observation, such as a frame's numbers or a pixel's channels.

    A NaN or an infinity spreads to the results, as it does in NumPy.
    """

    count: int
    centre: np.ndarray  # the mean, as rounding has left it
    squares: np.ndarray  # the sum of squared distances from the mean
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, observations: np.ndarray) -> Moments:
        """Of one or more observations, along the first axis. It is quickest if that axis is contiguous."""
        values = np.asarray(observations, np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            centre = values.mean(axis=0)
            squares = np.square(values - centre).sum(axis=0)
        return cls(len(values), centre, squares, values.min(axis=0), values.max(axis=0))

    def joined(self, other: Moments) -> Moments:
        count = self.count + other.count
        with np.errstate(invalid="ignore", over="ignore"):
            shift = other.centre - self.centre
            centre = self.centre + shift * (other.count / count)
            # An infinite mean stays infinite, where the shift would turn it into a NaN.
            centre = np.where(np.isfinite(shift), centre, self.centre + other.centre)
            squares = self.squares + other.squares + shift**2 * (self.count / count * other.count)
        return Moments(count, centre, squares, np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def standing_for(self, count: int) -> Moments:
        """The same mean and spread with another weight, as when some pixels stand for an episode's frames."""
        return replace(self, count=count, squares=self.squares * (count / self.count))

    @property
    def mean(self) -> np.ndarray:
        """That of a constant is exactly the constant."""
        return np.where(self.low == self.high, self.low, self.centre)

    @property
    def std(self) -> np.ndarray:
        """Of the population. That of a constant is exactly 0."""
        return np.where(self.low == self.high, 0, np.sqrt(self.squares / self.count))
