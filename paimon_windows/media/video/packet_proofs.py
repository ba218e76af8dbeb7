"""Proves without decoding that each packet of an MP4 is one frame, and that each keyframe is a clean start.

AV1 promises that. For H.264 and HEVC it is read off the first bytes of every unit, for all packets at once. Only plain
streams pass: whole frames, in closed groups, under one set of parameters. Anything else is `Unproved`, and is decoded.
The names of the fields that are skipped are those of ITU-T H.264 and H.265, section 7.3.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .bits import BitReader, h264_order_fields, hevc_order_bits, parameter_sets
from .files import VideoFile
from .mp4 import Mp4Track
from .references import SLICE_HEAD_BYTES, References
from .unproved import Unproved, require

_LENGTH_BYTES = 4  # before each unit
_HEAD_BYTES = 16  # of a unit, with its length
_MOST_UNITS = 256  # in one packet
_READ_BYTES = 2 << 20

_AV1_DELIMITER = b"\x12\0"
_AV1_SEQUENCE_HEADER = b"\x0a"
# The kinds of unit that a plain stream has.
_H264_IDR = 5
_H264_SLICES = (1, _H264_IDR)
_H264_SEQUENCE_SET = 7
_H264_OTHERS = (6, _H264_SEQUENCE_SET, 8, 9, 12)  # notes, parameter sets, delimiters and filler
_HEVC_IDR = (19, 20)
_HEVC_KEYFRAMES = (*_HEVC_IDR, 21)
_HEVC_SLICES = (*range(6), *_HEVC_KEYFRAMES)  # none of a picture that is shown before its keyframe
_HEVC_SEQUENCE_SET = 33
_HEVC_PICTURE_SET = 34
_HEVC_OTHERS = (32, _HEVC_SEQUENCE_SET, _HEVC_PICTURE_SET, 35, 38, 39, 40)


class _Units(NamedTuple):
    """The NAL units of some packets, in no particular order."""

    packets: np.ndarray
    positions: np.ndarray
    sizes: np.ndarray
    heads: np.ndarray  # (n, 12)


def require_a_frame_for_each_packet(file: VideoFile, track: Mp4Track) -> None:
    if track.codec == "av1":
        _prove_av1(file, track)
        return
    require(track.codec in ("h264", "hevc") and track.is_shown.all())
    prove = _prove_h264 if track.codec == "h264" else _prove_hevc
    try:
        prove(file, track)
    except (IndexError, ValueError):  # malformed parameter sets
        raise Unproved from None


def _prove_av1(file: VideoFile, track: Mp4Track) -> None:
    start = int(track.positions[0])
    first_unit = bytes(file.read(start, start + 3)).removeprefix(_AV1_DELIMITER)
    require(first_unit.startswith(_AV1_SEQUENCE_HEADER))
    require((np.diff(track.stamps) > 0).all())


def _units(file: VideoFile, track: Mp4Track) -> _Units:
    require((np.diff(track.positions) > 0).all())
    read_bounds = np.flatnonzero(np.diff(track.positions // _READ_BYTES)) + 1
    found: list[_Units] = []
    for packets in np.split(np.arange(len(track.sizes)), read_bounds):
        found += _units_in(file, track, packets)
    return _Units(*map(np.concatenate, zip(*found, strict=True)))


def _units_in(file: VideoFile, track: Mp4Track, packets: np.ndarray) -> Iterator[_Units]:
    """In a packet, each unit follows its length. Each round takes one more of every packet that has any left."""
    at = track.positions[packets]
    ends = at + track.sizes[packets]
    start = int(at[0])
    stop = int(ends.max()) + _HEAD_BYTES
    data = np.frombuffer(bytes(file.read(start, stop)).ljust(stop - start, b"\0"), np.uint8)
    head_at = np.lib.stride_tricks.sliding_window_view(data, _HEAD_BYTES)
    for _ in range(_MOST_UNITS):
        heads = head_at[at - start]
        sizes = heads.view(">u4")[:, 0].astype(np.int64)
        yield _Units(packets, at + _LENGTH_BYTES, sizes, heads[:, _LENGTH_BYTES:])
        at = at + _LENGTH_BYTES + sizes
        require(sizes.min() >= 2 and (at <= ends).all())
        has_more = at < ends
        if not has_more.any():
            return
        packets = packets[has_more]
        at = at[has_more]
        ends = ends[has_more]
    raise Unproved


def _require_only(file: VideoFile, units: _Units, chosen: np.ndarray, known: list[bytes]) -> None:
    """The chosen units only repeat parameter sets that the MP4's description has."""
    spans = zip(units.positions[chosen].tolist(), units.sizes[chosen].tolist(), strict=True)
    repeated = {bytes(file.read(start, start + size)).rstrip(b"\0") for start, size in spans}
    require(repeated <= {each.rstrip(b"\0") for each in known})


def _first_slices(units: _Units, starts_picture: np.ndarray, count: int) -> np.ndarray:
    """The head of the first slice of each packet's one picture."""
    packets = units.packets[starts_picture]
    require(np.array_equal(np.sort(packets), np.arange(count)))
    return units.heads[starts_picture][np.argsort(packets)]


