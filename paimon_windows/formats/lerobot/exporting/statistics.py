"""LeRobot's statistics of a feature: of each episode, and of all of them in bounded memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....writing.appends.statistics import moments, pooled

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_KEPT_NUMBERS = 1 << 22  # of a feature. Its quantiles are exact up to there, and otherwise those of a random sample
_KEPT_PIXELS = 1 << 18
_MOST_COMPONENTS = 4096  # of a larger array, only those of the last axis are told apart


class FeatureSummary:
    """Of one feature of `frames` frames. A camera's is of the pixels of some frames, which stand for their episode."""

    def __init__(self, frames: int, is_camera: bool):
        self._frames, self._is_camera = frames, is_camera
        self._so_far: list[dict[str, Any]] = []
        self._kept: list[np.ndarray] = []
        self._random = np.random.default_rng(0)

    def add(self, values: np.ndarray, frames: int) -> dict[str, Any]:
        """Returns those of one episode, given its values along the first axis. If it has none, they are zeros."""
        if math.prod(values.shape[1:]) > _MOST_COMPONENTS:
            values = values.reshape(-1, values.shape[-1])
        if not frames:
            values = np.zeros((1, *values.shape[1:]))
        found = moments(values) | {"count": [frames]}
        if frames:
            self._so_far = [pooled([*self._so_far, {"all": found}], [])]
            room = _KEPT_PIXELS if self._is_camera else _KEPT_NUMBERS // values[0].size
            share = math.ceil(room * frames / self._frames)
            is_sampled = self._is_camera or share < len(values)
            chosen = self._random.choice(len(values), share, self._is_camera) if is_sampled else slice(None)
            self._kept.append(np.array(values[chosen]))
        return found | _quantiles(values)

    def total(self) -> dict[str, Any]:
        return dict(self._so_far[0]["all"]) | _quantiles(np.concatenate(self._kept))


def _quantiles(values: np.ndarray) -> dict[str, Any]:
    with np.errstate(invalid="ignore", over="ignore"):
        found = np.quantile(values.astype(np.float64), list(_QUANTILES.values()), axis=0)
    return dict(zip(_QUANTILES, found.tolist(), strict=True))
