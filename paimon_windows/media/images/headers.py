"""What a JPEG or PNG says about itself, read without a codec: size, channels and EXIF orientation."""

from __future__ import annotations

import struct
from typing import NamedTuple

from ..options import Corrupt
from ..pixels import UPRIGHT

# The second byte of a JPEG's markers.
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL_FRAME_MARKERS = (0xC0, 0xC1)
_SCAN_MARKER = 0xDA
_RESTART_INTERVAL_MARKER = 0xDD
_EXIF_MARKER = 0xE1

_PNG_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}  # by the colour type
_PNG_PALETTE = 3
ORIENTATION_TAG = 0x0112
_EXIF_LONG = 4  # the type of a value of 32 bits


class Header(NamedTuple):
    height: int
    width: int
    channels: int
    bits: int
    orientation: int
    length: int = 0  # of a JPEG's header, in bytes
    restarts: int | None = None  # the restart markers in the scan of a JPEG that is not progressive
    frames: int = 1  # of an animated PNG


def jpeg_header(data: bytes | memoryview) -> Header:
    try:
        return _jpeg_header(data)
    except (IndexError, struct.error):
        raise Corrupt("the JPEG ends within its header") from None


def _jpeg_header(data: bytes | memoryview) -> Header:
    frame = None
    units = None
    orientation = None
    restart_interval = 0
    at = 2
    while True:
        marker = data[at + 1]
        if data[at] != 0xFF or marker in (0xFF, 0):  # padding between segments
            at += 1
            continue
        if marker == _SCAN_MARKER:
            break
        body = at + 4
        end = at + 2 + (data[at + 2] << 8 | data[at + 3])
        if marker in _FRAME_MARKERS:
            frame = struct.unpack_from(">BHHB", data, body)
            units = None
            if marker in _SEQUENTIAL_FRAME_MARKERS:
                units = _coding_units(frame, samplings=data[body + 7 : end : 3])
        elif marker == _RESTART_INTERVAL_MARKER:
            (restart_interval,) = struct.unpack_from(">H", data, body)
        elif marker == _EXIF_MARKER and orientation is None and data[body : body + 6] == b"Exif\0\0":
            orientation = exif_orientation(data[body + 6 : end])
        at = end

    if frame is None:
        raise Corrupt("the JPEG has no frame header")
    bits, height, width, channels = frame
    restarts = _restarts(units, restart_interval)
    return Header(height, width, channels, bits, orientation or UPRIGHT, length=at + 2, restarts=restarts)


def _coding_units(frame: tuple[int, ...], samplings: bytes | memoryview) -> int:
    """How many blocks the picture is coded in. Each channel's sampling has a factor across and one down."""
    _, height, width, channels = frame
    unit_width = 8
    unit_height = 8
    if channels > 1:
        for sampling in samplings:
            unit_width = max(unit_width, 8 * (sampling >> 4))
            unit_height = max(unit_height, 8 * (sampling & 15))
    rows = -(-height // unit_height)
    columns = -(-width // unit_width)
    return rows * columns


def _restarts(units: int | None, interval: int) -> int | None:
    if units is None:
        return None
    if interval == 0:
        return 0
    return (units - 1) // interval


def png_header(data: bytes | memoryview) -> Header:
    """Transparency gives a palette an alpha channel. On grey and RGB it only names a colour, and adds none."""
    try:
        width, height, bits, colour_type = struct.unpack_from(">IIBB", data, 16)
        channels = _PNG_CHANNELS[colour_type]
    except (struct.error, KeyError):
        raise Corrupt("the PNG's header is damaged") from None
    orientation = UPRIGHT
    frames = 1
    at = 8
    while at + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        body = at + 8
        if kind == b"eXIf":
            orientation = exif_orientation(data[body : body + length])
        elif kind == b"tRNS" and colour_type == _PNG_PALETTE:
            channels = 4
        elif kind == b"acTL":
            frames = int.from_bytes(data[body : body + 4], "big")
        elif kind == b"IEND":
            break
        at = body + length + 4  # a CRC32 follows
    return Header(height, width, channels, bits, orientation, frames=frames)


def exif_orientation(exif: bytes | memoryview) -> int:
    """From 1 to 8. Damaged EXIF counts as upright, as it does in viewers."""
    try:
        value = _orientation_tag(exif)
    except struct.error:
        return UPRIGHT
    return value if 1 <= value <= 8 else UPRIGHT


def _orientation_tag(exif: bytes | memoryview) -> int:
    byte_order = "<" if exif[:2] == b"II" else ">"
    (directory,) = struct.unpack_from(byte_order + "I", exif, 4)
    (entries,) = struct.unpack_from(byte_order + "H", exif, directory)
    for entry in range(entries):
        at = directory + 2 + 12 * entry
        tag, kind = struct.unpack_from(byte_order + "HH", exif, at)
        if tag == ORIENTATION_TAG:
            layout = "I" if kind == _EXIF_LONG else "H"
            (value,) = struct.unpack_from(byte_order + layout, exif, at + 8)
            return int(value)
    return UPRIGHT
