"""Stored times as whole nanoseconds, so that they compare exactly whatever their type."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# With these limits, the difference of any two times fits in int64.
MAX_NANOSECONDS = 45 * 10**17
MAX_DELTA_SECONDS = 10**7


@dataclass(frozen=True)
class Clock:
    """A column of times: its name, the NumPy dtype that it is read as, and its unit."""

    column: str
    dtype: str
    unit: str

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    def is_valid(self, values: np.ndarray) -> np.ndarray:
        limit = np.int64(MAX_NANOSECONDS // UNITS[self.unit])
        return np.asarray((values >= -limit) & (values <= limit))

    def nanoseconds(self, values: np.ndarray) -> np.ndarray:
        whole, rest = self.parts(values)
        if not self.is_float:
            return whole
        return whole + np.floor(rest + 0.5).astype(np.int64)

    def parts(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """Nanoseconds as an int64 and a small float to add to it, since a float64 alone would lose digits."""
        if not self.is_float:
            return values.astype(np.int64, copy=False) * UNITS[self.unit], 0.0
        exact = values.astype(np.float64, copy=False)
        seconds = np.trunc(exact)
        return seconds.astype(np.int64) * 10**9, (exact - seconds) * 1e9

    def blur(self, nanoseconds: np.ndarray) -> np.ndarray | float:
        """How many nanoseconds the time that was meant may lie from a stored one of about that size."""
        if not self.is_float:
            return 0.0
        return np.spacing(np.abs(nanoseconds / 1e9).astype(self.dtype)).astype(np.float64) * 0.5e9

    def spell(self, nanoseconds: int) -> str:
        """The time as it is stored."""
        if self.is_float:
            return f"{self.column}={np.dtype(self.dtype).type(nanoseconds / 10**9)!s}"
        return f"{self.column}={nanoseconds // UNITS[self.unit]}"
