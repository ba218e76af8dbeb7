"""Numbers the windows of an episode index, and finds the rows of each."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from ..errors import NoWindows
from .frames import PIECE_FRAMES, FrameIndex, Ranges, bounds_of, containing
from .order import Pieces
from .spec import FIRST, LAST, WindowSpec

# Rows that have no episodes are shuffled as if every so many were one.
ROWS_PER_PIECE = 1024


@dataclass(frozen=True)
class Anchors:
    """A batch of windows, as frame numbers of the index: each one's anchor, and the two ends of its sequence."""

    sequence: np.ndarray
    frame: np.ndarray
    first: np.ndarray
    last: np.ndarray
    row: np.ndarray | None  # the anchor's, if each sequence is stored in one run


class Upcoming(Protocol):
    """What a dataset will be asked for next. The rows are worked out only if someone needs them."""

    def rows(self, column: str) -> tuple[np.ndarray, float]:
        """The rows of a stored column in order of use, and this dataset's share of the windows."""


@dataclass(frozen=True)
class UpcomingWindows:
    index: WindowIndex
    windows: np.ndarray  # numbered through all members of a mixture, in order of use
    first: int  # the number of this dataset's first window among those
    period: int  # the windows of all members together

    def rows(self, column: str) -> tuple[np.ndarray, float]:
        numbers = self.windows % self.period - self.first
        spec = self.index.spec
        own = numbers[(numbers >= 0) & (numbers < len(self.index))]
        readers = [name for name in spec.offsets if spec.original(name) == column]
        if column == spec.time_key:  # each stream reads the times of its frames
            readers += spec.seconds
        offsets = tuple(dict.fromkeys(offset for name in readers for offset in spec.offsets[name]))
        return self.index.first_rows(own, offsets), len(own) / max(1, len(numbers))


