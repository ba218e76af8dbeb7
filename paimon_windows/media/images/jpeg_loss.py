"""Whether a JPEG that its decoder complains of has lost any pixel. Cameras pad their JPEGs, or leave out the end."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np
import simplejpeg

from .headers import Header

_END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff+[^\x00\xff]")
# Two fillers whose bits decode to different things.
_FILLERS = b"\x00" * 8, b"\xaa\xd5\xb6\xdb\xed\xf6\xfb\x6d"


def whole_jpeg(data: bytes, header: Header) -> bytes | None:
    """The JPEG without padding and with its end marker, if that is all that was wrong with it.

    Damage may also leave bytes over, but those are no padding. Only single-scan JPEGs are judged.
    """
    scan = header.length + int.from_bytes(data[header.length : header.length + 2], "big")
    if header.restarts is None or data[header.length + 2 : header.length + 3] != bytes([header.channels]):
        return None
    segments, markers, at = [], [], scan
    for marker in _MARKER.finditer(data, scan):
        segments.append(data[at : marker.start()])
        markers.append(marker[0][-2:])
        at = marker.end()
        if markers[-1] == _END:
            break
    else:
        segments.append(data[at:].removesuffix(b"\xff"))
        markers.append(_END)
    if markers != [*(bytes([0xFF, 0xD0 + number % 8]) for number in range(header.restarts)), _END]:
        return None

    def joined(parts: Iterable[bytes], filler: bytes = b"") -> bytes:
        return data[:scan] + b"".join(part + filler + marker for part, marker in zip(parts, markers, strict=True))

    try:
        simplejpeg.decode_jpeg(bare := joined(_unpadded(segment, 0) for segment in segments))
        return bare
    except ValueError as complaint:
        if "premature end" not in str(complaint).lower():
            return None
    # The last bytes of a segment may only have looked like padding. One that really ends too soon reads the filler.
    segments = [_unpadded(segment, 2) for segment in segments]
    first, second = (simplejpeg.decode_jpeg(joined(segments, filler), strict=False) for filler in _FILLERS)
    return joined(segments) if np.array_equal(first, second) else None


def _unpadded(segment: bytes, spare: int) -> bytes:
    """Without the zeros or repeated bytes at its end, but for `spare` of them and a zero that escapes a 0xFF."""
    kept = segment.rstrip(segment[-1:])
    if len(kept) + 1 == len(segment) and segment[-1]:
        return segment
    return segment[: len(kept) + spare + kept.endswith(b"\xff")]
