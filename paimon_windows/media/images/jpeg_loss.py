"""Whether a JPEG that its decoder complains of has lost any pixel. Cameras pad their JPEGs, or leave out the end."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np
import simplejpeg

from .headers import Header

_END = b"\xff\xd9"
_FIRST_RESTART = 0xD0  # of eight markers that take turns
_MARKER = re.compile(rb"\xff+[^\x00\xff]")
# Two fillers whose bits decode to different things.
_FILLERS = b"\x00" * 8, b"\xaa\xd5\xb6\xdb\xed\xf6\xfb\x6d"


def whole_jpeg(data: bytes, header: Header) -> bytes | None:
    """The JPEG without padding and with its end marker, if that is all that was wrong with it.

    Damage may also leave bytes over, but those are no padding. Only single-scan JPEGs are judged.
    """
    scan_header = data[header.length : header.length + 3]  # its length, and the channels that the scan has
    has_all_channels = scan_header[2:] == bytes([header.channels])
    if header.restarts is None or not has_all_channels:
        return None
    scan = header.length + int.from_bytes(scan_header[:2], "big")
    segments, markers = _segments(data, scan)
    restart_markers = [bytes([0xFF, _FIRST_RESTART + number % 8]) for number in range(header.restarts)]
    if markers != [*restart_markers, _END]:
        return None

    def joined(parts: Iterable[bytes], filler: bytes = b"") -> bytes:
        return data[:scan] + b"".join(part + filler + marker for part, marker in zip(parts, markers, strict=True))

    bare = joined(_unpadded(segment, spare=0) for segment in segments)
    try:
        simplejpeg.decode_jpeg(bare)
        return bare
    except ValueError as complaint:
        if "premature end" not in str(complaint).lower():
            return None
    # The last bytes of a segment may only have looked like padding. One that really ends too soon reads the filler.
    segments = [_unpadded(segment, spare=2) for segment in segments]
    first, second = (simplejpeg.decode_jpeg(joined(segments, filler), strict=False) for filler in _FILLERS)
    if not np.array_equal(first, second):
        return None
    return joined(segments)


def _segments(data: bytes, scan: int) -> tuple[list[bytes], list[bytes]]:
    """The coded data between the markers of a scan, and the marker after each. A missing end is added."""
    segments = []
    markers = []
    at = scan
    for found in _MARKER.finditer(data, scan):
        segments.append(data[at : found.start()])
        markers.append(found[0][-2:])
        if markers[-1] == _END:
            return segments, markers
        at = found.end()
    segments.append(data[at:].removesuffix(b"\xff"))
    markers.append(_END)
    return segments, markers


def _unpadded(segment: bytes, spare: int) -> bytes:
    """Without the zeros or repeated bytes at its end, but for `spare` of them and a zero that escapes a 0xFF."""
    kept = segment.rstrip(segment[-1:])
    ends_in_a_single_byte = len(kept) + 1 == len(segment)
    if ends_in_a_single_byte and segment[-1] != 0:
        return segment
    length = len(kept) + spare
    if kept.endswith(b"\xff"):
        length += 1
    return segment[:length]
