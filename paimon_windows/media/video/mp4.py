"""An MP4's own table of the packets of its first video track (ISO/IEC 14496-12). No packet is read for it."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..options import Unreadable
from .files import VideoFile
from .unproved import Unproved, require

_CODECS = {b"av01": "av1", b"avc1": "h264", b"avc3": "h264", b"hvc1": "hevc", b"hev1": "hevc", b"vp09": "vp9"}
_NESTING = {(b"trak", b"mdia"), (b"trak", b"edts"), (b"mdia", b"minf"), (b"minf", b"stbl")}
_DESCRIPTION_BYTES = 78  # of a video's sample description, before the boxes in it
_NORMAL_SPEED = 1 << 16
_MOST_PACKETS = 10_000_000
_MOST_TABLE_BYTES = 512 << 20
_HEADER_BYTES = 16  # of a box, at most
_ANY_SIZE = 1 << 64
_EMPTY_EDIT = -1  # in place of the stamp from which an edit shows the track


class TooLong(Unreadable):
    """The table of its packets would take too much memory."""


def _too_long() -> TooLong:
    return TooLong(f"the video states over {_MOST_PACKETS:,} frames", remedy="Cut it into shorter ones.")


@dataclass(frozen=True)
class Mp4Track:
    """The arrays have an entry for each packet, in the order of decoding."""

    id: int
    codec: str
    size: tuple[int, int]  # height and width
    configuration: bytes  # of H.264 or HEVC: the parameter sets
    ticks_per_second: int
    positions: np.ndarray
    sizes: np.ndarray
    stamps: np.ndarray  # when it is shown, in ticks
    is_key: np.ndarray
    is_shown: np.ndarray  # False where the edit list cuts it away
    hides_packets: bool  # by its edit list, also before those that are listed here
    is_reordered: bool
    matrix: tuple[int, ...]  # by which a player turns the frames


def first_video_track(file: VideoFile) -> Mp4Track:
    """`Unproved` unless this is a whole, unfragmented MP4 with one description of a known codec, and one edit."""
    try:
        movie = list(_boxes(_movie(file)))
        require(all(kind != b"mvex" for kind, _ in movie))  # fragments, which each have a table of their own
        tracks = (dict(_flattened(body)) for kind, body in movie if kind == b"trak")
        boxes = next(each for each in tracks if each[b"hdlr"][8:12] == b"vide")
        movie_ticks = _after_dates(dict(movie)[b"mvhd"])
        return _track(boxes, movie_ticks, file.length)
    except (LookupError, StopIteration, ValueError, ZeroDivisionError, struct.error):  # a box is missing or malformed
        raise Unproved from None


def is_cut_short(file: VideoFile) -> bool:
    """Whether this is an MP4 that ends inside the box that holds its packets."""
    at = 0
    with suppress(Unproved, struct.error):
        while at < file.length:
            head = file.read(at, at + _HEADER_BYTES)
            if head[:4] == bytes(4):  # the box reaches to the end, wherever that is
                return False
            kind, _, size = _header(head, _ANY_SIZE)
            at += size
            if at > file.length:
                return kind == b"mdat"
    return False


def _header(data: bytes | memoryview, room: int) -> tuple[bytes, int, int]:
    """A box's kind, where its body starts, and its size."""
    size, kind = struct.unpack_from(">I4s", data)
    start = 8
    if size == 0:  # it takes all the room
        size = room
    elif size == 1:  # its size has 64 bits, and follows the kind
        (size,) = struct.unpack_from(">Q", data, start)
        start += 8
    require(start <= size <= room)
    return kind, start, size


def _movie(file: VideoFile) -> memoryview:
    at = 0
    while True:
        kind, start, size = _header(file.read(at, at + _HEADER_BYTES), file.length - at)
        if kind == b"moov":
            if size > _MOST_TABLE_BYTES:
                raise _too_long()
            return memoryview(file.read(at + start, at + size))
        at += size


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(data) >= 8:
        kind, start, size = _header(data, len(data))
        yield kind, data[start:size]
        data = data[size:]


def _flattened(data: memoryview, parent: bytes = b"trak") -> Iterator[tuple[bytes, memoryview]]:
    for kind, body in _boxes(data):
        if (parent, kind) in _NESTING:
            yield from _flattened(body, kind)
        elif (parent, kind) != (b"minf", b"hdlr"):  # QuickTime's second handler says nothing of the track's kind
            yield kind, body


def _after_dates(header: memoryview) -> int:
    """The number that follows the two dates: a track's id, or the ticks per second of a movie or its media."""
    at = 20 if _has_long_times(header) else 12
    return int(struct.unpack_from(">I", header, at)[0])


def _has_long_times(box: memoryview) -> bool:
    """Version 1 of a box has 64 bits for each date and duration, where version 0 has 32."""
    return box[0] != 0


def _matrix_place(track_header: memoryview) -> int:
    return 52 if _has_long_times(track_header) else 40


def matrix_position(file: VideoFile) -> int:
    """Where the display matrix is, in an MP4 that has a single track."""
    start = 0
    for wanted in (b"moov", b"trak", b"tkhd"):
        while True:
            kind, body, size = _header(file.read(start, start + _HEADER_BYTES), file.length - start)
            if kind == wanted:
                break
            start += size
        start += body
    return start + _matrix_place(memoryview(file.read(start, start + 1)))


