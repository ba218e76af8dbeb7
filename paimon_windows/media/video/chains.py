"""Follows the pictures of H.264 or HEVC from a keyframe on, and tells by their headers when one is missing.

A decoder would make up for it from other pictures. The names of the fields are those of ITU-T H.264, section 7.3.3.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

from ..options import Corrupt
from .annex_b import SYNTAXES, joined
from .bits import h264_order_fields, unescaped
from .references import Bits, References

_SLICE_HEAD_BYTES = 32


class BrokenChain(Exception):
    """The picture needs one that is missing, or its header cannot be read."""


class PictureLink(NamedTuple):
    """What the header of a picture says of its place in its group."""

    order: int  # pictures are shown by rising order
    number: int  # at least that many pictures of its group come before it
    period: int  # after that many, the numbers in the headers repeat


class Chain(Protocol):
    def link(self, first_slice: bytes, units: list[bytes]) -> PictureLink | None:
        """None for a picture that is shown before the chain's first, and needs earlier ones. No later one needs it."""


def chain_for(codec: str, parameter_sets: list[bytes]) -> Chain:
    if codec == "h264":
        return _H264Chain(parameter_sets[0])
    return _HevcChain(parameter_sets)


class _H264Chain:
    def __init__(self, sequence_set: bytes):
        try:
            self._frame_bits, self._order_bits = h264_order_fields(sequence_set)
        except (IndexError, ValueError):
            raise Corrupt("its H.264 is interlaced, has pic_order_cnt_type 1, or has a damaged parameter set") from None
        self._next_number = 0
        self._order = 0

    def link(self, first_slice: bytes, units: list[bytes]) -> PictureLink:
        is_keyframe = SYNTAXES["h264"].is_entry([first_slice])
        bits = Bits(unescaped(first_slice[1:_SLICE_HEAD_BYTES]))
        try:
            bits.skip_golombs(3)  # first_mb_in_slice, slice_type and pic_parameter_set_id
            number = bits.take(self._frame_bits)  # frame_num, which counts the pictures that others refer to
            if is_keyframe:
                bits.golomb()  # idr_pic_id
            low_order = bits.take(self._order_bits)  # pic_order_cnt_lsb
        except ValueError:
            raise BrokenChain from None
        if not is_keyframe and number != self._next_number:
            raise BrokenChain

        period = 1 << self._frame_bits
        is_referred_to = first_slice[0] >> 5 > 0
        self._next_number = (number + is_referred_to) % period
        self._order += self._step_to(low_order)
        return PictureLink(self._order, number, period)

    def _step_to(self, low_order: int) -> int:
        """To the nearest order that ends in those bits. Without any, pictures are shown as they come."""
        if not self._order_bits:
            return 1
        period = 1 << self._order_bits
        half = period // 2
        return (low_order - self._order + half) % period - half


class _HevcChain:
    def __init__(self, parameter_sets: list[bytes]):
        self._references = References(joined(parameter_sets))
        self._position = 0

    def link(self, first_slice: bytes, units: list[bytes]) -> PictureLink | None:
        references = self._references
        if references.skips(first_slice):
            return None
        references.latest = None
        verdicts = [references.unit_lacks_one(memoryview(unit)) for unit in units]
        if any(verdicts) or references.latest is None:
            raise BrokenChain

        self._position += 1
        if SYNTAXES["hevc"].is_entry([first_slice]):
            self._position = 0
        order, period = references.latest
        return PictureLink(order, self._position % period, period)
