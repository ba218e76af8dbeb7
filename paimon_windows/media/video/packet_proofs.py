"""Proves without decoding that each packet of an MP4 is one frame, and that each keyframe is a clean start.

AV1 promises that. For H.264 and HEVC it is read off the first bytes of every unit, for all packets at once. Only plain
streams pass: whole frames, in closed groups, under one set of parameters. Anything else is `Unproved`, and is decoded.
The names of the fields that are skipped are those of ITU-T H.264 and H.265, section 7.3.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from . import Unproved, VideoFile
from .bits import BitReader, h264_order_fields, hevc_order_bits, parameter_sets
from .mp4 import Mp4Track
from .references import SLICE_HEAD_BYTES, References

_HEAD_BYTES = 16  # of a unit, with its length
_MOST_UNITS = 256  # in one packet
_READ_BYTES = 2 << 20


class _Units(NamedTuple):
    """The NAL units of some packets, in no particular order."""

    packets: np.ndarray
    positions: np.ndarray
    sizes: np.ndarray
    heads: np.ndarray  # (n, 12)


def require_a_frame_for_each_packet(file: VideoFile, track: Mp4Track) -> None:
    if track.codec == "av1":
        first = bytes(file.read(int(track.positions[0]), int(track.positions[0]) + 3)).removeprefix(b"\x12\0")
        _require(first[:1] == b"\x0a" and (np.diff(track.stamps) > 0).all())  # it starts with a sequence header
        return
    _require(track.codec in ("h264", "hevc") and track.is_shown.all())
    try:
        (_h264 if track.codec == "h264" else _hevc)(file, track)
    except (IndexError, ValueError):  # malformed parameter sets
        raise Unproved from None


def _require(holds: object) -> None:
    if not holds:
        raise Unproved


def _units(file: VideoFile, track: Mp4Track) -> _Units:
    """In a packet, each unit follows its length. Each round takes one more of every packet that has any left."""
    _require((np.diff(track.positions) > 0).all())
    rounds = []
    for packets in np.split(np.arange(len(track.sizes)), np.flatnonzero(np.diff(track.positions // _READ_BYTES)) + 1):
        at, ends = track.positions[packets], track.positions[packets] + track.sizes[packets]
        start, stop = int(at[0]), int(ends.max()) + _HEAD_BYTES
        data = np.frombuffer(bytes(file.read(start, stop)).ljust(stop - start, b"\0"), np.uint8)
        head_at = np.lib.stride_tricks.sliding_window_view(data, _HEAD_BYTES)
        for _ in range(_MOST_UNITS):
            heads = head_at[at - start]
            sizes = heads.view(">u4")[:, 0].astype(np.int64)
            rounds.append((packets, at + 4, sizes, heads[:, 4:]))
            at = at + 4 + sizes
            _require(sizes.min() >= 2 and (at <= ends).all())
            packets, at, ends = (each[at < ends] for each in (packets, at, ends))
            if not len(packets):
                break
        _require(not len(packets))
    return _Units(*map(np.concatenate, zip(*rounds, strict=True)))


def _require_only(file: VideoFile, units: _Units, chosen: np.ndarray, known: list[bytes]) -> None:
    """The chosen units only repeat parameter sets that the MP4's description has."""
    spans = zip(units.positions[chosen].tolist(), units.sizes[chosen].tolist(), strict=True)
    repeated = {bytes(file.read(start, start + size)).rstrip(b"\0") for start, size in spans}
    _require(repeated <= {each.rstrip(b"\0") for each in known})


def _pictures(units: _Units, starts_one: np.ndarray, count: int) -> np.ndarray:
    """The head of the first slice of each packet's one picture."""
    packets = units.packets[starts_one]
    _require(np.array_equal(np.sort(packets), np.arange(count)))
    return units.heads[starts_one][np.argsort(packets)]


