"""The packets of AV1 and VP9 may hold pictures ahead of their time, which a later packet shows.

A video that ends between the two would keep such a picture, although no player shows it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

# The kinds of AV1's units (section 6.2.2 of its specification) that begin a picture, or show an earlier one.
_FRAME_HEADER = 3
_FRAME = 6
_VP9_SEVERAL_PICTURES = 0b110  # the highest bits of a packet's last byte


def settled_count(codec: str, group: Iterable[memoryview]) -> int:
    """The most packets from the start of a group that show every picture which they hold."""
    settled = 0
    waiting = 0
    for count, packet in enumerate(group, 1):
        if codec == "av1":
            waiting += sum(_av1_pictures(packet)) - 1
        elif packet[-1] >> 5 == _VP9_SEVERAL_PICTURES:
            break
        if waiting == 0:
            settled = count
    return settled


def _av1_pictures(packet: memoryview) -> Iterator[bool]:
    """For each header of a picture, whether a new one follows."""
    at = 0
    while at < len(packet):
        header = packet[at]
        has_extension = header >> 2 & 1
        has_size = header >> 1 & 1
        at += 1 + has_extension
        size = len(packet) - at
        if has_size:
            size, at = _leb128(packet, at)
        if header >> 3 in (_FRAME_HEADER, _FRAME) and at < len(packet):
            shows_earlier_one = packet[at] >> 7
            yield not shows_earlier_one
        at += size


def _leb128(data: memoryview, start: int) -> tuple[int, int]:
    """A number, and where it ends."""
    number = 0
    for place, byte in enumerate(data[start : start + 8]):
        number |= (byte & 127) << 7 * place
        if byte < 128:
            return number, start + place + 1
    return 0, len(data)
