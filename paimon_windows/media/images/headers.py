"""What a JPEG or PNG says about itself, read without a codec: size, channels and EXIF orientation."""

from __future__ import annotations

import struct
from typing import NamedTuple

from ..options import Corrupt

_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_ORIENTATION_TAG = 0x0112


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
    at, orientation, frame, interval, units = 2, 0, None, 0, None
    try:
        while (marker := data[at + 1]) != 0xDA or data[at] != 0xFF:
            if data[at] != 0xFF or marker in (0xFF, 0):  # padding between segments
                at += 1
                continue
            end = at + 2 + (data[at + 2] << 8 | data[at + 3])
            if marker in _JPEG_FRAME_MARKERS:
                frame = struct.unpack_from(">BHHB", data, at + 4)
                units = _coding_units(frame, data[at + 11 : end : 3]) if marker in (0xC0, 0xC1) else None
            elif marker == 0xDD:
                (interval,) = struct.unpack_from(">H", data, at + 4)
            elif marker == 0xE1 and not orientation and data[at + 4 : at + 10] == b"Exif\0\0":
                orientation = exif_orientation(data[at + 10 : end])
            at = end
    except (IndexError, struct.error):
        raise Corrupt("the JPEG ends within its header") from None
    if frame is None:
        raise Corrupt("the JPEG has no frame header")
    restarts = None if units is None else (units - 1) // interval if interval else 0
    return Header(frame[1], frame[2], frame[3], frame[0], orientation or 1, at + 2, restarts)


def _coding_units(frame: tuple[int, ...], samplings: bytes | memoryview) -> int:
    _, height, width, channels = frame
    across = 8 * max(1, *(each >> 4 for each in samplings), 1) if channels > 1 else 8
    down = 8 * max(1, *(each & 15 for each in samplings), 1) if channels > 1 else 8
    return -(-height // down) * -(-width // across)


def png_header(data: bytes | memoryview) -> Header:
    """Transparency gives a palette an alpha channel. On grey and RGB it only names a colour, and adds none."""
    try:
        width, height, bits, colour_type = struct.unpack_from(">IIBB", data, 16)
        channels = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}[colour_type]
    except (struct.error, KeyError):
        raise Corrupt("the PNG's header is damaged") from None
    at, orientation, frames = 8, 1, 1
    while at + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        if kind == b"eXIf":
            orientation = exif_orientation(data[at + 8 : at + 8 + length])
        elif kind == b"tRNS" and colour_type == 3:
            channels = 4
        elif kind == b"acTL":
            frames = int.from_bytes(data[at + 8 : at + 12], "big")
        elif kind == b"IEND":
            break
        at += 12 + length
    return Header(height, width, channels, bits, orientation, frames=frames)


def exif_orientation(exif: bytes | memoryview) -> int:
    """From 1 to 8. Damaged EXIF counts as upright, as it does in viewers."""
    order = "<" if exif[:2] == b"II" else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", exif, 4)
        for entry in range(struct.unpack_from(order + "H", exif, directory)[0]):
            at = directory + 2 + 12 * entry
            tag, kind = struct.unpack_from(order + "HH", exif, at)
            if tag == _ORIENTATION_TAG:
                (value,) = struct.unpack_from(order + ("I" if kind == 4 else "H"), exif, at + 8)
                return int(value) if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return 1
