"""Finds the pictures of HEVC that are predicted from one that the stream lacks, by their headers alone.

FFmpeg 8 flags such pictures, and earlier releases do not. The names of the fields are those of ITU-T H.265, section
7.3, and section 8.3 says how pictures are counted and which of them a decoder keeps.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from .bits import parameter_sets, signed, unescaped
from .units import units_of

# The kinds of unit.
_SKIPPED_LEADING = (8, 9)  # RASL
_LEADING = (6, 7, *_SKIPPED_LEADING)
_KEYFRAMES = range(16, 22)
_IDR = (19, 20)
_CRA = 21
_PICTURES = (*range(10), *_KEYFRAMES)
_SEQUENCE_SET = 33
_PICTURE_SET = 34
_ENDS = (36, 37)
_NOTES = 39

_RECOVERY_POINT = 6  # a kind of note
_START_CODE = re.compile(b"\0\0\1")
SLICE_HEAD_BYTES = 160  # room for the longest list of references
_MOST_REFERENCES = 32
_MOST_LISTS = 64


class Bits:
    """Reads the fields of a unit. Past its end, that is a `ValueError`."""

    def __init__(self, data: bytes):
        self._value = int.from_bytes(data)
        self._left = 8 * len(data)

    def take(self, count: int) -> int:
        self._left -= count
        taken = self._value >> self._left
        self._value ^= taken << self._left
        return taken

    def golomb(self) -> int:
        """See `BitReader.golomb`."""
        zeros = self._left - self._value.bit_length()
        return self.take(2 * zeros + 1) - 1

    def skip_golombs(self, count: int) -> None:
        for _ in range(count):
            self.golomb()

    def count(self, most: int) -> int:
        count = self.golomb()
        if count > most:
            raise ValueError
        return count

    def index_into(self, length: int) -> int:
        return self.take((length - 1).bit_length())


def _payload(unit: memoryview) -> bytes:
    """Without the unit's header."""
    return unescaped(unit[2:])


class _Sequence(NamedTuple):
    has_separate_planes: bool
    order_bits: int
    most_waiting: int  # the pictures that are decoded and not yet shown
    short_term_lists: list[list[int]]  # each has the distances from a picture to its references
    long_term_orders: list[int] | None  # None if the sequence has no long-term references


class _PictureSet(NamedTuple):
    sequence: int
    has_output_flag: bool
    extra_bits: int


def _skip_profiles(bits: Bits, sub_layers: int) -> None:
    bits.take(96)
    present = [bits.take(2) for _ in range(sub_layers)]
    if sub_layers:
        bits.take(2 * (8 - sub_layers))
    for flags in present:
        has_profile, has_level = divmod(flags, 2)
        bits.take(88 * has_profile + 8 * has_level)


def _skip_scaling_lists(bits: Bits) -> None:
    for matrices, entries in ((6, 16), (6, 64), (6, 65), (2, 65)):
        for _ in range(matrices):
            is_spelled_out = bits.take(1)
            bits.skip_golombs(entries if is_spelled_out else 1)


def _short_term_list(bits: Bits, earlier: list[list[int]], is_in_slice: bool) -> list[int]:
    """st_ref_pic_set. The earlier pictures come first and then the later ones, both from the nearest on."""
    distances = []
    if earlier and bits.take(1):  # inter_ref_pic_set_prediction_flag
        model = earlier[-1]
        if is_in_slice:
            model = earlier[-1 - bits.golomb()]
        sign = -1 if bits.take(1) else 1
        shift = sign * (bits.golomb() + 1)
        for distance in (*model, 0):
            if bits.take(1) or bits.take(1):  # used_by_curr_pic_flag, or else use_delta_flag
                distances.append(distance + shift)
        return sorted(filter(None, distances), key=lambda distance: (distance > 0, abs(distance)))

    before = bits.count(_MOST_REFERENCES)
    after = bits.count(_MOST_REFERENCES)
    for count, sign in ((before, -1), (after, 1)):
        distance = 0
        for _ in range(count):
            distance += sign * (bits.golomb() + 1)
            bits.take(1)  # used_by_curr_pic_flag
            distances.append(distance)
    return distances


