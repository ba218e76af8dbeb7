"""Some frames of videos as one MP4 for any player: upright, at an even rate, and with no other frame in it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from fractions import Fraction
from itertools import chain
from typing import IO, NamedTuple

from ..options import BadValue
from ..pixels import UPRIGHT
from . import lossless
from .cuts import Cut, Packets
from .cutter import NOBODY, Cutter, Onlooker, shows_exactly
from .files import LocalVideo
from .frames import DecodedFrame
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
    shots: Sequence[Shot]  # of the original videos, for which it stands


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
        cut = shots[0].cutter.exact_cut(wanted, onlooker)
        if cut is not None:
            return WrittenClip(is_encoded=False, longest_seek=write_cut(file, cut, rate))

    # A copy of part of an episode has most of its frames in one video, and those at its ends in others.
    length = _length(shots)
    main = max(range(len(shots)), key=lambda place: len(shots[place].numbers))
    wanted = copyable_frames([shots[main]])
    if wanted is not None and 2 * len(wanted) > length:
        cutter = shots[main].cutter
        with ExitStack() as files:
            splice = _splice(shots[:main], cutter, wanted, shots[main + 1 :], rate, files)
            if splice is not None:
                cutter.show(wanted, onlooker)
                return WrittenClip(is_encoded=False, longest_seek=write_splice(file, *splice, rate))

    frames = onlooker.watch(_frames(shots), range(length), length)
    lossless.encode_upright(file, frames, rate, is_one_video=len(shots) == 1)
    return WrittenClip(is_encoded=True, longest_seek=0)


def _length(shots: Sequence[Shot]) -> int:
    return sum(len(shot.numbers) for shot in shots)


def _frames(shots: Sequence[Shot]) -> Iterator[DecodedFrame]:
    return chain.from_iterable(shot.cutter.reader.frames(shot.numbers) for shot in shots)


def _splice(
    before: Sequence[Shot], cutter: Cutter, wanted: range, after: Sequence[Shot], rate: Fraction, files: ExitStack
) -> tuple[list[Cut], Packets] | None:
    """The video's own packets, with the other frames encoded in its codec. None unless a decoder takes the joints."""
    # Whatever is wrong with the frames comes out again when all of them are encoded.
    with suppress(Unproved, BadValue, ValueError, require_av().FFmpegError):
        if before or after:
            layout = _layout(Shot(cutter, wanted))
            require(all(_layout(shot) == layout for shot in (*before, *after)))
        middle = cutter.longest_cut(wanted)
        if middle is None:
            return None
        source = middle.source
        copied = middle.frames
        first = _copied(cutter, source, copied[:_TRIED_FRAMES])
        last = _copied(cutter, source, copied[-1:])
        before = [*before, Shot(cutter, range(wanted.start, copied.start))]
        after = [Shot(cutter, range(copied.stop, wanted.stop)), *after]

        # A player may seek from either kind of packet to the other, so each joint is tried both ways.
        cuts = [middle]
        if _length(before):
            head = _encoded(before, source, rate, files)
            _require_joints([head, first, head], source, rate)
            cuts.insert(0, head.cut)
        if _length(after):
            tail = _encoded(after, source, rate, files)
            _require_joints([last, tail, first], source, rate)
            cuts.append(tail.cut)
        return cuts, source
    return None


def _layout(shot: Shot) -> tuple[object, ...]:
    """What a player expects to stay the same in one file."""
    frame = next(shot.cutter.reader.frames(shot.numbers[:1]))
    return frame.orientation, frame.raw.width, frame.raw.height, frame.raw.format.name, frame.raw.colorspace


def _copied(cutter: Cutter, source: Packets, frames: range) -> _SplicedCut:
    """With the further frames that those need."""
    cut = source.cut(frames)
    assert cut is not None
    return _SplicedCut(cut, [Shot(cutter, cut.frames)])


def _encoded(shots: Sequence[Shot], like: Packets, rate: Fraction, files: ExitStack) -> _SplicedCut:
    file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    lossless.encode_in_codec(file, _frames(shots), rate, like.track.codec)
    cut = Packets(LocalVideo(file)).cut(range(_length(shots)))
    if cut is None or cut.source.delay > like.delay:
        raise Unproved
    return _SplicedCut(cut, shots)


def _require_joints(parts: Sequence[_SplicedCut], like: Packets, rate: Fraction) -> None:
    shots = [shot for part in parts for shot in part.shots]
    with tempfile.TemporaryFile() as file:
        write_splice(file, [part.cut for part in parts], like, rate)
        require(shows_exactly(file, _frames(shots), _length(shots), rate))
