"""Decodes the frames of a video that has a `PacketIndex`. The packets go from the file straight into the codec."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from ... import runtime
from .files import VideoFile, read_spans
from .frames import Converter, DecodedFrame
from .index import PacketIndex
from .pyav import flags_lost_pictures, require_av
from .units import HEAD_BYTES, LossDetector
from .unproved import Unproved

if TYPE_CHECKING:
    import av

_READ_BYTES = 1 << 20
_NO_GROUP = -1


def read_packets(file: VideoFile, index: PacketIndex, packets: range) -> Iterator[memoryview]:
    chosen = slice(packets.start, packets.stop)
    return read_spans(file, index.positions[chosen], np.abs(index.sizes[chosen]), _READ_BYTES)


class PacketDecoder:
    """Goes on from where it is in a group if it can. It checks each frame against the index, or raises `Unproved`."""

    def __init__(self, file: VideoFile, index: PacketIndex):
        self._av = require_av()
        self._converter = Converter()
        self._file = file
        self._index = index
        # A lost HEVC picture is made up from what the decoder's buffers held. If there is no sign of that, only a new
        # decoder for each group gives the same frames every time.
        self._is_for_one_group = index.stream.codec == "hevc" and not flags_lost_pictures()
        self._open()

    def _open(self) -> None:
        index = self._index
        self._codec = index.stream.new_decoder()
        self._is_used = False
        self._loss_detector: LossDetector | None = None
        self._group = _NO_GROUP
        self._next_packet = -1
        self._next_frame = -1
        self._ready: deque[av.VideoFrame] = deque()
        if index.stream.needs_first_packet:
            self._decode(next(read_packets(self._file, index, range(1))), 0)

    def turn_to(self, file: VideoFile, index: PacketIndex) -> None:
        """From now on it decodes that video, whose stream must have the same signature."""
        if index is not self._index:
            self._group = _NO_GROUP
        self._file = file
        self._index = index

    def frames(self, wanted: list[int]) -> Iterator[tuple[int, DecodedFrame]]:
        """Each of the `wanted` frames, which are sorted and distinct."""
        for group, numbers in self._index.by_group(wanted).items():
            yield from self._frames_in(group, numbers)

    def _frames_in(self, group: int, wanted: list[int]) -> Iterator[tuple[int, DecodedFrame]]:
        index = self._index
        first_wanted = wanted[0]
        if group != self._group or self._next_frame > first_wanted:
            self._start(group)
        packets = index.packets_of(group)
        upcoming = read_packets(self._file, index, range(self._next_packet, packets.stop))
        expects_keyframe = self._next_packet == packets.start
        decoded = 0
        for place, number in enumerate(wanted):
            while self._next_frame <= number:
                while not self._ready:
                    self._feed(next(upcoming, None), packets, first_wanted)
                frame = self._ready.popleft()
                decoded += 1
                if frame.is_corrupt and index.stream.codec == "hevc":
                    yield from self._with_empty_buffers(group, wanted[place:])
                    return
                self._move_past(frame, packets, expects_keyframe, first_wanted)
                expects_keyframe = False
            yield number, DecodedFrame(frame, index.orientation, self._converter)
        runtime.count("frames_decoded", decoded)

    def _start(self, group: int) -> None:
        if self._is_for_one_group and self._is_used:
            self._open()
        self._is_used = True
        self._codec.flush_buffers()
        self._ready.clear()
        self._group = group
        self._next_packet = self._index.entries.item(group)
        self._next_frame = self._index.starts.item(group)

    def _feed(self, data: memoryview | None, packets: range, first_wanted: int) -> None:
        """`data` is the next of the group's `packets`, or None after the last, which drains the codec."""
        runtime.check()
        if self._next_packet > packets.stop:  # it is drained, and frames are missing
            raise Unproved
        is_unwanted = False
        if data is not None:
            stream = self._index.stream
            if self._next_packet == packets.start and stream.has_units:
                stream.require_entry(stream.head_of(data[:HEAD_BYTES]))
            if stream.codec == "h264":
                self._require_no_loss(data)
            numbers = self._index.numbers
            is_unwanted = numbers is not None and numbers[self._next_packet] < first_wanted
        self._codec.skip_frame = "NONREF" if is_unwanted else "DEFAULT"  # skipped only if no other refers to it
        self._ready.extend(self._decode(data, self._next_packet))
        self._next_packet += 1

    def _require_no_loss(self, data: memoryview) -> None:
        try:
            if self._loss_detector is None:
                self._loss_detector = LossDetector(self._index.stream.extradata)
            is_complete = self._loss_detector.follows(data)
        except (IndexError, ValueError):  # a malformed header
            raise Unproved from None
        if not is_complete:
            raise Unproved

    def _decode(self, data: memoryview | None, number: int) -> list[av.VideoFrame]:
        packet = None
        if data is not None:
            packet = self._av.Packet(len(data))  # which has the padding that decoders read into
            packet.update(data)
            packet.pts = number  # comes back on its frame
        try:
            return self._codec.decode(packet)
        except self._av.FFmpegError:
            raise Unproved from None

    def _move_past(self, frame: av.VideoFrame, packets: range, expects_keyframe: bool, first_wanted: int) -> None:
        """Counts a frame that the codec has given, if it is one that the index says can come now."""
        packet = frame.pts
        if frame.is_corrupt or packet is None or packet not in packets:
            raise Unproved
        if expects_keyframe and not (frame.key_frame and packet == packets.start):
            raise Unproved
        if self._index.numbers is not None:
            number = self._index.numbers.item(packet)
            # Only frames before the first wanted one may have been skipped.
            if not self._next_frame <= number <= max(self._next_frame, first_wanted):
                raise Unproved
            self._next_frame = number
        if self._index.sizes.item(packet) > 0:
            self._next_frame += 1

    def _with_empty_buffers(self, group: int, wanted: list[int]) -> list[tuple[int, DecodedFrame]]:
        """Decodes a group that has lost a picture as a new decoder does, and so as it is done before FFmpeg 8."""
        self._open()
        index = self._index
        packets = index.packets_of(group)
        numbers = index.frames_of(group)
        number = numbers.start
        found = []
        draining = [None]
        for packet, data in enumerate(chain(read_packets(self._file, index, packets), draining), packets.start):
            runtime.check()
            for frame in self._decode(data, packet):
                is_shown = frame.pts is not None and frame.pts in packets and index.sizes[frame.pts] > 0
                if not is_shown:
                    continue
                if number in wanted:
                    found.append((number, DecodedFrame(frame, index.orientation, self._converter)))
                number += 1
        if number != numbers.stop:  # a damaged packet has given no frame
            raise Unproved
        runtime.count("frames_decoded", len(numbers))
        return found
