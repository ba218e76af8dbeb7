"""What a read is told beside its rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...device.buffers import Allocator
from ...plan.windows import Upcoming


@dataclass(frozen=True)
class ReadHints:
    """None of it changes a result. The blank one serves for a look at a few rows."""

    pool: Allocator | None = None
    upcoming: Upcoming | None = None
    is_urgent: bool = False  # the trainer has nothing yet, so only what is asked for is to be decoded

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if self.pool is None:
            return np.empty(shape, dtype)
        return self.pool.allocate(shape, dtype)
