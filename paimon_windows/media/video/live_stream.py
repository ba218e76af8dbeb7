"""Makes videos of a camera's H.264 or HEVC packets as they were received, without decoding them.

The stream may begin anywhere, and lack packets. A video begins at a keyframe and ends before the first picture that
needs a missing one, or where the parameter sets change. So each is a sound video of its own.
"""

from __future__ import annotations

from array import array
from typing import IO, NamedTuple

import numpy as np

from ... import runtime
from .annex_b import SYNTAXES, ParameterSets, PictureSplitter, Syntax, joined, units_in
from .chains import BrokenChain, PictureLink, chain_for
from .files import VideoSource
from .stream_muxing import as_video

_HEVC_CRA = 21


class StreamVideo(NamedTuple):
    """The arrays have an entry for each of its frames that is not damaged, in the order in which they are shown."""

    source: VideoSource
    frames: np.ndarray  # their numbers in it
    times: np.ndarray


class _Unbroken:
    """The pictures of one video, in the order of decoding."""

    def __init__(self, syntax: Syntax, parameter_sets: list[bytes], shortest_group: int):
        self.parameter_sets = parameter_sets
        self.pictures = array("q")  # their places in the stream
        self.orders = array("q")
        self._syntax = syntax
        self._chain = chain_for(syntax.codec, parameter_sets)
        self._shortest_group = shortest_group
        self._group: set[int] = set()  # the orders since the latest keyframe

    def add(self, place: int, units: list[bytes], room: int) -> bool:
        """`room` is how many may have been lost just before it. False if it is passed over, or else `BrokenChain`."""
        link = self._chain.link(self._syntax.first_slice(units), units)
        if link is None:
            return False
        is_repeated = link.order in self._group
        if self._syntax.is_entry(units):
            is_doubtful = is_repeated and _is_open_entry(self._syntax, units)
            self._group = set()
        else:
            is_doubtful = is_repeated or room >= self._least_unseen_loss(link)
        if is_doubtful:
            raise BrokenChain
        self._group.add(link.order)
        self.pictures.append(place)
        self.orders.append(link.order)
        return True

    def _least_unseen_loss(self, link: PictureLink) -> int:
        """The fewest pictures that can be lost before this one, and leave headers that follow each other.

        That is a whole period of their numbers, or else the rest of this group and the next one up to the same number.
        """
        rest_of_group = max(0, self._shortest_group - len(self._group))
        return min(link.period, rest_of_group + (link.number or link.period))