def _h264(file: VideoFile, track: Mp4Track) -> None:
    known = parameter_sets(track.codec, track.configuration)
    (sequence,) = (each for each in known if each[0] & 31 == 7)
    frame_bits, order_bits = h264_order_fields(sequence)
    units = _units(file, track)
    kinds = units.heads[:, 0] & 31
    _require(np.isin(kinds, (1, 5, 6, 7, 8, 9, 12)).all())  # slices, notes, parameter sets, delimiters and filler
    _require_only(file, units, kinds == 7, known)
    heads = _pictures(units, np.isin(kinds, (1, 5)) & (units.heads[:, 1] >= 128), len(track.sizes))
    _require(np.array_equal(heads[:, 0] & 31 == 5, track.is_key))  # the keyframes are the IDR pictures

    bits = BitReader(heads[:, 1:])
    for _ in ("first_mb_in_slice", "slice_type", "pic_parameter_set_id"):
        bits.golomb()
    # frame_num counts the pictures that others refer to. After one that is missing, the decoder may drop frames.
    steps, is_referred_to = np.diff(bits.take(frame_bits)) % (1 << frame_bits), heads[:-1, 0] >> 5 > 0
    _require(((steps == is_referred_to) | track.is_key[1:]).all())
    bits.golomb(only=track.is_key)  # idr_pic_id
    _require_stamps_in(_unwrapped(bits.take(order_bits), order_bits) if order_bits else np.arange(len(heads)), track)


def _hevc(file: VideoFile, track: Mp4Track) -> None:
    known = parameter_sets(track.codec, track.configuration)
    (picture_set,) = (each for each in known if each[0] >> 1 == 34)
    bits = BitReader.of(picture_set[2:])
    for _ in ("pps_pic_parameter_set_id", "pps_seq_parameter_set_id"):
        bits.golomb()
    _require(not bits.take(2)[0] & 1)  # output_flag_present_flag, by which a picture may hide itself
    extra_bits = int(bits.take(3)[0])
    (order_bits,) = (hevc_order_bits(each) for each in known if each[0] >> 1 == 33)
    units = _units(file, track)
    kinds, layers = units.heads[:, 0] >> 1, (units.heads[:, 0] & 1) << 5 | units.heads[:, 1] >> 3
    is_slice = (kinds <= 5) | np.isin(kinds, (19, 20, 21))  # of trailing pictures and keyframes; none that lead
    _require((is_slice | np.isin(kinds, (32, 33, 34, 35, 38, 39, 40))).all() and not layers.any())
    _require_only(file, units, np.isin(kinds, (33, 34)), known)
    starts_one = is_slice & (units.heads[:, 2] >= 128)
    heads = _pictures(units, starts_one, len(track.sizes))
    _require(np.array_equal(heads[:, 0] >> 1 >= 19, track.is_key))
    bits = BitReader(heads[:, 2:])
    bits.take(1)  # first_slice_segment_in_pic_flag
    _require(not bits.take(track.is_key.astype(int)).any())  # no_output_of_prior_pics_flag
    bits.golomb(), bits.take(extra_bits), bits.golomb()  # the picture's parameter set, reserved flags and slice_type
    is_idr = np.isin(heads[:, 0] >> 1, (19, 20))  # its order is 0, and not stored
    order = _unwrapped(bits.take(order_bits * ~is_idr), order_bits)
    _require_stamps_in(order, track)
    _require(((np.diff(order[np.argsort(track.stamps)]) == 1) | track.is_key[1:]).all())  # no picture is missing
    if track.is_reordered:  # then the last picture of a group may be, though earlier ones need it
        _require_every_reference(file, track, np.sort(units.positions[starts_one]))


def _require_every_reference(file: VideoFile, track: Mp4Track, slices: np.ndarray) -> None:
    """`slices` has the position of each picture's first one."""
    references = References(track.configuration)
    for start in slices.tolist():
        head = memoryview(file.read(start, start + SLICE_HEAD_BYTES))
        _require(not references.unit_lacks_one(head))


def _unwrapped(low_bits: np.ndarray, count: int) -> np.ndarray:
    """The pictures' order, of which a header has only the last `count` bits."""
    half = 1 << count - 1
    return np.cumsum((np.diff(low_bits, prepend=0) + half) % (2 * half) - half)


def _require_stamps_in(order: np.ndarray, track: Mp4Track) -> None:
    """A keyframe index tells readers that the decoder gives the frames in the order of their stamps."""
    by_stamp = np.argsort(track.stamps, kind="stable")
    _require(np.array_equal(by_stamp, np.lexsort((order, np.cumsum(track.is_key)))))
    _require(np.array_equal(track.is_key[by_stamp], track.is_key))
