"""What the start of an H.264 or HEVC packet says: whether decoding can start there, and whether a picture was lost."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from .bits import h264_frame_bits, length_size_place, parameter_sets, unescaped

HEAD_BYTES = 8192
_X264_NOTE = re.compile(rb"x264 - core (\d+)")
_X264_WITHOUT_QUIRKS = 151  # FFmpeg decodes what older versions wrote in ways of their own
_H264_IDR = 5
_H264_SEQUENCE_SET = 7
_SLICE_HEAD_BYTES = 12  # enough for the fields of an H.264 slice up to `frame_num`


class _UnitKinds(NamedTuple):
    """The numbers that a codec gives its kinds of unit."""

    slices: Collection[int]
    entries: Collection[int]  # the slices at which decoding can start
    idr: Collection[int]
    parameter_sets: Collection[int]


_KINDS = {
    "h264": _UnitKinds(slices=range(6), entries=(_H264_IDR,), idr=(_H264_IDR,), parameter_sets=(7, 8)),
    "hevc": _UnitKinds(slices=range(32), entries=range(16, 22), idr=(19, 20), parameter_sets=(32, 33, 34)),
}


class Head(NamedTuple):
    is_entry: bool
    parameters: bytes  # the parameter sets that it carries
    old_encoder: int  # the version of x264 that it names, if that matters


def units_of(codec: str, extradata: bytes, data: bytes | memoryview) -> Iterator[tuple[int, memoryview]]:
    """The kind and the bytes of each. `data` is a packet from an MP4, in which each unit follows its length."""
    place = length_size_place(codec)
    if len(extradata) <= place or extradata[0] != 1:
        return
    length_bytes = (extradata[place] & 3) + 1
    packet = memoryview(data)
    start = length_bytes
    while start < len(packet):
        length = int.from_bytes(packet[start - length_bytes : start])
        unit = packet[start : start + length]
        if not unit:
            yield 0, unit
        elif codec == "h264":
            yield unit[0] & 31, unit
        else:
            yield unit[0] >> 1 & 63, unit
        start += len(unit) + length_bytes


def slices_of(codec: str, extradata: bytes, data: bytes | memoryview) -> list[memoryview]:
    """The units of a packet that hold its picture."""
    return [unit for kind, unit in units_of(codec, extradata, data) if kind in _KINDS[codec].slices]


def read_head(codec: str, extradata: bytes, data: bytes | memoryview) -> Head:
    kinds = _KINDS[codec]
    parameters = b""
    old_encoder = 0
    for kind, unit in units_of(codec, extradata, data):
        if kind in kinds.slices:
            return Head(kind in kinds.entries, parameters, old_encoder)
        if kind in kinds.parameter_sets:
            parameters += unit
            continue
        note = _X264_NOTE.search(unit)
        if note and int(note[1]) < _X264_WITHOUT_QUIRKS:
            old_encoder = int(note[1])
    return Head(False, parameters, old_encoder)


def is_idr(codec: str, extradata: bytes, data: bytes | memoryview) -> bool:
    """Whether a packet makes the decoder forget all earlier pictures, and so may follow those of another video."""
    return any(kind in _KINDS[codec].idr for kind, _ in units_of(codec, extradata, data))


_frame_bits = lru_cache(64)(h264_frame_bits)


class LossDetector:
    """Follows `frame_num`, by which H.264 counts the pictures that others refer to.

    FFmpeg makes up for a lost one from whatever it decoded earlier, and does not say so.
    """

    def __init__(self, extradata: bytes):
        self._extradata = extradata
        sequence_sets = (unit for unit in parameter_sets("h264", extradata) if unit[0] & 31 == _H264_SEQUENCE_SET)
        self._sequence = next(sequence_sets, b"")
        self._latest = 0

    def follows(self, packet: bytes | memoryview) -> bool:
        """Whether nothing is missing between the last packet and this one. A `ValueError` if that cannot be told."""
        for kind, unit in units_of("h264", self._extradata, packet):
            if kind == _H264_SEQUENCE_SET:
                self._sequence = bytes(unit)
            elif 1 <= kind <= _H264_IDR:
                frame_bits = _frame_bits(self._sequence)
                number = _frame_number(unit, frame_bits)
                step = (number - self._latest) % (1 << frame_bits)
                is_referred_to = unit[0] >> 5 > 0
                if is_referred_to:
                    self._latest = number
                return kind == _H264_IDR or step <= 1
        return False


def _frame_number(unit: memoryview, frame_bits: int) -> int:
    """The `frame_num` of a slice. It is read for every packet, so this does without a `BitReader`."""
    head = unescaped(unit[1:19])[:_SLICE_HEAD_BYTES].ljust(_SLICE_HEAD_BYTES, b"\0")
    bits = int.from_bytes(head)
    left = 8 * _SLICE_HEAD_BYTES
    for _ in ("first_mb_in_slice", "slice_type", "pic_parameter_set_id"):
        zeros = left - bits.bit_length()
        left -= 2 * zeros + 1  # see `BitReader.golomb`
        bits &= (1 << left) - 1
    return bits >> (left - frame_bits)
