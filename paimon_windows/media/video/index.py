"""What is known of a video once it is indexed, in a form that a cache can keep."""

from __future__ import annotations

import json
from dataclasses import dataclass, fields

import numpy as np

from ..options import Unreadable
from .playback import Losses
from .stream_settings import StreamSettings

# For a cache's keys. It changes with what an index holds, and with how frames are counted.
INDEX_VERSION = 3
_OVERHEAD_BYTES = 4096  # of an index in memory, beside its arrays
_ALIGNMENT = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class VideoIndex:
    """It divides the frames into groups of pictures, at each of which decoding can start."""

    starts: np.ndarray  # the first frame of each group, and then the number of frames
    pixels: int  # of a frame
    orientation: int  # as in EXIF
    crcs: np.ndarray | None = None  # those that were stored with the video's bytes, if any

    def __len__(self) -> int:
        return int(self.starts[-1])

    def group_of(self, frame: int) -> int:
        if frame >= len(self):
            raise no_such_frame(frame, len(self))
        return int(self.starts.searchsorted(frame, "right")) - 1

    def frames_of(self, group: int) -> range:
        return range(self.starts.item(group), self.starts.item(group + 1))

    def by_group(self, frames: list[int]) -> dict[int, list[int]]:
        groups: dict[int, list[int]] = {}
        for frame in frames:
            groups.setdefault(self.group_of(frame), []).append(frame)
        return groups

    @property
    def nbytes(self) -> int:
        arrays = [value for value in vars(self).values() if isinstance(value, np.ndarray)]
        return _OVERHEAD_BYTES + sum(array.nbytes for array in arrays)

    def span_of(self, group: int, file_length: int) -> tuple[int, int]:
        """About where the bytes of a group start and stop."""
        frames = self.frames_of(group)
        frame_bytes = file_length / len(self)
        return int(frames.start * frame_bytes), min(file_length, int(frames.stop * frame_bytes) + 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class PacketIndex(VideoIndex):
    """That of an MP4 in which each packet is a frame. Packets are in the order of decoding."""

    stream: StreamSettings
    entries: np.ndarray  # the first packet of each group, and then the number of packets
    positions: np.ndarray  # of each packet
    sizes: np.ndarray  # of each packet, and negative if an edit list hides its frame
    numbers: np.ndarray | None  # each packet's frame, in H.264 that is reordered. With it, packets can be skipped

    def packets_of(self, group: int) -> range:
        return range(self.entries.item(group), self.entries.item(group + 1))

    def span_of(self, group: int, file_length: int) -> tuple[int, int]:
        packets = self.packets_of(group)
        last = packets[-1]
        return self.positions.item(packets.start), self.positions.item(last) + abs(self.sizes.item(last))


@dataclass(frozen=True, eq=False, kw_only=True)
class ChecksumIndex(VideoIndex):
    """That of any video. Whatever a seek lands on, a frame is known by its checksum."""

    seek_stamps: np.ndarray  # of each group
    checksums: np.ndarray  # of each frame
    losses: Losses
    is_damaged: bool


def no_such_frame(frame: int, count: int) -> Unreadable:
    return Unreadable(
        f"it points to frame {frame} of a video that has {count}",
        remedy="Write the table again with the whole video, or leave the row out with where=.",
    )


def pack_index(index: VideoIndex) -> bytes:
    """The length of a header, the header as JSON, and the arrays. Each of those is padded to a multiple of 8 bytes."""
    values = {field.name: getattr(index, field.name) for field in fields(index)}
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    facts = {name: value for name, value in values.items() if name not in arrays}
    if isinstance(index, PacketIndex):
        facts["stream"] = index.stream.to_json()
    layouts = {name: (array.dtype.str, len(array)) for name, array in arrays.items()}
    header = _padded(json.dumps([facts, layouts]).encode())
    contents = [_padded(array.tobytes()) for array in arrays.values()]
    return b"".join([len(header).to_bytes(_ALIGNMENT, "little"), header, *contents])


def unpack_index(data: memoryview) -> VideoIndex:
    """Its arrays are views of `data`."""
    at = _ALIGNMENT + int.from_bytes(data[:_ALIGNMENT], "little")
    values, layouts = json.loads(bytes(data[_ALIGNMENT:at]))
    for name, (dtype, length) in layouts.items():
        values[name] = np.frombuffer(data, dtype, length, at)
        at += values[name].nbytes
        at += -at % _ALIGNMENT
    if "stream" in values:
        values["stream"] = StreamSettings.from_json(values["stream"])
        return PacketIndex(**values)
    values["losses"] = Losses(values["losses"])
    return ChecksumIndex(**values)


def _padded(data: bytes) -> bytes:
    return data.ljust(len(data) + -len(data) % _ALIGNMENT)
