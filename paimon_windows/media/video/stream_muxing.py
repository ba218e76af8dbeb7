"""Puts the pictures of a bare H.264 or HEVC stream into a temporary MP4, unit for unit."""

from __future__ import annotations

import io
import tempfile
import weakref
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from ...errors import DataError
from ..options import Corrupt
from .annex_b import Syntax, joined, units_in
from .files import VideoSource
from .pyav import require_av
from .survey import VideoSurvey, survey

_FRAME_TIME = Fraction(1, 30)  # rows point to frames by number, and have their own times


def as_video(
    syntax: Syntax, parameter_sets: list[bytes], pictures: Iterator[bytes], frames: np.ndarray, groups: np.ndarray
) -> tuple[VideoSource, np.ndarray]:
    """The video, whose file lasts as long as it does, and the numbers of its frames that are not damaged.

    `frames` has the number of each picture's frame, and `groups` rises at each keyframe.
    """
    descriptor, name = tempfile.mkstemp(".mp4")
    path = Path(name)
    try:
        with open(descriptor, "wb") as file:
            _mux(file, syntax, parameter_sets, pictures, frames, groups)
        found = _surveyed(path, len(frames))
    except BaseException:
        path.unlink()
        raise
    weakref.finalize(found.source, path.unlink, missing_ok=True)
    return found.source, np.flatnonzero(~np.isnan(found.times))


def _mux(
    file: IO[bytes],
    syntax: Syntax,
    parameter_sets: list[bytes],
    pictures: Iterator[bytes],
    frames: np.ndarray,
    groups: np.ndarray,
) -> None:
    av = require_av()
    first = next(pictures)
    slices = [unit for unit in units_in(first) if syntax.kind_of(unit) in syntax.slices]
    sample = io.BytesIO(joined([*parameter_sets, *slices]))  # from which FFmpeg takes the size and the colours
    delay = int((np.arange(len(frames)) - frames).max())  # so that no frame is shown before it is decoded
    is_keyframe = np.diff(groups, prepend=-1) > 0
    try:
        with av.open(sample, format=syntax.codec) as model, av.open(file, "w", format="mp4") as output:
            stream = output.add_stream_from_template(model.streams.video[0], True)
            stream.time_base = _FRAME_TIME
            for place, data in enumerate(chain([first], pictures)):
                packet = av.Packet(data)
                packet.stream = stream
                packet.time_base = _FRAME_TIME
                packet.is_keyframe = bool(is_keyframe[place])
                packet.pts = int(frames[place])
                packet.dts = place - delay
                packet.duration = 1
                output.mux(packet)
    except av.FFmpegError as error:
        raise Corrupt(f"FFmpeg takes it for no {syntax.codec} ({error.strerror})") from None


def _surveyed(path: Path, count: int) -> VideoSurvey:
    try:
        found = survey(path, "A stream")
    except DataError:
        raise Corrupt("its pictures cannot be decoded") from None
    if len(found.times) != count or np.isnan(found.times).all():
        raise Corrupt("decoding gives other frames than the headers of its pictures state")
    return found
