"""Reads a few fields of H.264 and HEVC headers. What it cannot read is a `ValueError`."""

from __future__ import annotations

import numpy as np

_MOST_BITS = 48  # of one field
_FULL_CHROMA = 3  # as chroma_format_idc
_PROFILES_WITH_FORMATS = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)


class BitReader:
    """Reads the same field of many headers at once. `heads` is `(headers, bytes)`, as they are stored."""

    def __init__(self, heads: np.ndarray):
        count, length = heads.shape
        # An encoder puts a 3 after two zero bytes. That is rare enough to leave such a stream to the decoder.
        is_inserted = (heads[:, :-2] | heads[:, 1:-1] | (heads[:, 2:] ^ 3)) == 0
        usable_bytes = np.where(is_inserted.any(axis=1), is_inserted.argmax(axis=1) + 2, length)
        data = np.append(heads, np.zeros(8, np.uint8))
        self._eight_bytes_at = np.ndarray(heads.size + 1, ">u8", data, strides=(1,))
        self._at = 8 * length * np.arange(count)  # in bits, through all headers
        self._limits = self._at + 8 * usable_bytes

    @classmethod
    def of(cls, header: bytes) -> BitReader:
        return cls(np.frombuffer(header.ljust(3, b"\0"), np.uint8)[None])

    def _upcoming(self) -> np.ndarray:
        shifted = self._eight_bytes_at[self._at >> 3] << (self._at & 7).astype(np.uint64)
        return (shifted >> np.uint64(64 - _MOST_BITS)).astype(np.int64)

    def take(self, count: int | np.ndarray) -> np.ndarray:
        values = self._upcoming() >> (_MOST_BITS - count)
        self._at += count
        if np.max(count) > _MOST_BITS or (self._at > self._limits).any():
            raise ValueError
        return values

    def golomb(self, only: np.ndarray | bool = True) -> np.ndarray:
        """A number n, stored as n + 1 after as many zeros as that has further bits. `only` says who has the field."""
        _, bit_lengths = np.frexp(self._upcoming())
        zeros = _MOST_BITS - bit_lengths.astype(np.int64)
        return self.take(np.where(only, 2 * zeros + 1, 0)) - 1

    def skip_golombs(self, count: int) -> None:
        for _ in range(count):
            self.golomb()

    def flag(self) -> bool:
        """Of a single header, as is `number`."""
        return bool(self.take(1)[0])

    def number(self) -> int:
        return int(self.golomb()[0])


def unescaped(unit: bytes | memoryview) -> bytes:
    """Without the 3 that an encoder puts after two zero bytes."""
    return bytes(unit).replace(b"\0\0\3", b"\0\0")


def signed(code: int) -> int:
    """The signed number that a Golomb code stands for: 0, 1, -1, 2, -2 and so on."""
    if code % 2:
        return (code + 1) // 2
    return -code // 2


def length_size_place(codec: str) -> int:
    """The byte of an `avcC` or `hvcC` box whose lowest two bits say how long the length before each unit is."""
    return 4 if codec == "h264" else 21


def parameter_sets(codec: str, configuration: bytes) -> list[bytes]:
    """The units of an MP4's `avcC` or `hvcC` box. It has a list for each kind of unit."""
    if configuration[length_size_place(codec)] & 3 != 3:  # lengths in packets have other than four bytes
        raise ValueError
    units: list[bytes] = []
    if codec == "h264":
        at = _read_units(configuration, 6, configuration[5] & 31, units)
        _read_units(configuration, at + 1, configuration[at], units)
        return units
    at = 23
    for _ in range(configuration[22]):
        count = int.from_bytes(configuration[at + 1 : at + 3])
        at = _read_units(configuration, at + 3, count, units)
    return units


def _read_units(configuration: bytes, at: int, count: int, units: list[bytes]) -> int:
    """Adds to `units`, and returns where their list ends. Each follows its length."""
    for _ in range(count):
        start = at + 2
        at = start + int.from_bytes(configuration[at:start])
        units.append(configuration[start:at])
    return at


def _h264_up_to_frame_bits(sequence: bytes) -> BitReader:
    bits = BitReader.of(unescaped(sequence)[4:])
    bits.golomb()  # seq_parameter_set_id
    if sequence[1] not in _PROFILES_WITH_FORMATS:
        return bits
    has_full_chroma = bits.number() == _FULL_CHROMA
    if has_full_chroma and bits.flag():  # the colours are in separate planes
        raise ValueError
    bits.skip_golombs(2)  # the two depths
    bits.flag()  # for lossless coding
    if bits.flag():  # seq_scaling_matrix_present_flag
        for number in range(12 if has_full_chroma else 8):
            if bits.flag():
                _skip_scaling_list(bits, 16 if number < 6 else 64)
    return bits


def _skip_scaling_list(bits: BitReader, size: int) -> None:
    """Its entries are stored as signed steps, and end early at a 0."""
    scale = 8
    for _ in range(size):
        scale = (scale + signed(bits.number())) % 256
        if scale == 0:
            break


def h264_frame_bits(sequence: bytes) -> int:
    """From a sequence parameter set: the bits of a slice's `frame_num`."""
    return _h264_up_to_frame_bits(sequence).number() + 4


def h264_order_fields(sequence: bytes) -> tuple[int, int]:
    """The same, and the bits of `pic_order_cnt_lsb`, or 0 if pictures are shown in the order of their decoding."""
    bits = _h264_up_to_frame_bits(sequence)
    frame_bits = bits.number() + 4
    order_kind = bits.number()
    if order_kind == 0:
        order_bits = bits.number() + 4
    elif order_kind == 2:
        order_bits = 0
    else:
        raise ValueError
    bits.golomb()  # max_num_ref_frames
    bits.flag()  # gaps_in_frame_num_value_allowed_flag
    bits.skip_golombs(2)  # width and height
    if not bits.flag():  # frame_mbs_only_flag: no picture is half a frame
        raise ValueError
    return frame_bits, order_bits


def hevc_order_bits(sequence: bytes) -> int:
    """From a sequence parameter set: the bits of a slice's `slice_pic_order_cnt_lsb`."""
    plain = unescaped(sequence)
    rest = plain[15:]  # after the profile, tier and level
    has_sub_layers = plain[2] & 14
    if has_sub_layers:
        if any(rest[:2]):  # they have profiles of their own
            raise ValueError
        rest = rest[2:]
    bits = BitReader.of(rest)
    bits.golomb()  # sps_seq_parameter_set_id
    if bits.number() == _FULL_CHROMA and bits.flag():  # the colours are in separate planes
        raise ValueError
    bits.skip_golombs(2)  # width and height
    if bits.flag():
        bits.skip_golombs(4)  # the margins
    bits.skip_golombs(2)  # the two depths
    return bits.number() + 4
