"""An MP4's own table of the packets of its first video track (ISO/IEC 14496-12). No packet is read for it."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..options import Unreadable
from .index import Unproved, VideoFile

_CODECS = {b"av01": "av1", b"avc1": "h264", b"avc3": "h264", b"hvc1": "hevc", b"hev1": "hevc", b"vp09": "vp9"}
_NESTING = {(b"trak", b"mdia"), (b"trak", b"edts"), (b"mdia", b"minf"), (b"minf", b"stbl")}
_DESCRIPTION_BYTES = 78  # of a video's sample description, before the boxes in it
_NORMAL_SPEED = 1 << 16
_MOST_PACKETS, _MOST_TABLE_BYTES = 10_000_000, 512 << 20
_TOO_LONG = f"the video states over {_MOST_PACKETS:,} frames. Cut it into shorter ones."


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
    is_reordered: bool
    matrix: tuple[int, ...]  # by which a player turns the frames


def first_video_track(file: VideoFile) -> Mp4Track:
    """`Unproved` unless this is a whole, unfragmented MP4 with one description of a known codec, and one edit."""
    try:
        movie = list(_boxes(_movie(file)))
        if any(kind == b"mvex" for kind, _ in movie):  # fragments, which each have a table of their own
            raise Unproved
        tracks = (dict(_flattened(body)) for kind, body in movie if kind == b"trak")
        boxes = next(each for each in tracks if each[b"hdlr"][8:12] == b"vide")
        return _track(boxes, _after_dates(dict(movie)[b"mvhd"]), file.length)
    except (LookupError, StopIteration, ValueError, ZeroDivisionError, struct.error):  # a box is missing or malformed
        raise Unproved from None


def is_cut_short(file: VideoFile) -> bool:
    """Whether this is an MP4 that ends inside the box that holds its packets."""
    at = 0
    with suppress(Unproved, struct.error):
        while at < file.length:
            head = file.read(at, at + 16)
            kind, _, size = _header(head, file.length - at if head[:4] == bytes(4) else 1 << 64)
            if (at := at + size) > file.length:
                return kind == b"mdat"
    return False


def _header(data: bytes | memoryview, room: int) -> tuple[bytes, int, int]:
    """A box's kind, where its body starts, and its size."""
    size, kind = struct.unpack_from(">I4s", data)
    start, size = (16, struct.unpack_from(">Q", data, 8)[0]) if size == 1 else (8, size or room)
    if not start <= size <= room:
        raise Unproved
    return kind, start, size


def _movie(file: VideoFile) -> memoryview:
    at = 0
    while True:
        kind, start, size = _header(file.read(at, at + 16), file.length - at)
        if kind == b"moov":
            if size > _MOST_TABLE_BYTES:
                raise Unreadable(_TOO_LONG)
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
    return int(struct.unpack_from(">I", header, 20 if header[0] else 12)[0])


def _entries(box: memoryview, dtype: str, width: int = 1, at: int = 4) -> np.ndarray:
    """`(width, n)`: the columns of a list that follows its length."""
    (count,) = struct.unpack_from(">I", box, at)
    return np.frombuffer(box, dtype, count * width, at + 4).reshape(count, width).T.astype(np.int64)


def _expanded(values: np.ndarray, repeats: np.ndarray, count: int) -> np.ndarray:
    if repeats.sum() != count:
        raise Unproved
    return values.repeat(repeats)


def _places(boxes: dict[bytes, memoryview], length: int) -> tuple[np.ndarray, np.ndarray]:
    """Each packet's position and size. Packets lie end to end in chunks, and only the chunks have positions."""
    common_size, count = struct.unpack_from(">II", boxes[b"stsz"], 4)
    if common_size * count > length:
        raise Unproved
    if count > _MOST_PACKETS:
        raise Unreadable(_TOO_LONG)
    sizes = np.full(count, common_size) if common_size else _entries(boxes[b"stsz"], ">u4", at=8)[0]
    (chunks,) = _entries(boxes[b"stco"], ">u4") if b"stco" in boxes else _entries(boxes[b"co64"], ">i8")
    first_chunks, per_chunk, _ = _entries(boxes[b"stsc"], ">u4", 3)
    per_chunk = _expanded(per_chunk, np.diff(first_chunks, append=len(chunks) + 1), len(chunks))
    bytes_before = np.append(0, np.cumsum(sizes))
    shifts = chunks - bytes_before[np.cumsum(per_chunk) - per_chunk]
    positions = _expanded(shifts, per_chunk, count) + bytes_before[:-1]
    if sizes.min() <= 0 or positions.min() < 0 or (positions + sizes).max() > length:
        raise Unproved
    return positions, sizes


def _edit(box: memoryview | None, ticks: int, movie_ticks: int) -> tuple[int, int, float]:
    """In the track's ticks: the pause before it starts, and the stamps from which and up to which it is shown."""
    if box is None:
        return 0, 0, np.inf
    edits = list(struct.iter_unpack(">Qqi" if box[0] else ">Iii", box[8:]))
    pause = edits.pop(0)[0] if edits[0][1] == -1 else 0
    ((duration, start, speed),) = edits
    if speed != _NORMAL_SPEED or start < 0:
        raise Unproved
    pause, duration = ((2 * time * ticks + movie_ticks) // (2 * movie_ticks) for time in (pause, duration))
    return pause, start, start + duration


def _track(boxes: dict[bytes, memoryview], movie_ticks: int, length: int) -> Mp4Track:
    ((codec, description),) = _boxes(boxes[b"stsd"][8:])
    settings = dict(_boxes(description[_DESCRIPTION_BYTES:]))
    width, height = struct.unpack_from(">HH", description, 24)
    positions, sizes = _places(boxes, length)

    repeats, durations = _entries(boxes[b"stts"], ">i4", 2)
    durations = _expanded(durations, repeats, len(sizes))
    stamps = np.cumsum(durations) - durations
    if b"ctts" in boxes:
        repeats, delays = _entries(boxes[b"ctts"], ">i4", 2)
        stamps += _expanded(delays, repeats, len(sizes))
    is_key = np.full(len(sizes), b"stss" not in boxes)
    if b"stss" in boxes:
        is_key[_entries(boxes[b"stss"], ">u4")[0] - 1] = True

    ticks = _after_dates(boxes[b"mdhd"])
    pause, start, stop = _edit(boxes.get(b"elst"), ticks, movie_ticks)
    is_shown = (start <= stamps) & (stamps < stop)
    # Decoding begins at the last keyframe that is not after the edit's start.
    first = max(np.flatnonzero(is_key & (stamps <= start))[-1:], default=0)
    if not ticks or not is_key[first] or not is_shown.any() or is_shown[:first].any() or durations.min() < 0:
        raise Unproved
    return Mp4Track(
        id=_after_dates(boxes[b"tkhd"]),
        codec=_CODECS[codec],
        size=(height, width),
        configuration=bytes(settings.get(b"avcC") or settings.get(b"hvcC") or b""),
        ticks_per_second=ticks,
        positions=positions[first:],
        sizes=sizes[first:],
        stamps=stamps[first:] - start + pause,
        is_key=is_key[first:],
        is_shown=is_shown[first:],
        is_reordered=b"ctts" in boxes,
        matrix=struct.unpack_from(">9i", boxes[b"tkhd"], 52 if boxes[b"tkhd"][0] else 40),
    )
