"""Videos of any kind. Indexing decodes them whole, so a later seek needs no trust: the checksum tells the frame."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ... import runtime
from ..options import Corrupt, Unreadable
from .containers import Container
from .files import VideoFile
from .frames import Converter, DecodedFrame, checksum, orientation_of
from .index import ChecksumIndex
from .playback import NO_STAMP, Losses, Playback
from .pyav import require_av

_DAMAGED = 0  # in place of a checksum
# A seek is tried this many groups before the wanted one, and then the video is decoded from its start.
_GROUPS_BACK = (0, 1, 4)
_SPARE_FRAMES = 20  # that may come out after a seek before those of its group do
_UNKNOWN = -1


def build(file: VideoFile, losses: Losses) -> ChecksumIndex:
    container = Container(file)
    playback = Playback(container, losses)
    converter = Converter()
    checksums: list[int] = []
    starts: list[int] = []
    seek_stamps: list[int] = []
    first_whole = None
    with container.reading(), runtime.progress("Indexing a video", container.track.frames, "frames"):
        for number, (frame, seek_stamp) in enumerate(playback):
            if number == 0 or seek_stamp != NO_STAMP:
                starts.append(number)
                seek_stamps.append(seek_stamp)
            if frame is None:
                checksums.append(_DAMAGED)
            else:
                checksums.append(checksum(converter.pixels(frame)))
                if first_whole is None:
                    first_whole = (frame.width * frame.height, orientation_of(frame))
            runtime.advance(1)
    if first_whole is None:
        raise Unreadable(
            "the video cannot be decoded, as it gives no whole frame",
            remedy="Replace it, or leave its rows out with where=.",
        )
    pixels, orientation = first_whole
    return ChecksumIndex(
        starts=np.array([*starts, len(checksums)], np.int64),
        pixels=pixels,
        orientation=orientation,
        seek_stamps=np.array(seek_stamps, np.int64),
        checksums=np.array(checksums, np.int64),
        losses=losses if playback.has_losses else Losses.KEPT,  # which spares a seek the look at headers
        is_damaged=_DAMAGED in checksums,
    )


def damaged_frame(number: int) -> Corrupt:
    return Corrupt(f"frame {number} of the video is damaged")


class ChecksumDecoder:
    """Keeps one video open, and goes on from where it is if it can."""

    def __init__(self, file: VideoFile, index: ChecksumIndex):
        self._file = file
        self._index = index
        self._converter = Converter()
        self._open()

    def _open(self) -> None:
        self._container = Container(self._file)
        self._outputs = iter(Playback(self._container, self._index.losses))
        self._is_fresh = True
        self._next_frame = 0

    def frames(self, wanted: list[int]) -> Iterator[tuple[int, DecodedFrame | Corrupt]]:
        """Each of the `wanted` frames, which are sorted and distinct. In each group, the damaged ones come first."""
        for group, numbers in self._index.by_group(wanted).items():
            pending = []
            for number in numbers:
                if self._index.checksums[number] == _DAMAGED:
                    yield number, damaged_frame(number)
                else:
                    pending.append(number)
            if pending:
                yield from self._find(group, pending)

    def _find(self, group: int, pending: list[int]) -> Iterator[tuple[int, DecodedFrame]]:
        """Tries the cheapest way first: going on, then seeking ever further back, then decoding from the start."""
        starts = self._index.starts
        with self._container.reading():
            if starts[group] <= self._next_frame <= pending[0]:
                yield from self._search(pending, self._next_frame, spare=0)
            for entry in dict.fromkeys(max(group - back, 0) for back in _GROUPS_BACK):
                if pending and self._seek(entry):
                    yield from self._search(pending, starts.item(entry), _SPARE_FRAMES)
        if pending:
            self._open()
            with self._container.reading():
                yield from self._search(pending, 0, spare=0)
        if pending:
            raise Unreadable(
                f"frame {pending[0]} of the video is not what it was when the video was indexed",
                remedy="If the file was changed in place, restore it or run `paimon-windows cache clear`.",
            )

    def _seek(self, group: int) -> bool:
        stamp = self._index.seek_stamps.item(group)
        if stamp == NO_STAMP:
            return False
        if self._is_fresh:  # the first packet may have notes on the encoder that the decoder goes by
            next(self._outputs, None)
        self._is_fresh = False
        self._next_frame = _UNKNOWN
        try:
            self._container.av.seek(stamp, stream=self._container.track)
        except require_av().FFmpegError:
            return False
        self._outputs = iter(Playback(self._container, self._index.losses))
        return True

    def _search(self, pending: list[int], first: int, spare: int) -> Iterator[tuple[int, DecodedFrame]]:
        """Takes out of `pending` what it finds. The next frame should be `first`, or up to `spare` before it."""
        by_checksum: dict[int, list[int]] = {}
        for number in pending:
            by_checksum.setdefault(self._index.checksums.item(number), []).append(number)
        most_decoded = pending[-1] + 1 - first + spare
        self._is_fresh = False
        self._next_frame = _UNKNOWN

        decoded = 0
        for raw, _ in self._outputs:
            is_surely_too_early = spare == 0 and first + decoded < pending[0]
            decoded += 1
            if raw is not None and not is_surely_too_early:
                frame = DecodedFrame(raw, self._index.orientation, self._converter)
                for number in by_checksum.pop(checksum(frame.pixels()), ()):
                    pending.remove(number)
                    self._next_frame = number + 1
                    yield number, frame
            if not pending or decoded >= most_decoded:
                break
        runtime.count("frames_decoded", decoded)