class WindowIndex:
    """Window `i` is the `i`-th anchor, by episode and then by frame. Strides count from a sequence's start.

    Anchors are held as strips: some of one sequence, a stride apart. With `allowed`, only those frames may be anchors.
    """

    def __init__(self, frames: FrameIndex, spec: WindowSpec, allowed: Ranges | None = None):
        self.frames = frames
        self.spec = spec
        low, high = self._needed_reach()
        sequence, first, counts = self._strips(allowed, -low, high)
        if spec.boundary == "error":
            self._refuse_incomplete(allowed, first, counts)
        kept = counts > 0
        self._sequence = sequence[kept]
        self._first = first[kept]
        self.bounds = bounds_of(counts[kept])
        if not len(self):
            raise self._why_none(allowed, low, high)

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def _needed_reach(self) -> tuple[int, int]:
        """The smallest and the largest offset at which a window needs a frame that exists."""
        if self.spec.boundary == "pad":
            return 0, 0
        return self.spec.reach

    def _strips(self, allowed: Ranges | None, before: int, after: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sequence, first anchor and count of each strip, if so many frames must lie before and after an anchor."""
        spec = self.spec
        bounds = self.frames.sequence_bounds
        sequence = np.arange(len(bounds) - 1)
        origin = bounds[:-1]
        start = origin + max(before, spec.drop_n_first_frames)
        stop = bounds[1:] - max(after, spec.drop_n_last_frames)
        if allowed is not None:
            sequence, parts = allowed.cut(bounds)
            origin = origin[sequence]
            start = np.maximum(start[sequence], parts.start)
            stop = np.minimum(stop[sequence], parts.stop)
        start += (origin - start) % spec.stride
        return sequence, start, np.maximum(0, -((start - stop) // spec.stride))

    def _refuse_incomplete(self, allowed: Ranges | None, first: np.ndarray, counts: np.ndarray) -> None:
        spec = self.spec
        frames = self.frames
        sequence, wanted_first, wanted = self._strips(allowed, 0, 0)
        short = counts < wanted
        if short.any():
            at = int(short.argmax())
            anchor = wanted_first[at]
            if first[at] <= anchor:  # the strip starts whole, so it is the window after its last
                anchor += counts[at] * spec.stride
            low, high = spec.reach
            raise frames.error(
                spec.order_key or spec.time_key,
                frames.sequence_episode[sequence[at]],
                frames.sequence_frame[sequence[at]] + anchor - frames.sequence_bounds[sequence[at]],
                f"the window anchored here is incomplete, as the offsets reach from {low} to {high}.",
                remedy='Pass boundary="drop" or boundary="pad".',
            )

    def _why_none(self, allowed: Ranges | None, low: int, high: int) -> NoWindows:
        spec = self.spec
        longest = np.diff(self.frames.sequence_bounds).max()
        if allowed is not None and self._strips(None, -low, high)[2].any():
            return NoWindows(
                f"anchors= leaves no window: it matches {allowed.total():,} frames, and none can anchor one.",
                remedy="Widen it.",
            )
        if spec.drop_n_first_frames or spec.drop_n_last_frames:
            return NoWindows(
                f"No window is left: drop_n_first_frames is {spec.drop_n_first_frames}, drop_n_last_frames is "
                f"{spec.drop_n_last_frames}, the offsets reach from {low} to {high} with stride {spec.stride}, and the "
                f"longest unbroken episode has {longest:,} frames.",
                remedy="Drop fewer, or use shorter windows.",
            )
        return NoWindows(
            f"No window fits: the offsets reach from {low} to {high} with stride {spec.stride}, and the longest "
            f"unbroken episode has {longest:,} frames.",
            remedy='Use shorter windows, or boundary="pad".',
        )

    def short_episodes(self) -> np.ndarray:
        """The keys of the episodes that are too short for any window, whatever `anchors` says."""
        low, high = self._needed_reach()
        counts = np.bincount(self.frames.sequence_episode, self._strips(None, -low, high)[2])
        return self.frames.episodes[counts == 0]

    def before(self, frames: np.ndarray) -> np.ndarray:
        """How many windows are anchored before each of those frames."""
        strip = np.maximum(containing(self._first, frames), 0)
        within = np.maximum(-((self._first[strip] - frames) // self.spec.stride), 0)
        return np.minimum(self.bounds[strip] + within, self.bounds[strip + 1])

    def episode_bounds(self) -> np.ndarray:
        """Where each episode's windows start, and where the last one's stop."""
        return self.before(bounds_of(self.frames.episode_lengths()))

    def anchors(self, windows: np.ndarray) -> Anchors:
        strip = containing(self.bounds, windows)
        sequence = self._sequence[strip]
        first = self.frames.sequence_bounds[sequence]
        frame = self._first[strip] + (windows - self.bounds[strip]) * self.spec.stride
        row = None
        if self.frames.is_stored_whole:
            row = self.frames.run_row[sequence] + (frame - first)
        return Anchors(sequence, frame, first, self.frames.sequence_bounds[sequence + 1] - 1, row)

    def keys(self, anchors: Anchors) -> tuple[np.ndarray, np.ndarray]:
        """The group and order values of the anchors."""
        frames = self.frames
        groups = frames.episodes[frames.sequence_episode[anchors.sequence]]
        return groups, frames.sequence_frame[anchors.sequence] + (anchors.frame - anchors.first)

    def rows(self, anchors: Anchors, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows and pad mask, both `(windows, offsets)`. A padded slot has the row of the nearest end."""
        # Where every sequence is one run, rows step as frames do, and need no search.
        base = anchors.frame if anchors.row is None else anchors.row
        wanted = base[:, None] + offsets
        is_pad = np.zeros((len(base), len(offsets)), bool)
        if self.spec.boundary == "pad" or self._has_ends:
            shift = base - anchors.frame
            first = anchors.first + shift
            last = anchors.last + shift
            inside = np.minimum(np.maximum(wanted, first[:, None]), last[:, None])
            is_pad = inside != wanted
            wanted = inside
            if self._has_ends:
                is_pad &= np.abs(offsets) < LAST
        if anchors.row is None:
            wanted = self.frames.rows(wanted)
        return wanted, is_pad

    @cached_property
    def _has_ends(self) -> bool:
        return any(FIRST in offsets or LAST in offsets for offsets in self.spec.offsets.values())

    def first_rows(self, windows: np.ndarray, offsets: tuple[int, ...]) -> np.ndarray:
        """The rows that the windows read at those offsets, in that order, up to about a million."""
        most_windows = max(1, 2**20 // len(offsets))
        rows, _ = self.rows(self.anchors(windows[:most_windows]), np.array(offsets))
        return rows.ravel()

    def frame_ranges(self, windows: Ranges, column: str) -> Ranges:
        """The frames of a column from the first to the last that each range of windows reads."""
        offsets = set(self.spec.offsets[column])
        counted = offsets - {FIRST, LAST}
        reaches = [(end, end) for end in offsets - counted]
        if counted:
            reaches.append((min(counted), max(counted)))
        _, parts = windows.cut(self.bounds)
        low = self.anchors(parts.start)
        high = self.anchors(parts.stop - 1)
        ranges = [
            Ranges(np.clip(low.frame + least, low.first, low.last), np.clip(high.frame + most, low.first, low.last) + 1)
            for least, most in reaches
        ]
        return Ranges.joined(ranges).merged()

    def splits(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The split of each window's anchor, and the sorted set of all splits that the windows read."""
        anchors = self.anchors(windows)
        homes = self.frames.splits(anchors.frame)
        low, high = self.spec.reach
        if self._has_ends:
            low = FIRST
            high = LAST
        run = containing(self.frames.run_bounds, anchors.frame)
        starts_before = np.maximum(anchors.frame + low, anchors.first) < self.frames.run_bounds[run]
        ends_after = np.minimum(anchors.frame + high, anchors.last) >= self.frames.run_bounds[run + 1]
        leaves_run = starts_before | ends_after
        used = np.zeros(len(self.frames.split_bounds) - 1, bool)
        used[homes] = True
        if leaves_run.any():
            straddling = self.anchors(windows[leaves_run])
            for offset in {offset for offsets in self.spec.offsets.values() for offset in offsets}:
                used[self.frames.splits(np.clip(straddling.frame + offset, straddling.first, straddling.last))] = True
        return homes, np.flatnonzero(used)

    def split_counts(self, windows: Ranges) -> dict[int, int]:
        """For each split that those windows read, in order of first use: how many of them are anchored in it."""
        frames = self.frames
        _, parts = windows.cut(self._split_changes)
        homes = self.homes(parts.start)
        read = Ranges.joined([self.frame_ranges(windows, column) for column in self.spec.offsets]).merged()
        needed = frames.row_ranges(read).cut(frames.split_bounds)[0]
        anchored = np.bincount(homes, parts.stop - parts.start, len(frames.split_bounds)).astype(np.int64)
        return {split: int(anchored[split]) for split in dict.fromkeys(np.append(homes, needed).tolist())}

    @cached_property
    def _split_changes(self) -> np.ndarray:
        """Bounds of windows between which all anchors lie in one split."""
        return self.before(self.frames.divided(self.frames.split_bounds)[0])

    def homes(self, windows: np.ndarray) -> np.ndarray:
        """The split of each window's anchor."""
        return self.frames.splits(self.anchors(windows).frame)

    def piece_bounds(self) -> np.ndarray:
        """Where the units start that a shuffle moves: the windows of each sequence."""
        if self.spec.group_key is not None:
            return self.bounds[np.append(np.flatnonzero(np.diff(self._sequence, prepend=-1)), -1)]
        frames = self.frames
        split_changes = np.flatnonzero(np.diff(containing(frames.split_bounds, frames.run_row))) + 1
        cuts = self.before(frames.run_bounds[split_changes])
        return np.union1d(np.append(cuts, len(self)), np.arange(0, len(self), ROWS_PER_PIECE))

    def short_piece_starts(self, windows: Ranges, lead: int) -> np.ndarray:
        """Where among those windows the frame at the offset `lead` reaches another multiple of `PIECE_FRAMES`.

        Windows that are padded at their start stay with those that begin at the episode's first frame.
        """
        anchors = Ranges(self.anchors(windows.start).frame, self.anchors(windows.stop - 1).frame + 1)
        sequence, (start, stop) = anchors.cut(self.frames.sequence_bounds)
        origin = self.frames.episode_starts[sequence] - lead
        numbers = Ranges((start - origin) // PIECE_FRAMES + 1, (stop - 1 - origin) // PIECE_FRAMES + 1)
        origin = origin.repeat(numbers.stop - numbers.start)
        number = numbers.members()
        starts_sequence = start == self.frames.sequence_bounds[sequence]
        return self.before(np.append(start[starts_sequence], (origin + PIECE_FRAMES * number)[number != 0]))

    @cached_property
    def pieces(self) -> Pieces:
        """Each is at home in the split of its first anchor."""
        bounds = self.piece_bounds()
        return Pieces.of(bounds, self.homes(bounds[:-1]))
