"""`Cache`: where the local cache is, how large it may grow, and whether it keeps decoded frames."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Literal

from .. import arguments
from ..errors import ArgumentError


@dataclass(frozen=True)
class Cache:
    """Settings of the local cache. They change speed, never results.

    Args:
        directory: Where the cache makes its private folder. By default, the user's cache directory.
        max_bytes: The most it may hold, all processes together. 0 turns it off. By default, half of the free disk,
            or up to 30 GB where that is more.
        decoded: Whether to keep decoded frames. `"auto"` does where that is faster than decoding them.
    """

    directory: str | os.PathLike[str] | None = None
    max_bytes: int | None = None
    decoded: bool | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        is_path = isinstance(self.directory, str | os.PathLike | None)
        if not is_path or "://" in str(self.directory):
            raise ArgumentError(
                f"The cache directory must be a local path, not {self.directory!r}.",
                remedy="Name a folder on this machine's disk, or leave it out.",
            )
        if self.max_bytes is not None:
            whole = int(arguments.finite("max_bytes", self.max_bytes))
            object.__setattr__(self, "max_bytes", arguments.integer("max_bytes", whole, 0))
        arguments.choice("decoded", self.decoded, ("auto", True, False))
        if self.decoded != "auto":
            object.__setattr__(self, "decoded", bool(self.decoded))