class LiveStream:
    """Keeps the pictures in `file`, and only a few numbers of each in memory. A fault is a `Corrupt`.

    Attributes:
        before_start: How many pictures `videos` has left out because the stream begins after what they need.
        after_loss: And how many because a later one is missing, or damaged.
    """

    def __init__(self, codec: str, file: IO[bytes]):
        self.codec = codec
        self.before_start = 0
        self.after_loss = 0
        self._syntax = SYNTAXES[codec]
        self._splitter = PictureSplitter(self._syntax)
        self._file = file
        self._bounds = array("q", [0])  # of the pictures in the file
        self._is_entry = array("b")
        self._picture_counts = array("q")  # of the packets that have any

    def add(self, packet: bytes) -> bool:
        """Returns whether it has a picture."""
        pictures = self._splitter.pictures_in(packet)
        for units in pictures:
            self._bounds.append(self._bounds[-1] + self._file.write(joined(units)))
            self._is_entry.append(self._syntax.is_entry(units))
        if pictures:
            self._picture_counts.append(len(pictures))
        return bool(pictures)

    def videos(self, times: np.ndarray, counter: np.ndarray | None = None) -> list[StreamVideo]:
        """Both have a number for each packet with a picture. `counter` is the sender's, if it may have one."""
        counts = np.array(self._picture_counts)
        ticks = times
        if counter is not None and _counts_one_by_one(counter):
            ticks = counter
        room = np.zeros(counts.sum(), np.int64)
        room[np.cumsum(counts) - counts] = _missing_before(ticks) * round(counts.mean())
        groups = np.cumsum(self._is_entry)
        picture_times = times.repeat(counts)
        return [self._video(unbroken, groups, picture_times) for unbroken in self._unbroken_parts(room.tolist())]

    def _picture(self, place: int) -> bytes:
        runtime.check()
        self._file.seek(self._bounds[place])
        return self._file.read(self._bounds[place + 1] - self._bounds[place])

    def _unbroken_parts(self, room: list[int]) -> list[_Unbroken]:
        """`room` says for each picture how many may have been lost just before it."""
        syntax = self._syntax
        sets = ParameterSets(syntax)
        shortest_group = min(np.diff(np.flatnonzero(self._is_entry)).tolist(), default=1)
        parts: list[_Unbroken] = []
        is_broken = True
        for place, is_entry in enumerate(self._is_entry):
            units = units_in(self._picture(place))
            sets.note(units)
            if is_entry:
                may_miss_earlier_ones = room[place] > 0 and _is_open_entry(syntax, units)
                is_broken = is_broken or may_miss_earlier_ones or sets.all() != parts[-1].parameter_sets
                if is_broken and sets.all():
                    parts.append(_Unbroken(syntax, sets.all(), shortest_group))
                    is_broken = False
            if is_broken:
                self._leave_out(is_at_start=not parts)
                continue
            try:
                if not parts[-1].add(place, units, room[place]):
                    self._leave_out(is_at_start=len(parts) == 1)
            except BrokenChain:
                is_broken = True
                self._leave_out(is_at_start=False)
        return [part for part in parts if part.pictures]

    def _leave_out(self, is_at_start: bool) -> None:
        if is_at_start:
            self.before_start += 1
        else:
            self.after_loss += 1

    def _video(self, unbroken: _Unbroken, groups: np.ndarray, times: np.ndarray) -> StreamVideo:
        """`groups` and `times` are those of all pictures of the stream."""
        places = np.array(unbroken.pictures)
        groups = groups[places]
        times = times[places]
        frame_numbers = np.argsort(np.lexsort((unbroken.orders, groups)))
        is_reordered = (np.diff(frame_numbers) < 0).any()
        if is_reordered:  # a time may be that of taking the picture or of sending it, so only its rank counts
            times = times[np.lexsort((times, groups))]

        packets = map(self._picture, unbroken.pictures)
        source, whole = as_video(self._syntax, unbroken.parameter_sets, packets, frame_numbers, groups)
        self.after_loss += len(places) - len(whole)
        return StreamVideo(source, whole, times[whole])


def _is_open_entry(syntax: Syntax, units: list[bytes]) -> bool:
    """Whether it is a keyframe at which a decoder does not forget the pictures before it."""
    return syntax.kind_of(syntax.first_slice(units)) == _HEVC_CRA


def _counts_one_by_one(counter: np.ndarray) -> bool:
    steps = np.diff(np.sort(counter))
    return bool(len(steps) and steps.all() and np.median(steps) == 1)


def _missing_before(ticks: np.ndarray) -> np.ndarray:
    """How many packets may be missing just before each, going by the ticks that no packet has."""
    distinct, ranks = np.unique(ticks, return_inverse=True)
    if len(distinct) < 2:
        return np.zeros(len(ticks), np.int64)
    steps = np.diff(distinct)
    missing = np.maximum(np.rint(steps / np.median(steps)).astype(np.int64) - 1, 0)
    furthest = np.maximum.accumulate(ranks)
    missing_so_far = np.append(0, np.cumsum(missing))[furthest]
    passed = np.diff(missing_so_far, prepend=missing_so_far[0])
    # With B-frames, the ticks of lost packets also lie among those of their neighbours, on both sides.
    disorder = int((furthest - ranks).max())
    return np.where(passed > 0, passed + 2 * disorder, 0)
