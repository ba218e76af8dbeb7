"""MP4 videos in which each packet is a frame and each keyframe a clean start. Their index is the MP4's own table.

AV1 promises one frame for each packet. For other codecs the proof is Paimon's stored keyframe index, which its writer
makes by decoding the whole video, and our importer also from the pictures' headers. Whatever else seems amiss, now or
while decoding, is `Unproved`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from ... import runtime
from ...digests import digest
from .containers import Container, Converter, checksum, keep_every_picture, orientation_of, require_av
from .index import Unproved, VideoFile, VideoIndex
from .mp4 import first_video_track
from .references import References
from .units import HEAD_BYTES, Head, LossDetector, read_head

KIND = "packets"
_SETTINGS = ("width", "height", "pix_fmt", "color_range", "colorspace", "color_primaries", "color_trc", "reorder_depth")
# The keyframes whose heads are looked at beforehand, in a local and in a remote file. Each is also when it is used.
_LOCAL_HEADS, _REMOTE_HEADS = 4096, 3
_READ_BYTES = 1 << 20
_MOST_STORED_KEYFRAMES = 1 << 16


def thinned(keyframes: np.ndarray) -> np.ndarray:
    """Those that a stored index lists: all if it has room for them, and otherwise some at even steps."""
    return keyframes[:: max(1, -(-len(keyframes) // _MOST_STORED_KEYFRAMES))]


def build(file: VideoFile, keyframes: np.ndarray | None) -> VideoIndex:
    """`keyframes` is the stored index, if there is one: `(n, 2)`, the number and the position of each."""
    track = first_video_track(file)
    if keyframes is None and track.codec != "av1":
        raise Unproved
    container = Container(file)
    codec, name = container.codec, track.codec
    if (container.track.id, codec.codec.canonical_name) != (track.id, name):
        raise Unproved
    positions, sizes, is_key, is_shown = track.positions, track.sizes, track.is_key, track.is_shown
    entries, before = np.append(np.flatnonzero(is_key), len(sizes)), np.append(0, np.cumsum(is_shown))
    listed = thinned(np.flatnonzero(is_key & is_shown))
    if keyframes is not None and not np.array_equal(keyframes, np.column_stack([before[listed], positions[listed]])):
        raise Unproved
    # In an open group, some pictures are shown before their keyframe. A cut there drops them from the decoder's count,
    # which can make the stored index fit by chance.
    if (is_shown & (track.stamps < track.stamps[entries[np.cumsum(is_key) - 1]])).any():
        raise Unproved

    facts = {"kind": KIND, "codec": name, "decoder": codec.name, "extradata": (codec.extradata or b"").hex()}
    facts |= {"settings": {setting: getattr(codec, setting, None) for setting in _SETTINGS}}  # PyAV 15 lacks one
    arrays = {"starts": before[entries], "entries": entries, "positions": positions}
    index = VideoIndex(facts, arrays | {"sizes": np.where(is_shown, sizes, -sizes)})  # negative if it is cut away
    if name == "h264" and is_shown.all() and track.is_reordered:
        # Each packet's frame. The stored index is proof that frames come in their stamps' order.
        index.arrays["numbers"] = np.argsort(np.argsort(track.stamps))
    if name in ("h264", "hevc"):
        _examine_heads(file, index)
    facts["signature"] = digest(facts)
    _try_out(file, container, index)
    return index


def _head(index: VideoIndex, data: bytes | memoryview) -> Head:
    return read_head(index.facts["codec"], bytes.fromhex(index.facts["extradata"]), data)


def _examine_heads(file: VideoFile, index: VideoIndex) -> None:
    """Adds to the facts what the first packet makes a decoder remember, if no keyframe changes that for another."""
    entries, positions, sizes = (index.arrays[name] for name in ("entries", "positions", "sizes"))
    count = min(len(entries) - 1, _REMOTE_HEADS if file.is_remote else _LOCAL_HEADS)
    chosen = entries[np.linspace(0, len(entries) - 2, count).astype(int)]
    spans = zip(positions[chosen].tolist(), np.minimum(np.abs(sizes[chosen]), HEAD_BYTES).tolist(), strict=True)
    heads = [_head(index, file.peek(start, start + size)) for start, size in spans]
    # If every keyframe carries parameter sets, they may all differ.
    parameters = None if all(head.parameters for head in heads) else heads[0].parameters.hex()
    index.facts.update(parameters=parameters, old_encoder=heads[0].old_encoder)
    for head in heads:
        _require_entry(index, head)


def _require_entry(index: VideoIndex, head: Head) -> None:
    parameters = index.facts["parameters"]
    fits = bool(head.parameters) if parameters is None else head.parameters.hex() in ("", parameters)
    if not head.is_entry or not fits or head.old_encoder not in (0, index.facts["old_encoder"]):
        raise Unproved


def _try_out(file: VideoFile, container: Container, index: VideoIndex) -> None:
    """A decoder of our own making must give the first frame that the container's does."""
    try:
        with container.reading(file):
            (frame,) = islice(container.av.decode(container.track), 1)
    except (require_av().FFmpegError, ValueError):
        raise Unproved from None
    index.facts.update(pixels=frame.width * frame.height, orientation=orientation_of(frame))
    ((_, own),) = PacketDecoder(file, index).frames(file, index, index.group_of(0), [0])
    if checksum(own) != checksum(Converter().pixels(frame)):
        raise Unproved


