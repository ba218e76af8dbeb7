"""Some frames of videos as one MP4 for any player: upright, at an even rate, and with no other frame in it."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from fractions import Fraction
from itertools import chain
from typing import IO, NamedTuple

from ..options import BadValue
from ..pixels import UPRIGHT
from . import lossless
from .cuts import Cut, Packets
from .cutter import NOBODY, Cutter, Onlooker
from .files import LocalVideo
from .muxing import write_cut, write_splice
from .pyav import require_av
from .unproved import Unproved, require

_TRIED_FRAMES = 8  # of the copied ones, after those that were encoded


class Shot(NamedTuple):
    """Some frames of one video, in any order and perhaps with repeats."""

    cutter: Cutter
    numbers: Sequence[int]


class WrittenClip(NamedTuple):
    is_encoded: bool  # all of it, and not only some frames at its ends
    longest_seek: int  # as `Mp4Writer` has it


class _SplicedCut(NamedTuple):
    cut: Cut
    frames: range  # of the original video, for which it stands


def copyable_frames(shots: Sequence[Shot]) -> range | None:
    """Their numbers, if they follow each other in one video whose packets may be copied."""
    if len(shots) > 1:
        return None
    ((cutter, numbers),) = shots
    frames = range(numbers[0], numbers[0] + len(numbers))
    # Some players ignore a rotation, and others a mirror. Only turned pixels are upright in all.
    if list(numbers) != list(frames) or cutter.video.orientation != UPRIGHT:
        return None
    return frames


def write_clip(file: IO[bytes], shots: Sequence[Shot], rate: Fraction, onlooker: Onlooker = NOBODY) -> WrittenClip:
    """It copies the packets as far as it can, and encodes the other frames without loss."""
    wanted = copyable_frames(shots)
    if wanted is not None:
        cutter = shots[0].cutter
        cut = cutter.exact_cut(wanted, onlooker)
        if cut is not None:
            return WrittenClip(is_encoded=False, longest_seek=write_cut(file, cut, rate))
        with ExitStack() as files:
            splice = _splice(cutter, wanted, rate, files)
            if splice is not None:
                cutter.show(wanted, onlooker)
                return WrittenClip(is_encoded=False, longest_seek=write_splice(file, *splice, rate))

    length = sum(len(shot.numbers) for shot in shots)
    frames = chain.from_iterable(shot.cutter.reader.frames(shot.numbers) for shot in shots)
    lossless.encode_upright(file, onlooker.watch(frames, range(length), length), rate, is_one_video=len(shots) == 1)
    return WrittenClip(is_encoded=True, longest_seek=0)


def _splice(cutter: Cutter, wanted: range, rate: Fraction, files: ExitStack) -> tuple[list[Cut], Packets] | None:
    """The video's own packets, with its ends encoded in the same codec. None unless a decoder takes the joints."""
    # Whatever is wrong with the frames comes out again when all of them are encoded.
    with suppress(Unproved, BadValue, ValueError, require_av().FFmpegError):
        middle = cutter.longest_cut(wanted)
        if middle is None:
            return None
        source = middle.source
        copied = middle.frames
        first = source.cut(copied[:_TRIED_FRAMES])
        last = source.cut(copied[-1:])
        assert first is not None
        assert last is not None

        # A player may seek from either kind of packet to the other, so each joint is tried both ways.
        cuts = [middle]
        if wanted.start < copied.start:
            head = _encoded(cutter, range(wanted.start, copied.start), source, rate, files)
            _require_joints(cutter, [head, _SplicedCut(first, first.frames), head], source, rate)
            cuts.insert(0, head.cut)
        if copied.stop < wanted.stop:
            tail = _encoded(cutter, range(copied.stop, wanted.stop), source, rate, files)
            _require_joints(
                cutter, [_SplicedCut(last, last.frames), tail, _SplicedCut(first, first.frames)], source, rate
            )
            cuts.append(tail.cut)
        return cuts, source
    return None


def _encoded(cutter: Cutter, frames: range, like: Packets, rate: Fraction, files: ExitStack) -> _SplicedCut:
    file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    lossless.encode_in_codec(file, cutter.reader.frames(frames), rate, like.track.codec)
    cut = Packets(LocalVideo(file)).cut(range(len(frames)))
    if cut is None or cut.source.delay > like.delay:
        raise Unproved
    return _SplicedCut(cut, frames)


def _require_joints(cutter: Cutter, parts: Sequence[_SplicedCut], like: Packets, rate: Fraction) -> None:
    frames = [number for part in parts for number in part.frames]
    with tempfile.TemporaryFile() as file:
        write_splice(file, [part.cut for part in parts], like, rate)
        require(cutter.is_shown_by(file, frames, rate))
