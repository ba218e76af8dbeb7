"""What a read is told beside its rows, and what a store tells the cache's policy in return."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..cache.policy import Policy, Tier
from ..device.buffers import Allocator
from ..plan.frames import Ranges
from ..plan.windows import Upcoming


@dataclass(frozen=True)
class Reading:
    """None of it changes a result. The blank one serves for a look at a few rows."""

    policy: Policy = field(default_factory=Policy)
    pool: Allocator | None = None
    upcoming: Upcoming | None = None
    is_urgent: bool = False  # the trainer has nothing yet, so only what is asked for is to be decoded

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return np.empty(shape, dtype) if self.pool is None else self.pool.allocate(shape, dtype)


@dataclass(frozen=True)
class Footprint:
    """One owner's entries. `measure` gives about the bytes of disk that they take for some frames."""

    owner: str
    tier: Tier
    measure: Callable[[Ranges], float]
    is_whole_splits: bool = False
