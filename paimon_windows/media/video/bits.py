"""Reads a few fields of H.264 and HEVC headers. What it cannot read is a `ValueError`."""

from __future__ import annotations

import numpy as np

_MOST_BITS = 48  # of one field
_PROFILES_WITH_FORMATS = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)


class BitReader:
    """Reads the same field of many headers at once. `heads` is `(headers, bytes)`, as they are stored."""

    def __init__(self, heads: np.ndarray):
        # An encoder puts a 3 after two zero bytes. That is rare enough to leave such a stream to the decoder.
        is_inserted = (heads[:, :-2] | heads[:, 1:-1] | heads[:, 2:] ^ 3) == 0
        usable = np.where(is_inserted.any(axis=1), is_inserted.argmax(axis=1) + 2, heads.shape[1])
        data = np.append(heads, np.zeros(8, np.uint8))
        self._eight_bytes_at = np.ndarray(heads.size + 1, ">u8", data, strides=(1,))
        self._at = 8 * heads.shape[1] * np.arange(len(heads))  # in bits, through all headers
        self._limits = self._at + 8 * usable

    @classmethod
    def of(cls, header: bytes) -> BitReader:
        return cls(np.frombuffer(header.ljust(3, b"\0"), np.uint8)[None])

    def _upcoming(self) -> np.ndarray:
        shifted = self._eight_bytes_at[self._at >> 3] << (self._at & 7).astype(np.uint64)
        return (shifted >> np.uint64(64 - _MOST_BITS)).astype(np.int64)

    def take(self, count: int | np.ndarray) -> np.ndarray:
        values = self._upcoming() >> _MOST_BITS - count
        self._at += count
        if np.max(count) > _MOST_BITS or (self._at > self._limits).any():
            raise ValueError
        return values

    def golomb(self, only: np.ndarray | bool = True) -> np.ndarray:
        """A number n, stored as n + 1 after as many zeros as that has further bits. `only` says who has the field."""
        zeros = _MOST_BITS - np.frexp(self._upcoming())[1].astype(np.int64)
        return self.take((2 * zeros + 1) * only) - 1


def parameter_sets(codec: str, configuration: bytes) -> list[bytes]:
    """The units of an MP4's `avcC` or `hvcC` box."""
    units, at = [], 5 if codec == "h264" else 23
    if configuration[4 if codec == "h264" else 21] & 3 != 3:  # lengths in packets have other than four bytes
        raise ValueError
    for number in range(2 if codec == "h264" else configuration[22]):  # a list for each kind of unit
        if codec == "h264":
            count, at = configuration[at] & (255 if number else 31), at + 1
        else:
            count, at = int.from_bytes(configuration[at + 1 : at + 3]), at + 3
        for _ in range(count):
            size = int.from_bytes(configuration[at : at + 2])
            units.append(configuration[at + 2 : (at := at + 2 + size)])
    return units


def _h264_up_to_frame_bits(sequence: bytes) -> BitReader:
    bits = BitReader.of(sequence.replace(b"\0\0\3", b"\0\0")[4:])
    bits.golomb()  # seq_parameter_set_id
    if sequence[1] in _PROFILES_WITH_FORMATS:
        has_full_chroma = bits.golomb()[0] == 3
        if has_full_chroma and bits.take(1)[0]:  # the colours are in separate planes
            raise ValueError
        bits.golomb(), bits.golomb(), bits.take(1)  # the two depths, and the flag for lossless coding
        for number in range((12 if has_full_chroma else 8) * bits.take(1)[0]):
            _skip_scaling_list(bits, (16 if number < 6 else 64) * bits.take(1)[0])
    return bits


def _skip_scaling_list(bits: BitReader, size: int) -> None:
    """Its entries are stored as signed steps, and end early at a 0."""
    scale = 8
    for _ in range(size):
        step = int(bits.golomb()[0])
        if not (scale := (scale + ((step + 1) // 2 if step % 2 else -step // 2)) % 256):
            break


def h264_frame_bits(sequence: bytes) -> int:
    """From a sequence parameter set: the bits of a slice's `frame_num`."""
    return int(_h264_up_to_frame_bits(sequence).golomb()[0]) + 4


def h264_order_fields(sequence: bytes) -> tuple[int, int]:
    """The same, and the bits of `pic_order_cnt_lsb`, or 0 if pictures are shown in the order of their decoding."""
    bits = _h264_up_to_frame_bits(sequence)
    frame_bits, order_kind = int(bits.golomb()[0]) + 4, bits.golomb()[0]
    order_bits = int(bits.golomb()[0]) + 4 if order_kind == 0 else 0
    bits.golomb(), bits.take(1), bits.golomb(), bits.golomb()  # references, gaps, width and height
    if order_kind not in (0, 2) or not bits.take(1)[0]:  # frame_mbs_only_flag: no picture is half a frame
        raise ValueError
    return frame_bits, order_bits


def hevc_order_bits(sequence: bytes) -> int:
    """From a sequence parameter set: the bits of a slice's `slice_pic_order_cnt_lsb`."""
    plain = sequence.replace(b"\0\0\3", b"\0\0")
    rest, has_sub_layers = plain[15:], plain[2] & 14  # after the profile, tier and level
    if has_sub_layers and any(rest[:2]):  # they have profiles of their own
        raise ValueError
    bits = BitReader.of(rest[2:] if has_sub_layers else rest)
    bits.golomb()  # sps_seq_parameter_set_id
    if bits.golomb()[0] == 3 and bits.take(1)[0]:  # the colours are in separate planes
        raise ValueError
    bits.golomb(), bits.golomb()  # width and height
    for _ in range(4 * bits.take(1)[0] + 2):  # the margins if there are any, and the two depths
        bits.golomb()
    return int(bits.golomb()[0]) + 4
