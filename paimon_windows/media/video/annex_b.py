"""H.264 and HEVC as cameras send them: units that each follow a start code, without a container."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from ..options import Corrupt
from .bits import unescaped
from .references import Bits

_START_CODE = b"\0\0\1"
_MOST_BYTES_WITHOUT_PICTURE = 16 << 20


class Syntax(NamedTuple):
    """The numbers that a codec gives its kinds of unit."""

    codec: str
    header_bytes: int
    slices: Collection[int]
    entries: Collection[int]  # the slices at which decoding can start
    suffixes: Collection[int]  # what belongs to the picture before it
    video_set: int | None
    sequence_set: int
    picture_set: int

    def kind_of(self, unit: bytes) -> int:
        if self.codec == "h264":
            return unit[0] & 31
        return unit[0] >> 1 & 63

    def starts_picture(self, unit: bytes) -> bool:
        """Of a slice. In both codecs, the bit after the header is set if it begins at the top left corner."""
        return len(unit) > self.header_bytes and unit[self.header_bytes] >= 128

    def first_slice(self, picture: Iterable[bytes]) -> bytes:
        return next(unit for unit in picture if self.kind_of(unit) in self.slices)

    def is_entry(self, picture: Iterable[bytes]) -> bool:
        return self.kind_of(self.first_slice(picture)) in self.entries


SYNTAXES = {
    "h264": Syntax("h264", 1, (1, 2, 5), (5,), (3, 4, 10, 11, 12), None, 7, 8),
    "hevc": Syntax("hevc", 2, range(22), range(16, 22), (36, 37, 38, 40), 32, 33, 34),
}


def units_in(data: bytes) -> list[bytes]:
    before, *pieces = data.split(_START_CODE)
    if before.strip(b"\0"):
        raise Corrupt("its data does not begin with a start code, as H.264 and H.265 do outside a container")
    units = (piece.rstrip(b"\0") for piece in pieces)  # the zeros are a part of the next start code
    return [unit for unit in units if unit]


def joined(units: Iterable[bytes]) -> bytes:
    return b"".join(b"\0" + _START_CODE + unit for unit in units)


class PictureSplitter:
    """Sorts the units of a stream's packets into pictures. A packet may have none, or several."""

    def __init__(self, syntax: Syntax):
        self._syntax = syntax
        self._ahead: list[bytes] = []  # what has come for the next picture, such as parameter sets
        self._ahead_bytes = 0

    def pictures_in(self, packet: bytes) -> list[list[bytes]]:
        pictures: list[list[bytes]] = []
        for unit in units_in(packet):
            kind = self._syntax.kind_of(unit)
            if kind in self._syntax.slices:
                if self._syntax.starts_picture(unit):
                    pictures.append([])
                elif not pictures:  # nothing would tell if one of its parts were lost
                    raise Corrupt("it spreads one picture over several messages")
                pictures[-1] += [*self._ahead, unit]
                self._ahead = []
                self._ahead_bytes = 0
            elif pictures and not self._ahead and kind in self._syntax.suffixes:
                pictures[-1].append(unit)
            else:
                self._keep_for_next(unit)
        return pictures

    def _keep_for_next(self, unit: bytes) -> None:
        self._ahead.append(unit)
        self._ahead_bytes += len(unit)
        if self._ahead_bytes > _MOST_BYTES_WITHOUT_PICTURE:
            raise Corrupt("it has 16 MiB in a row without a picture")


class ParameterSets:
    """The latest ones of a stream. It may send them with each keyframe, or only when they change."""

    def __init__(self, syntax: Syntax):
        self._syntax = syntax
        self._video = b""
        self.sequence = b""
        self._pictures: dict[int, bytes] = {}  # by their ids

    def note(self, units: Iterable[bytes]) -> None:
        syntax = self._syntax
        for unit in units:
            kind = syntax.kind_of(unit)
            if kind == syntax.video_set:
                self._video = unit
            elif kind == syntax.sequence_set and unit != self.sequence:
                self.sequence = unit
                self._pictures = {}  # which were about the one before
            elif kind == syntax.picture_set:
                self._note_picture_set(unit)

    def _note_picture_set(self, unit: bytes) -> None:
        try:
            number = Bits(unescaped(unit[self._syntax.header_bytes :])).count(255)
        except ValueError:
            raise Corrupt("it has a damaged parameter set") from None
        self._pictures[number] = unit

    def all(self) -> list[bytes]:
        """Empty unless they are enough for a decoder."""
        sets = [self.sequence, *self._pictures.values()]
        if self._syntax.video_set is not None:
            sets.insert(0, self._video)
        if self._pictures and all(sets):
            return sets
        return []