def _entries(box: memoryview, dtype: str, width: int = 1, at: int = 4) -> np.ndarray:
    """`(width, n)`: the columns of a list that follows its length."""
    (count,) = struct.unpack_from(">I", box, at)
    return np.frombuffer(box, dtype, count * width, at + 4).reshape(count, width).T.astype(np.int64)


def _expanded(values: np.ndarray, repeats: np.ndarray, count: int) -> np.ndarray:
    require(repeats.sum() == count)
    return values.repeat(repeats)


def _places(boxes: dict[bytes, memoryview], length: int) -> tuple[np.ndarray, np.ndarray]:
    """Each packet's position and size. Packets lie end to end in chunks, and only the chunks have positions."""
    common_size, count = struct.unpack_from(">II", boxes[b"stsz"], 4)
    require(common_size * count <= length)
    if count > _MOST_PACKETS:
        raise _too_long()
    if common_size:
        sizes = np.full(count, common_size)
    else:
        (sizes,) = _entries(boxes[b"stsz"], ">u4", at=8)
    if b"stco" in boxes:
        (chunks,) = _entries(boxes[b"stco"], ">u4")
    else:
        (chunks,) = _entries(boxes[b"co64"], ">i8")

    first_chunks, per_chunk, _ = _entries(boxes[b"stsc"], ">u4", 3)
    per_chunk = _expanded(per_chunk, np.diff(first_chunks, append=len(chunks) + 1), len(chunks))
    bytes_before = np.append(0, np.cumsum(sizes))
    first_packets = np.cumsum(per_chunk) - per_chunk
    shifts = chunks - bytes_before[first_packets]
    positions = _expanded(shifts, per_chunk, count) + bytes_before[:-1]
    require(sizes.min() > 0 and positions.min() >= 0 and (positions + sizes).max() <= length)
    return positions, sizes


def _edit(box: memoryview | None, ticks: int, movie_ticks: int) -> tuple[int, int, float]:
    """In the track's ticks: the pause before it starts, and the stamps from which and up to which it is shown."""
    if box is None:
        return 0, 0, np.inf
    layout = ">Qqi" if _has_long_times(box) else ">Iii"
    edits = list(struct.iter_unpack(layout, box[8:]))
    pause = 0
    if edits[0][1] == _EMPTY_EDIT:
        pause, _, _ = edits.pop(0)
    ((duration, start, speed),) = edits
    require(speed == _NORMAL_SPEED and start >= 0)

    def in_track_ticks(time: int) -> int:
        """Rounded to the nearest."""
        return (2 * time * ticks + movie_ticks) // (2 * movie_ticks)

    return in_track_ticks(pause), start, start + in_track_ticks(duration)


def _stamps(boxes: dict[bytes, memoryview], count: int) -> np.ndarray:
    """When each packet is shown, before any edit."""
    repeats, durations = _entries(boxes[b"stts"], ">i4", 2)
    durations = _expanded(durations, repeats, count)
    require(durations.min() >= 0)
    stamps = np.cumsum(durations) - durations
    if b"ctts" in boxes:
        repeats, delays = _entries(boxes[b"ctts"], ">i4", 2)
        stamps += _expanded(delays, repeats, count)
    return stamps


def _keyframe_flags(boxes: dict[bytes, memoryview], count: int) -> np.ndarray:
    if b"stss" not in boxes:
        return np.full(count, True)
    is_key = np.full(count, False)
    (numbers_from_one,) = _entries(boxes[b"stss"], ">u4")
    is_key[numbers_from_one - 1] = True
    return is_key


def _track(boxes: dict[bytes, memoryview], movie_ticks: int, length: int) -> Mp4Track:
    ((codec, description),) = _boxes(boxes[b"stsd"][8:])
    settings = dict(_boxes(description[_DESCRIPTION_BYTES:]))
    width, height = struct.unpack_from(">HH", description, 24)
    positions, sizes = _places(boxes, length)
    stamps = _stamps(boxes, len(sizes))
    is_key = _keyframe_flags(boxes, len(sizes))

    ticks = _after_dates(boxes[b"mdhd"])
    pause, start, stop = _edit(boxes.get(b"elst"), ticks, movie_ticks)
    is_shown = (start <= stamps) & (stamps < stop)
    # Decoding begins at the last keyframe that is not after the edit's start.
    first = np.flatnonzero(is_key & (stamps <= start)).max(initial=0)
    require(ticks and is_key[first])
    require(is_shown.any() and not is_shown[:first].any())

    track_header = boxes[b"tkhd"]
    return Mp4Track(
        id=_after_dates(track_header),
        codec=_CODECS[codec],
        size=(height, width),
        configuration=bytes(settings.get(b"avcC") or settings.get(b"hvcC") or b""),
        ticks_per_second=ticks,
        positions=positions[first:],
        sizes=sizes[first:],
        stamps=stamps[first:] - start + pause,
        is_key=is_key[first:],
        is_shown=is_shown[first:],
        hides_packets=not is_shown.all(),
        is_reordered=b"ctts" in boxes,
        matrix=struct.unpack_from(">9i", track_header, _matrix_place(track_header)),
    )