def _sequence_set(bits: Bits) -> tuple[int, _Sequence]:
    """Its id, and what slices need of it."""
    sub_layers = bits.take(8) >> 1 & 7
    _skip_profiles(bits, sub_layers)
    number = bits.golomb()
    has_separate_planes = bits.golomb() == 3 and bool(bits.take(1))
    bits.skip_golombs(2)  # width and height
    if bits.take(1):
        bits.skip_golombs(4)  # the margins
    bits.skip_golombs(2)  # the two depths
    order_bits = bits.count(12) + 4
    if bits.take(1):
        bits.skip_golombs(3 * sub_layers)  # the buffers of the lower layers
    bits.golomb()  # the size of the last layer's
    most_waiting = bits.golomb()  # sps_max_num_reorder_pics
    bits.skip_golombs(7)  # the latency, and the sizes of blocks
    if bits.take(1) and bits.take(1):  # scaling_list_enabled_flag, and sps_scaling_list_data_present_flag
        _skip_scaling_lists(bits)
    bits.take(2)  # amp_enabled_flag, sample_adaptive_offset_enabled_flag
    if bits.take(1):  # pcm_enabled_flag
        bits.take(8)
        bits.skip_golombs(2)
        bits.take(1)

    short_term_lists: list[list[int]] = []
    for _ in range(bits.count(_MOST_LISTS)):
        short_term_lists.append(_short_term_list(bits, short_term_lists, is_in_slice=False))
    long_term_orders = None
    if bits.take(1):
        long_term_orders = [bits.take(order_bits + 1) >> 1 for _ in range(bits.count(_MOST_REFERENCES))]
    return number, _Sequence(has_separate_planes, order_bits, most_waiting, short_term_lists, long_term_orders)


def _picture_set(bits: Bits) -> tuple[int, _PictureSet]:
    number = bits.golomb()
    sequence = bits.golomb()
    bits.take(1)  # dependent_slice_segments_enabled_flag
    return number, _PictureSet(sequence, has_output_flag=bool(bits.take(1)), extra_bits=bits.take(3))


def _recovery_distance(notes: bytes) -> int | None:
    """recovery_poc_cnt, if the unit has such a note: how many pictures it takes a refresh to cover the frame."""
    at = 0
    while at + 2 < len(notes) and 255 not in notes[at : at + 2]:
        kind, size = notes[at : at + 2]
        if kind == _RECOVERY_POINT:
            return signed(Bits(notes[at + 2 : at + 2 + size]).golomb())
        at += 2 + size
    return None


