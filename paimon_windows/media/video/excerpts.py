"""Some frames of a video as videos for a table, which give the same pixels bit for bit, and hold no other frame.

    frames     . . . K . . . K . . . K . . . K . .        K is a keyframe
    wanted               [-------------------)
    excerpts             [---[---------------)            the first is encoded without loss, the second copied

Each row of a table points to a video of its own choice, so the parts need not be joined.
"""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ... import runtime
from ...errors import StorageError
from ..options import BadValue
from ..pixels import UPRIGHT
from . import lossless
from .containers import Container
from .cuts import Cut
from .cutter import Cutter
from .encoded import EncodedVideo
from .files import LocalVideo, VideoFile, VideoSource
from .muxing import write_cut, write_orientation
from .pyav import require_av
from .survey import survey_of

_USUAL_RATE = Fraction(30)
_MOST_RATE = 500  # which Matroska's milliseconds can still tell apart
_COPY_BYTES = 8 << 20
_LEAST_COPIED_FRAMES = 2  # of scattered ones, or each keyframe among them would become a video
_REMEDY = "Leave that episode out."


class Excerpt(NamedTuple):
    """A video, and the number of each row's frame in it. A temporary one's file lasts as long as `video` does."""

    video: VideoSource
    frames: np.ndarray


class _CutVideo(NamedTuple):
    video: VideoSource
    frame_count: int


def excerpts(cutter: Cutter, numbers: Sequence[int] | np.ndarray, with_between: bool = False) -> list[Excerpt]:
    """For rows that show those frames, in the order of the rows. A frame that cannot be decoded is a `BadValue`.

    Args:
        with_between: Whether the frames that the rows skip may stay, which saves encoding the others.
    """
    numbers = np.asarray(numbers, np.int64)
    kept = np.unique(numbers)
    if with_between:
        kept = np.arange(kept[0], kept[-1] + 1)
    return excerpts_keeping(cutter, numbers, kept)


def excerpts_keeping(cutter: Cutter, numbers: np.ndarray, kept: np.ndarray) -> list[Excerpt]:
    """The same, with all frames of `kept`. Those are sorted and distinct, and include `numbers`."""
    try:
        videos = list(_cut_videos(cutter, kept))
    except StorageError:  # of the video's own storage
        raise
    except OSError as error:
        raise StorageError(
            f"A part of a video could not be written to {tempfile.gettempdir()}: {error}.",
            remedy="Make room there, or point TMPDIR to another disk.",
        ) from None
    except require_av().FFmpegError as failure:
        raise BadValue(f"FFmpeg fails on it ({failure})", remedy=_REMEDY) from None

    places = kept.searchsorted(numbers)  # in all the videos, end to end
    starts = np.cumsum([0, *(each.frame_count for each in videos)])
    owners = starts.searchsorted(places, "right") - 1
    changes = np.flatnonzero(np.diff(owners)) + 1
    found = []
    for first_row, stop_row in pairwise([0, *changes, len(numbers)]):
        owner = owners[first_row]
        found.append(Excerpt(videos[owner].video, places[first_row:stop_row] - starts[owner]))
    return found


def without_others(rows: Sequence[Excerpt]) -> list[Excerpt]:
    """For some rows of one local video: the same, from videos that have only the shares of their episodes."""
    video = rows[0].video
    numbers = np.concatenate([each.frames for each in rows])
    shares = [each.video.share for each in rows if each.video.share is not None]
    if not shares:
        return [Excerpt(video, numbers)]
    is_kept = np.zeros(shares[0].video_frames, bool)
    is_kept[numbers] = True
    for share in shares:
        is_kept[share.frames.start : share.frames.stop] = True
    if is_kept.all():
        return [Excerpt(video, numbers)]

    keyframes = video.keyframes[:, [0, 2]] if len(video.keyframes) else None
    with video.path.open("rb") as file:
        # Having checksums, even none, says that its frames are counted as `survey` counts them.
        cutter = Cutter(EncodedVideo(LocalVideo(file), keyframes, crcs=np.zeros(0, np.uint32)))
        return excerpts_keeping(cutter, numbers, np.flatnonzero(is_kept))


def runs_of(numbers: np.ndarray) -> list[range]:
    """Of numbers that each are one more than the last."""
    breaks = np.flatnonzero(np.diff(numbers) != 1) + 1
    return [range(int(run[0]), int(run[-1]) + 1) for run in np.split(numbers, breaks)]


def _cut_videos(cutter: Cutter, kept: np.ndarray) -> Iterator[_CutVideo]:
    """Neighbouring frames that have to be encoded share one."""
    runs = runs_of(kept)
    if len(runs) == 1 and cutter.is_all(runs[0]):
        yield _temporary(partial(_write_whole, cutter.video.file), len(kept))
        return

    rate = _rate_of(cutter.video.file)
    waiting: list[int] = []
    for run in runs:
        cut = None
        if len(run) >= _LEAST_COPIED_FRAMES or len(runs) == 1:
            cut = cutter.longest_cut(run)
        if cut is None:
            waiting += run
            continue
        waiting += range(run.start, cut.frames.start)
        if waiting:
            yield _temporary(partial(_write_encoded, cutter, waiting, rate), len(waiting))
        yield _temporary(partial(_write_copied, cutter, cut, rate), len(cut.frames))
        waiting = list(range(cut.frames.stop, run.stop))
    if waiting:
        yield _temporary(partial(_write_encoded, cutter, waiting, rate), len(waiting))


def _rate_of(file: VideoFile) -> Fraction:
    """No reader goes by it. It only lets the excerpt play at about its speed."""
    rate = Container(file).track.guessed_rate
    if not rate or rate > _MOST_RATE:
        return _USUAL_RATE
    return Fraction(rate).limit_denominator(1001)


def _temporary(write: Callable[[IO[bytes]], None], frame_count: int) -> _CutVideo:
    descriptor, name = tempfile.mkstemp(prefix="paimon-windows-excerpt-")
    path = Path(name)
    try:
        with open(descriptor, "w+b") as file:
            write(file)
            file.flush()
            found = survey_of(path, LocalVideo(file))
        if len(found.times) != frame_count:
            raise BadValue(f"a cut of {frame_count:,} frames decodes to {len(found.times):,}", remedy=_REMEDY)
    except BaseException:
        path.unlink()
        raise
    weakref.finalize(found.source, path.unlink, missing_ok=True)
    return _CutVideo(found.source, frame_count)


def _write_whole(video: VideoFile, file: IO[bytes]) -> None:
    for start in range(0, video.length, _COPY_BYTES):
        runtime.check()
        file.write(video.read(start, start + _COPY_BYTES))


def _write_copied(cutter: Cutter, cut: Cut, rate: Fraction, file: IO[bytes]) -> None:
    write_cut(file, cut, rate)
    write_orientation(file, cutter.video.orientation)


def _write_encoded(cutter: Cutter, numbers: Sequence[int], rate: Fraction, file: IO[bytes]) -> None:
    """The original may be about to go, so the result is decoded and held against it."""
    is_mp4 = lossless.encode_as_stored(file, cutter.reader.frames(numbers), rate)
    is_upright = cutter.video.orientation == UPRIGHT
    if not cutter.is_shown_by(file, numbers, rate) or not (is_mp4 or is_upright):
        raise BadValue(f"no encoder here keeps the pixels of its frames {numbers[0]} to {numbers[-1]}", remedy=_REMEDY)
    if is_mp4:
        write_orientation(file, cutter.video.orientation)
