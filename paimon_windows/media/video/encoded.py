"""A video, together with what was stored beside it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from ..pixels import UPRIGHT
from .containers import Container
from .files import VideoFile
from .frames import orientation_of
from .pyav import require_av


@dataclass(frozen=True, eq=False)
class EncodedVideo:
    """The defaults are those of a video that comes with nothing."""

    file: VideoFile
    keyframes: np.ndarray | None = None  # (n, 2): the frame and the byte position of each, as its writer has found them
    crcs: np.ndarray | None = None  # by which `file` checks its bytes. A video has them if `survey` has counted it
    frames_in_use: Callable[[], int] = lambda: 0  # one more than the last frame that anything points to

    @cached_property
    def orientation(self) -> int:
        """As in EXIF. Like an index, it goes by the first frame, which has what the container and the stream say."""
        container = Container(self.file)
        draining = [None]
        for packet in chain(container.packets(), draining):
            with suppress(require_av().FFmpegError):
                for frame in container.codec.decode(packet):
                    return orientation_of(frame)
        return UPRIGHT