class References:
    """Is given the packets in the order of decoding. A picture's order is its place among those that are shown."""

    def __init__(self, extradata: bytes):
        self._extradata = extradata
        self._has_lengths = extradata[:1] == b"\1"  # as in an MP4. Other streams have a start code before each unit
        self._sequences: dict[int, _Sequence] = {}
        self._picture_sets: dict[int, _PictureSet] = {}
        self._whole: set[int] = set()  # the orders of the pictures that the decoder has, and that are right
        self._waiting: list[int] = []  # those of them that it keeps only until they are shown
        self._latest_order = 0  # of a picture that later ones count from
        self._is_at_start = True  # of the stream, or of one that was appended to it
        self._has_begun = False  # whether a keyframe has come, or a refresh has ended
        self._skips_leading = False
        self._refresh_distance: int | None = None
        self._refresh_end: int | None = None
        self.latest: tuple[int, int] | None = None  # a picture's order, and the period of what its header has of it
        with suppress(IndexError, ValueError):
            if self._has_lengths:
                for unit in parameter_sets("hevc", extradata):
                    self._read(memoryview(unit))
            else:
                self.lacks_one(extradata)

    def lacks_one(self, packet: bytes | memoryview) -> bool:
        """Whether its picture needs one that is missing, directly or through others."""
        verdicts = [self.unit_lacks_one(unit) for unit in self._units(memoryview(packet))]
        return any(verdicts)

    def unit_lacks_one(self, unit: memoryview) -> bool:
        """The same for one unit of a packet. Of a slice, `SLICE_HEAD_BYTES` are enough."""
        try:
            return self._read(unit)
        except (LookupError, ValueError):  # a damaged header, whose picture the next ones then miss
            return False

    def skips(self, first_slice: bytes | memoryview) -> bool:
        """Whether a decoder passes over that picture, which needs some from before the keyframe that it started at."""
        return self._skips_leading and first_slice[0] >> 1 & 63 in _SKIPPED_LEADING

    def _units(self, packet: memoryview) -> Iterator[memoryview]:
        if self._has_lengths:
            return (unit for _, unit in units_of("hevc", self._extradata, packet))
        return (packet[code.end() :] for code in _START_CODE.finditer(packet))

    def _read(self, unit: memoryview) -> bool:
        kind = unit[0] >> 1 & 63
        layer = (unit[0] & 1) << 5 | unit[1] >> 3
        if layer:
            return False
        if kind in _PICTURES and unit[2] & 128:  # first_slice_segment_in_pic_flag
            return self._picture(kind, unit)
        if kind == _SEQUENCE_SET:
            self._sequences.update([_sequence_set(self._head_of(unit))])
        elif kind == _PICTURE_SET:
            self._picture_sets.update([_picture_set(self._head_of(unit))])
        elif kind in _ENDS:
            self._is_at_start = True
        elif kind == _NOTES and not self._has_begun and self._refresh_distance is None:
            self._refresh_distance = _recovery_distance(self._notes_of(unit))
        return False

    @staticmethod
    def _head_of(unit: memoryview) -> Bits:
        return Bits(_payload(unit[:4096]))

    @staticmethod
    def _notes_of(unit: memoryview) -> bytes:
        next_unit = _START_CODE.search(unit)
        if next_unit:
            unit = unit[: next_unit.start()]
        return _payload(unit)

    def _picture(self, kind: int, unit: memoryview) -> bool:
        if self.skips(unit):
            return False
        is_keyframe = kind in _KEYFRAMES
        starts_afresh = is_keyframe and (kind != _CRA or self._is_at_start)
        self._is_at_start = False
        bits = Bits(_payload(unit[:SLICE_HEAD_BYTES]))
        sequence = self._up_to_order(bits, is_keyframe)
        order = 0
        needed = []
        if kind not in _IDR:
            order = bits.take(sequence.order_bits)
            if not starts_afresh:
                order = self._unwrapped(order, sequence)
            needed = self._short_term(bits, sequence, order) + self._long_term(bits, sequence, order)

        self.latest = (order, 1 << sequence.order_bits)
        is_in_lowest_layer = unit[1] & 7 == 1
        may_be_referred_to = is_keyframe or kind % 2 == 1
        if is_in_lowest_layer and may_be_referred_to and kind not in _LEADING:
            self._latest_order = order
        if is_keyframe:
            self._has_begun = True
            self._skips_leading = starts_afresh
        if starts_afresh:
            self._whole = set()
            self._waiting = []
        return self._keep(order, needed, is_keyframe, sequence)

    def _keep(self, order: int, needed: list[int], is_keyframe: bool, sequence: _Sequence) -> bool:
        """Notes which pictures a decoder has after this one. Returns whether it lacks one that is `needed`."""
        if is_keyframe:
            found = [each for each in needed if each in self._whole]
        elif self._is_refreshing(order):
            self._whole = {order, *needed}
            return True
        else:  # FFmpeg gives up at the first one that it misses, and so forgets those that are listed after it
            found = list(takewhile(self._whole.__contains__, needed))
        lacks = len(found) < len(needed) and not is_keyframe
        if not lacks:
            found.append(order)
            self._waiting = sorted([*self._waiting, order], reverse=True)[: sequence.most_waiting]
        self._whole = {*found, *self._waiting}
        return lacks

    def _is_refreshing(self, order: int) -> bool:
        """A stream without keyframes starts at a note that says from which picture on all is right."""
        if self._has_begun or self._refresh_distance is None:
            return False
        if self._refresh_end is None:
            self._refresh_end = order + self._refresh_distance
        else:
            self._has_begun = order >= self._refresh_end
        return not self._has_begun

    def _up_to_order(self, bits: Bits, is_keyframe: bool) -> _Sequence:
        bits.take(1 + is_keyframe)  # first_slice_segment_in_pic_flag, no_output_of_prior_pics_flag
        picture_set = self._picture_sets[bits.golomb()]
        sequence = self._sequences[picture_set.sequence]
        bits.take(picture_set.extra_bits)
        bits.golomb()  # slice_type
        bits.take(picture_set.has_output_flag + 2 * sequence.has_separate_planes)
        return sequence

    def _unwrapped(self, low_bits: int, sequence: _Sequence) -> int:
        """The nearest order that ends in those bits."""
        period = 1 << sequence.order_bits
        step = (low_bits - self._latest_order) % period
        if step > period // 2:
            step -= period
        return self._latest_order + step

    @staticmethod
    def _short_term(bits: Bits, sequence: _Sequence, order: int) -> list[int]:
        lists = sequence.short_term_lists
        if bits.take(1):  # short_term_ref_pic_set_sps_flag
            distances = lists[bits.index_into(len(lists))]
        else:
            distances = _short_term_list(bits, lists, is_in_slice=True)
        return [order + distance for distance in distances]

    def _long_term(self, bits: Bits, sequence: _Sequence, order: int) -> list[int]:
        listed = sequence.long_term_orders
        if listed is None:
            return []
        period = 1 << sequence.order_bits
        orders = []
        from_sequence = bits.count(_MOST_REFERENCES) if listed else 0
        periods_back = 0
        for number in range(from_sequence + bits.count(_MOST_REFERENCES)):
            if number < from_sequence:
                low_bits = listed[bits.index_into(len(listed))]
            else:
                low_bits = bits.take(sequence.order_bits + 1) >> 1
            if number == from_sequence:
                periods_back = 0
            if bits.take(1):  # delta_poc_msb_present_flag
                periods_back += bits.golomb()
                orders.append((order // period - periods_back) * period + low_bits)
            else:
                orders.append(next((each for each in self._whole if each % period == low_bits), low_bits))
        return orders
