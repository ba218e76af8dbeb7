"""What is known of a video once it is indexed, in a form that the cache can keep."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..options import Unreadable


class Unproved(Exception):
    """A video's packets turn out not to be its frames, so it has to be indexed by checksums."""


class VideoFile(Protocol):
    length: int
    is_remote: bool

    def read(self, start: int, stop: int) -> bytes | memoryview: ...

    def peek(self, start: int, stop: int) -> bytes | memoryview:
        """The same, for a few bytes whose neighbours are not wanted."""


@dataclass(frozen=True)
class VideoIndex:
    """`arrays["starts"]` has the first frame of each group of pictures, and then the number of frames.

    `facts` has `kind`, `pixels` and `orientation`. What else the two hold is up to the kind.
    """

    facts: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def __len__(self) -> int:
        return int(self.arrays["starts"][-1])

    def group_of(self, frame: int) -> int:
        if frame >= len(self):
            raise Unreadable(
                f"it points to frame {frame} of a video that has {len(self)}. Write the table again with the whole "
                "video, or leave the row out with where=."
            )
        return int(self.arrays["starts"].searchsorted(frame, "right")) - 1

    def frames_of(self, group: int) -> range:
        return range(*self.arrays["starts"][group : group + 2].tolist())

    @property
    def crcs(self) -> np.ndarray | None:
        """Those that were stored with the video's bytes, if any."""
        return self.arrays["crcs"].view("<u4") if "crcs" in self.arrays else None

    def with_crcs(self, crcs: np.ndarray | None) -> VideoIndex:
        if crcs is None:
            return self
        in_pairs = np.pad(crcs, (0, len(crcs) % 2)).view("<i8")  # as all arrays have 64 bits
        return VideoIndex(self.facts, self.arrays | {"crcs": in_pairs})

    @property
    def nbytes(self) -> int:
        return 4096 + sum(array.nbytes for array in self.arrays.values())

    def to_bytes(self) -> bytes:
        header = json.dumps([self.facts, {name: len(array) for name, array in self.arrays.items()}]).encode()
        header += b" " * (-len(header) % 8)
        arrays = (array.astype("<i8").tobytes() for array in self.arrays.values())
        return b"".join([len(header).to_bytes(8, "little"), header, *arrays])

    @classmethod
    def from_bytes(cls, data: memoryview) -> VideoIndex:
        start = 8 + int.from_bytes(data[:8], "little")
        facts, lengths = json.loads(bytes(data[8:start]))
        arrays = np.split(np.frombuffer(data[start:], "<i8"), np.cumsum(list(lengths.values()))[:-1])
        return cls(facts, dict(zip(lengths, arrays, strict=True)))
