"""How large a file of labels may be. A small file can stand for far more rows than memory holds."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ...errors import ArgumentError

MOST_BYTES = 256 << 20
MOST_UNPACKED_BYTES = 1 << 30
CELL_BYTES = 8
# So many rows are read even if the table has fewer, since the error can then name one that is unknown or given twice.
_ROWS_ALWAYS_READ = 1_000_000


@dataclass(frozen=True)
class FileLimits:
    path: Path
    frames: int  # the most that the table has

    def check_file(self) -> None:
        if self.path.stat().st_size > MOST_BYTES:
            raise self._too_large(f"is over {MOST_BYTES >> 20} MB")

    def check_unpacked(self, size: int) -> None:
        if size > MOST_UNPACKED_BYTES:
            raise self._too_large(f"unpacks to over {MOST_UNPACKED_BYTES >> 20:,} MB")

    def check_rows(self, rows: int) -> None:
        if rows > max(self.frames, _ROWS_ALWAYS_READ):
            raise ArgumentError(
                f"{self.path} has more rows than the table has frames, so some are unknown or given twice. Nothing "
                "was changed.",
                remedy="Give each episode or frame one row.",
            )

    def _too_large(self, fault: str) -> ArgumentError:
        return ArgumentError(f"{self.path} {fault}.", remedy="Divide it, or pass its rows to set_labels.")