def ends_in_a_loss(file: VideoFile, index: VideoIndex) -> bool:
    """Whether a picture of the last group of an HEVC video needs one that is lost."""
    references = References(bytes.fromhex(index.facts["extradata"]))
    first, stop = index.arrays["entries"][-2:].tolist()
    return any(map(references.lacks_one, _packets(file, index, first, stop)))


def span_of(index: VideoIndex, group: int) -> tuple[int, int]:
    """The bytes of a group of pictures."""
    first, stop = index.arrays["entries"][group : group + 2]
    positions = index.arrays["positions"]
    return int(positions[first]), int(positions[stop - 1] + abs(index.arrays["sizes"][stop - 1]))


class PacketDecoder:
    """Serves all videos of one signature, and goes on from where it is in a group if it can."""

    def __init__(self, file: VideoFile, index: VideoIndex, convert: Callable[[Any], Any] | None = None):
        """`convert` makes what `frames` gives of each of PyAV's frames. By default, that is its pixels."""
        self._av = require_av()
        self._convert = convert or Converter().pixels
        # A lost HEVC picture is made up from what the decoder's buffers held, and before FFmpeg 8 without a sign.
        self._is_for_one_group = index.facts["codec"] == "hevc" and self._av.library_versions["libavcodec"][0] < 62
        self._open(file, index)

    def _open(self, file: VideoFile, index: VideoIndex) -> None:
        self._codec = self._av.CodecContext.create(index.facts["decoder"], "r")
        self._codec.extradata, self._codec.thread_count = bytes.fromhex(index.facts["extradata"]) or None, 1
        keep_every_picture(self._codec)
        for setting, value in index.facts["settings"].items():
            if value is not None:
                setattr(self._codec, setting, value)
        if index.facts["codec"] == "h264" and index.facts["settings"]["reorder_depth"] is None:
            self._codec.options = {"strict": "strict"}  # or it would guess the depth, and drop frames until it is right
        self._index: VideoIndex | None = None
        self._losses: LossDetector | None = None
        self._group = self._next_packet = self._next_frame = -1
        self._ready: deque[Any] = deque()
        if index.facts.get("parameters") or index.facts.get("old_encoder"):
            start, size = int(index.arrays["positions"][0]), abs(int(index.arrays["sizes"][0]))
            self._decode(file.read(start, start + size), 0)

    def _decode(self, data: bytes | memoryview | None, number: int) -> list[Any]:
        packet = None
        if data is not None:
            packet = self._av.Packet(len(data))  # which has the padding that decoders read into
            packet.update(data)
            packet.pts = number  # comes back on its frame
        try:
            return self._codec.decode(packet)
        except self._av.FFmpegError:
            raise Unproved from None

    def frames(self, file: VideoFile, index: VideoIndex, group: int, wanted: list[int]) -> Iterator[tuple[int, Any]]:
        """The `wanted` frames, which are sorted and of that group."""
        first, stop = index.arrays["entries"][group : group + 2].tolist()
        if index is not self._index or group != self._group or self._next_frame > wanted[0]:
            if self._is_for_one_group and self._index is not None:
                self._open(file, index)
            self._codec.flush_buffers()
            self._ready.clear()
            self._index, self._group = index, group
            self._next_packet, self._next_frame = first, index.frames_of(group).start
        sizes, numbers, is_new = index.arrays["sizes"], index.arrays.get("numbers"), self._next_packet == first
        packets, decoded = _packets(file, index, self._next_packet, stop), 0
        for place, number in enumerate(wanted):
            while self._next_frame <= number:
                while not self._ready:
                    if self._next_packet > stop:
                        raise Unproved
                    self._feed(next(packets, None), self._next_packet == first, wanted[0])
                frame, decoded = self._ready.popleft(), decoded + 1
                if frame.is_corrupt and index.facts["codec"] == "hevc":
                    yield from self._with_empty_buffers(file, index, group, wanted[place:])
                    return
                is_first = frame.key_frame and frame.pts == first
                if frame.is_corrupt or frame.pts is None or not first <= frame.pts < stop or (is_new and not is_first):
                    raise Unproved
                if numbers is not None:  # only frames before the first wanted one may be missing
                    if not self._next_frame <= numbers[frame.pts] <= max(self._next_frame, wanted[0]):
                        raise Unproved
                    self._next_frame = int(numbers[frame.pts])
                self._next_frame, is_new = self._next_frame + int(sizes[frame.pts] > 0), False
            yield number, self._convert(frame)
        runtime.count("frames_decoded", decoded)

    def _with_empty_buffers(
        self, file: VideoFile, index: VideoIndex, group: int, wanted: list[int]
    ) -> list[tuple[int, Any]]:
        """Decodes a group that has lost a picture as a new decoder does, and so as it is done before FFmpeg 8."""
        self._open(file, index)
        first, stop = index.arrays["entries"][group : group + 2].tolist()
        numbers, found = index.frames_of(group), []
        number = numbers.start
        for packet, data in enumerate(chain(_packets(file, index, first, stop), [None]), first):
            runtime.check()
            for frame in self._decode(data, packet):
                if frame.pts is not None and first <= frame.pts < stop and index.arrays["sizes"][frame.pts] > 0:
                    if number in wanted:
                        found.append((number, self._convert(frame)))
                    number += 1
        if number != numbers.stop:  # a damaged packet has given no frame
            raise Unproved
        runtime.count("frames_decoded", len(numbers))
        return found

    def _require_no_loss(self, data: memoryview) -> None:
        try:
            self._losses = self._losses or LossDetector(self._codec.extradata)
            if not self._losses.follows(data):
                raise Unproved
        except (IndexError, ValueError):
            raise Unproved from None

    def _feed(self, data: memoryview | None, is_entry: bool, first_wanted: int) -> None:
        """The next packet or, at the group's end, None. One that is not wanted is skipped if no other refers to it."""
        runtime.check()
        assert self._index is not None
        if data is not None and is_entry and "old_encoder" in self._index.facts:
            _require_entry(self._index, _head(self._index, data[:HEAD_BYTES]))
        if data is not None and self._index.facts["codec"] == "h264":
            self._require_no_loss(data)
        numbers = self._index.arrays.get("numbers")
        is_unwanted = data is not None and numbers is not None and numbers[self._next_packet] < first_wanted
        self._codec.skip_frame = "NONREF" if is_unwanted else "DEFAULT"
        self._ready.extend(self._decode(data, self._next_packet))
        self._next_packet += 1


def _packets(file: VideoFile, index: VideoIndex, first: int, stop: int) -> Iterator[memoryview]:
    starts = index.arrays["positions"][first:stop].tolist()
    ends = (index.arrays["positions"][first:stop] + np.abs(index.arrays["sizes"][first:stop])).tolist()
    low, data = 0, memoryview(b"")
    for start, end in zip(starts, ends, strict=True):
        if start < low or end > low + len(data):
            low, data = start, memoryview(file.read(start, max(end, min(ends[-1], start + _READ_BYTES))))
        yield data[start - low : end - low]