def _prove_h264(file: VideoFile, track: Mp4Track) -> None:
    known = parameter_sets(track.codec, track.configuration)
    (sequence,) = (each for each in known if each[0] & 31 == _H264_SEQUENCE_SET)
    frame_bits, order_bits = h264_order_fields(sequence)

    units = _units(file, track)
    kinds = units.heads[:, 0] & 31
    require(np.isin(kinds, _H264_SLICES + _H264_OTHERS).all())
    _require_only(file, units, kinds == _H264_SEQUENCE_SET, known)
    starts_picture = np.isin(kinds, _H264_SLICES) & (units.heads[:, 1] >= 128)  # first_mb_in_slice is 0
    heads = _first_slices(units, starts_picture, len(track.sizes))
    require(np.array_equal(heads[:, 0] & 31 == _H264_IDR, track.is_key))

    bits = BitReader(heads[:, 1:])
    bits.skip_golombs(3)  # first_mb_in_slice, slice_type and pic_parameter_set_id
    # frame_num counts the pictures that others refer to. After one that is missing, the decoder may drop frames.
    steps = np.diff(bits.take(frame_bits)) % (1 << frame_bits)
    is_referred_to = heads[:-1, 0] >> 5 > 0
    require(((steps == is_referred_to) | track.is_key[1:]).all())
    bits.golomb(only=track.is_key)  # idr_pic_id
    if order_bits:
        order = _unwrapped(bits.take(order_bits), order_bits)
    else:
        order = np.arange(len(heads))
    _require_stamps_in(order, track)


def _prove_hevc(file: VideoFile, track: Mp4Track) -> None:
    known = parameter_sets(track.codec, track.configuration)
    (picture_set,) = (each for each in known if each[0] >> 1 == _HEVC_PICTURE_SET)
    (sequence,) = (each for each in known if each[0] >> 1 == _HEVC_SEQUENCE_SET)
    extra_bits = _hevc_extra_bits(picture_set)
    order_bits = hevc_order_bits(sequence)

    units = _units(file, track)
    kinds = units.heads[:, 0] >> 1
    layers = (units.heads[:, 0] & 1) << 5 | units.heads[:, 1] >> 3
    require(np.isin(kinds, _HEVC_SLICES + _HEVC_OTHERS).all() and not layers.any())
    _require_only(file, units, np.isin(kinds, (_HEVC_SEQUENCE_SET, _HEVC_PICTURE_SET)), known)
    starts_picture = np.isin(kinds, _HEVC_SLICES) & (units.heads[:, 2] >= 128)  # first_slice_segment_in_pic_flag
    heads = _first_slices(units, starts_picture, len(track.sizes))
    picture_kinds = heads[:, 0] >> 1
    require(np.array_equal(np.isin(picture_kinds, _HEVC_KEYFRAMES), track.is_key))

    bits = BitReader(heads[:, 2:])
    bits.take(1)  # first_slice_segment_in_pic_flag
    require(not bits.take(track.is_key.astype(int)).any())  # no_output_of_prior_pics_flag
    bits.golomb()  # slice_pic_parameter_set_id
    bits.take(extra_bits)
    bits.golomb()  # slice_type
    stored_bits = np.where(np.isin(picture_kinds, _HEVC_IDR), 0, order_bits)  # the order of an IDR picture is 0
    order = _unwrapped(bits.take(stored_bits), order_bits)
    _require_stamps_in(order, track)

    follows_the_last = np.diff(order[np.argsort(track.stamps)]) == 1
    require((follows_the_last | track.is_key[1:]).all())  # no picture is missing
    if track.is_reordered:  # then the last picture of a group may be, though earlier ones need it
        _require_every_reference(file, track, np.sort(units.positions[starts_picture]))


def _hevc_extra_bits(picture_set: bytes) -> int:
    """num_extra_slice_header_bits."""
    bits = BitReader.of(picture_set[2:])
    bits.skip_golombs(2)  # its own id, and that of its sequence
    bits.flag()  # dependent_slice_segments_enabled_flag
    require(not bits.flag())  # output_flag_present_flag, by which a picture may hide itself
    return int(bits.take(3)[0])


def _require_every_reference(file: VideoFile, track: Mp4Track, slices: np.ndarray) -> None:
    """`slices` has the position of each picture's first one."""
    references = References(track.configuration)
    for start in slices.tolist():
        head = memoryview(file.read(start, start + SLICE_HEAD_BYTES))
        require(not references.unit_lacks_one(head))


def _unwrapped(low_bits: np.ndarray, count: int) -> np.ndarray:
    """The pictures' order, of which a header has only the last `count` bits."""
    period = 1 << count
    half = period // 2
    nearest_steps = (np.diff(low_bits, prepend=0) + half) % period - half
    return np.cumsum(nearest_steps)


def _require_stamps_in(order: np.ndarray, track: Mp4Track) -> None:
    """Stored keyframes tell readers that the decoder gives the frames in the order of their stamps."""
    by_stamp = np.argsort(track.stamps, kind="stable")
    by_group_and_order = np.lexsort((order, np.cumsum(track.is_key)))
    require(np.array_equal(by_stamp, by_group_and_order))
    require(np.array_equal(track.is_key[by_stamp], track.is_key))
