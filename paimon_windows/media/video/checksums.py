"""Videos of any kind. Indexing decodes them whole, so a later seek needs no trust: the checksum tells the frame."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ... import runtime
from ..options import Corrupt, Unreadable
from .containers import Container, Converter, Losses, checksum, orientation_of, require_av
from .index import VideoFile, VideoIndex
from .references import References

KIND = "checksums"
_DAMAGED = 0  # in place of a checksum
_NO_STAMP = -(2**63)
# A seek is tried this many groups before the wanted one, and then the video is decoded from its start.
_GROUPS_BACK = (0, 1, 4)
_SPARE_FRAMES = 20  # that may come out after a seek before those of its group do

Output = tuple[Any, int]  # a frame or, in place of a damaged one, None; and the time stamp to seek it by


def demuxed(container: Container) -> Iterator[Any]:
    """Up to the end, or to where the container is broken; and then None, which drains the decoder."""
    with suppress(require_av().FFmpegError):
        yield from (packet for packet in container.av.demux(container.track) if packet.size)
    container.raise_failure()
    yield None


class _LostPictures:
    """Tells which frames need a picture that is lost, on every FFmpeg alike."""

    def __init__(self, container: Container):
        self._container = container
        self._is_hevc = container.codec.codec.canonical_name == "hevc"
        self._references = None
        if self._is_hevc and container.losses != Losses.KEPT:
            self._references = References(container.codec.extradata or b"")
        self._lacking: set[int] = set()  # packet numbers
        self._has_whole_frame = False

    def note(self, packet: Any, number: int) -> None:
        if self._references is not None and self._references.lacks_one(memoryview(packet)):
            self._lacking.add(number)

    def fate_of(self, frame: Any, number: int) -> Losses:
        """`number` is that of its packet. A whole frame is kept."""
        if self._references is None or not (number in self._lacking or frame.is_corrupt):
            self._has_whole_frame = True
            return Losses.KEPT
        self._lacking.discard(number)
        self._container.has_losses = True
        return self._container.losses if self._has_whole_frame else Losses.DROPPED

    def is_otherwise_corrupt(self, frame: Any) -> bool:
        """In HEVC the flag means nothing else, and earlier FFmpegs never set it."""
        return bool(frame.is_corrupt) and not self._is_hevc


def outputs(container: Container) -> Iterator[Output]:
    """What decoding gives from here on. Frames are damaged from a fault up to the next keyframe after it.

    A packet that fails keeps its place, unless no frame has come before it: then the video was only cut there.
    """
    stamps: dict[int, int] = {}  # of the latest keyframes, by packet number
    failed: set[int] = set()
    # Packet numbers: the latest fault, the latest keyframe, and the keyframe before the first fault that still tells.
    fault, keyframe, spoilt_from, has_begun = -1, 0, 0, False
    by_decoding_time = bool(container.av.format.flags & require_av().format.Flags.ts_discont.value)  # as MPEG-TS seeks
    lost = _LostPictures(container)
    for number, packet in enumerate(demuxed(container)):
        runtime.check()
        if packet is not None:
            lost.note(packet, number)
            if packet.is_keyframe:
                stamp = packet.dts if packet.pts is None or by_decoding_time else packet.pts
                stamps[number], keyframe, has_begun = _NO_STAMP if stamp is None else stamp, number, True
            stamps.pop(number - 64, None)
            packet.pts = number  # comes back on its frame
        try:
            frames = container.codec.decode(packet)
        except require_av().FFmpegError:
            frames = []
            if has_begun and packet is not None and not packet.is_discard:
                spoilt_from = spoilt_from if fault >= 0 else keyframe
                failed.add(fault := number)
        container.raise_failure()
        for frame in frames:
            source = number if frame.pts is None else frame.pts
            if (fate := lost.fate_of(frame, source)) == Losses.DROPPED:
                continue
            has_begun = True
            failed.discard(source)
            if frame.key_frame and source in stamps and source > fault:
                yield from [(None, _NO_STAMP)] * len(failed)
                fault, failed = -1, set()
            if is_corrupt := lost.is_otherwise_corrupt(frame):
                fault, spoilt_from = max(fault, source), spoilt_from if fault >= 0 else 0
            is_damaged = is_corrupt or fate == Losses.DAMAGED or (fault >= 0 and source >= spoilt_from)
            yield None if is_damaged else frame, stamps.get(source, _NO_STAMP) if frame.key_frame else _NO_STAMP
    yield from [(None, _NO_STAMP)] * len(failed)


def build(file: VideoFile, losses: Losses) -> VideoIndex:
    container, converter = Container(file, losses), Converter()
    checksums: list[int] = []
    starts, stamps = [0], [_NO_STAMP]
    facts: dict[str, Any] = {}
    with container.reading(file), runtime.progress("Indexing a video", container.track.frames, "frames"):
        for frame, stamp in outputs(container):
            if stamp != _NO_STAMP and checksums:
                starts.append(len(checksums))
                stamps.append(stamp)
            elif not checksums:
                stamps[0] = stamp
            if frame is not None and not facts:
                facts = {"kind": KIND, "pixels": frame.width * frame.height, "orientation": orientation_of(frame)}
            checksums.append(_DAMAGED if frame is None else checksum(converter.pixels(frame)))
            runtime.advance(1)
    if not facts:
        raise Unreadable(
            "the video cannot be decoded, as it gives no whole frame. Replace it, or leave its rows out with where=."
        )
    facts["losses"] = losses if container.has_losses else Losses.KEPT  # which spares a seek the look at headers
    facts["is_damaged"] = _DAMAGED in checksums
    arrays = {"starts": [*starts, len(checksums)], "stamps": stamps, "checksums": checksums}
    return VideoIndex(facts, {name: np.array(values, np.int64) for name, values in arrays.items()})


class ChecksumDecoder:
    """Keeps one video open, and goes on from where it is if it can."""

    def __init__(self, file: VideoFile, index: VideoIndex):
        self._next = -1  # the frame that comes next, as far as is known
        self._index = index
        self._converter = Converter()
        self._open(file)

    def _open(self, file: VideoFile) -> None:
        self._container = Container(file, Losses(self._index.facts["losses"]))
        self._outputs, self._is_fresh = outputs(self._container), True
        self._next = 0

    def frames(self, file: VideoFile, index: VideoIndex, group: int, wanted: list[int]) -> Iterator[tuple[int, Any]]:
        """The `wanted` frames, which are sorted and of that group, each as pixels or as what is wrong with it."""
        checksums = self._index.arrays["checksums"]
        yield from ((n, Corrupt(f"frame {n} of the video is damaged")) for n in wanted if checksums[n] == _DAMAGED)
        pending = [number for number in wanted if checksums[number] != _DAMAGED]
        starts, stamps = self._index.arrays["starts"], self._index.arrays["stamps"]
        with self._container.reading(file):
            if pending and starts[group] <= self._next <= pending[0]:
                yield from self._search(pending, self._next, 0)
            for entry in dict.fromkeys(max(group - back, 0) for back in _GROUPS_BACK):
                if pending and stamps[entry] != _NO_STAMP and self._seek(int(stamps[entry])):
                    yield from self._search(pending, int(starts[entry]), _SPARE_FRAMES)
        if pending:
            self._open(file)
            with self._container.reading(file):
                yield from self._search(pending, 0, 0)
        if pending:
            raise Unreadable(
                f"frame {pending[0]} of the video is not what it was when the video was indexed. If the file was "
                "changed in place, restore it or run `paimon-windows cache clear`."
            )

    def _seek(self, stamp: int) -> bool:
        if self._is_fresh:  # the first packet may have notes on the encoder that the decoder goes by
            next(self._outputs, None)
        self._is_fresh, self._next = False, -1
        try:
            self._container.av.seek(stamp, stream=self._container.track)
        except require_av().FFmpegError:
            return False
        self._outputs = outputs(self._container)
        return True

    def _search(self, pending: list[int], first: int, spare: int) -> Iterator[tuple[int, np.ndarray]]:
        """Takes out of `pending` what it finds. The next frame should be `first`, or up to `spare` before it."""
        checksums, decoded = self._index.arrays["checksums"], 0
        numbers: dict[int, list[int]] = {}
        for number in pending:
            numbers.setdefault(int(checksums[number]), []).append(number)
        limit, self._next, self._is_fresh = pending[-1] + 1 - first + spare, -1, False
        for decoded, (frame, _) in enumerate(self._outputs, 1):
            if frame is not None and (spare or first + decoded > pending[0]):
                array = self._converter.pixels(frame)
                for number in numbers.pop(checksum(array), ()):
                    pending.remove(number)
                    self._next = number + 1
                    yield number, array
            if not pending or decoded >= limit:
                break
        runtime.count("frames_decoded", decoded)
