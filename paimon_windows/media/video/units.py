"""What the start of an H.264 or HEVC packet says: whether decoding can start there, and whether a picture was lost."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from .bits import h264_frame_bits, parameter_sets

HEAD_BYTES = 8192
_X264_NOTE = re.compile(rb"x264 - core (\d+)")
_X264_WITHOUT_QUIRKS = 151  # FFmpeg decodes what older versions wrote in ways of their own


class Head(NamedTuple):
    is_entry: bool
    parameters: bytes  # the parameter sets that it carries
    old_encoder: int  # the version of x264 that it names, if that matters


def units_of(codec: str, extradata: bytes, data: bytes | memoryview) -> Iterator[tuple[int, memoryview]]:
    """The kind and the bytes of each. `data` is a packet from an MP4, in which each unit follows its length."""
    place, at = 4 if codec == "h264" else 21, 0
    if len(extradata) <= place or extradata[0] != 1:
        return
    width = (extradata[place] & 3) + 1
    while at + width < len(data):
        unit = memoryview(data)[at + width : at + width + int.from_bytes(data[at : at + width], "big")]
        yield (unit[0] & 31 if codec == "h264" else unit[0] >> 1 & 63) if unit else 0, unit
        at += width + len(unit)


def read_head(codec: str, extradata: bytes, data: bytes | memoryview) -> Head:
    is_h264, parameters, version = codec == "h264", b"", 0
    for kind, unit in units_of(codec, extradata, data):
        if kind in (range(6) if is_h264 else range(32)):  # the picture itself
            return Head(kind == 5 if is_h264 else 16 <= kind <= 21, parameters, version)
        if kind in ((7, 8) if is_h264 else (32, 33, 34)):
            parameters += unit
        elif (note := _X264_NOTE.search(unit)) and int(note[1]) < _X264_WITHOUT_QUIRKS:
            version = int(note[1])
    return Head(False, parameters, version)


def is_idr(codec: str, extradata: bytes, data: bytes | memoryview) -> bool:
    """Whether a packet makes the decoder forget all earlier pictures, and so may follow those of another video."""
    return any(kind in ((5,) if codec == "h264" else (19, 20)) for kind, _ in units_of(codec, extradata, data))


_frame_bits = lru_cache(64)(h264_frame_bits)


class LossDetector:
    """Follows `frame_num`, by which H.264 counts the pictures that others refer to.

    FFmpeg makes up for a lost one from whatever it decoded earlier, and does not say so.
    """

    def __init__(self, extradata: bytes):
        self._extradata = extradata
        self._sequence = next((each for each in parameter_sets("h264", extradata) if each[0] & 31 == 7), b"")
        self._latest = 0

    def follows(self, packet: bytes | memoryview) -> bool:
        """Whether nothing is missing between the last packet and this one. A `ValueError` if that cannot be told."""
        for kind, unit in units_of("h264", self._extradata, packet):
            if kind == 7:
                self._sequence = bytes(unit)
            elif 1 <= kind <= 5:
                count, left = _frame_bits(self._sequence), 96
                bits = int.from_bytes(bytes(unit[1:19]).replace(b"\0\0\3", b"\0\0")[:12].ljust(12, b"\0"))
                for _ in ("first_mb_in_slice", "slice_type", "pic_parameter_set_id"):
                    left = 2 * bits.bit_length() - left - 1  # see `BitReader.golomb`
                    bits &= (1 << left) - 1
                number, latest = bits >> left - count, self._latest
                self._latest = number if unit[0] >> 5 else latest
                return kind == 5 or (number - latest) % (1 << count) <= 1
        return False
