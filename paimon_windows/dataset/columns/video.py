"""A column whose rows point to frames of videos, read a group of pictures at a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import numpy as np

from ... import runtime
from ...cache.demands import Footprint
from ...cache.store.blocks import BlockStore
from ...cache.store.frames import Address, FrameStore
from ...cache.store.hints import ReadHints
from ...cache.store.video_pointers import Pointer, VideoPointers
from ...cache.store.videos import ByteSpan
from ...digests import digest
from ...media import pixels
from ...media.depth import Depth
from ...media.options import BadValue, ImageOptions
from ...media.video.index import INDEX_VERSION, VideoIndex
from ...media.video.pyav import require_av
from ...plan.frames import Ranges, containing
from ...table.blobs.descriptors import Video
from .base import ColumnInfo
from .in_order import InOrder
from .pixels import Faults, PixelColumn
from .video_reader import ColumnVideos, NumberedPixels

# The first batch only seeks if its whole groups would come to more pixels than this, which take about half a second.
_URGENT_PIXELS = 10**8
# To decode a group of up to so many frames twice, now and then, costs less than to lock each.
_UNLOCKED_FRAMES = 4
_MOST_DECODERS = 16  # of one read


@dataclass
class _GroupOfPictures:
    """A group of pictures, and the rows that are to be decoded from it."""

    video: Video
    index: VideoIndex
    number: int
    frames: dict[int, int] = field(default_factory=dict)  # of the video, by row
    addresses: dict[int, Address] = field(default_factory=dict)  # of the rows that go into the cache

    @property
    def all_frames(self) -> range:
        return self.index.frames_of(self.number)

    @property
    def numbers(self) -> list[int]:
        """Of the frames to decode."""
        return sorted(set(self.frames.values()))

    @property
    def starts_late(self) -> bool:
        return self.numbers[0] > self.all_frames[0]

    @property
    def stops_early(self) -> bool:
        return self.numbers[-1] < self.all_frames[-1]

    @property
    def span(self) -> ByteSpan:
        return ByteSpan(self.video, *self.index.span_of(self.number, self.video.length))

    @property
    def lock(self) -> str | None:
        if len(self.addresses) <= _UNLOCKED_FRAMES:
            return None
        return digest(self.video, self.number)


class VideoColumn(PixelColumn):
    """Where the cache takes them, a group of pictures is decoded whole when any of its frames is first read.

    So each frame is decoded once, in order, and no batch waits for more than its own groups.
    """

    seek_cost = 2

    def __init__(
        self,
        info: ColumnInfo,
        options: ImageOptions,
        depth: Depth | None,
        cache_in: BlockStore | None,
        store: BlockStore,
    ):
        super().__init__(info, options, depth, cache_in)
        self._store = store
        self._videos = ColumnVideos(store, info.stored)
        self._pointers = VideoPointers(store, info.stored)

    def decoding(self) -> list[object]:
        return [*super().decoding(), INDEX_VERSION, require_av().__version__]

    def footprints(self) -> list[Footprint]:
        return [*self._videos.files.footprints(), *super().footprints()]

    def prefetch(self, rows: np.ndarray) -> None:
        distinct, first_places = np.unique(rows, return_index=True)
        if self._store.snapshot.is_local:
            self._videos.indexes.of(self._pointers.videos_to_prefetch(distinct.tolist()))
            return
        pointers = self._pointers.of(distinct.tolist(), ReadHints())
        in_order_of_use = rows[np.sort(first_places)].tolist()
        groups, _ = self._groups({row: pointers[row] for row in in_order_of_use})
        self._videos.files.prefetch([group.span for group in groups])

    def _groups(self, pointers: dict[int, Pointer]) -> tuple[list[_GroupOfPictures], Faults]:
        """The groups that hold those rows, and what is wrong with the rows that none holds."""
        indexes = self._videos.indexes.of(dict.fromkeys(video for video, _ in pointers.values()))
        groups: dict[tuple[Video, int], _GroupOfPictures] = {}
        faults: Faults = {}
        for row, (video, frame) in pointers.items():
            index = indexes[video]
            if isinstance(index, BadValue):
                faults[row] = index
                continue
            try:
                number = index.group_of(frame)
            except BadValue as fault:
                faults[row] = fault
                continue
            if (video, number) not in groups:
                groups[video, number] = _GroupOfPictures(video, index, number)
            groups[video, number].frames[row] = frame
        return list(groups.values()), faults

    def _shaped(self, frame: np.ndarray, index: VideoIndex) -> np.ndarray:
        if self._depth:
            frame = self._depth(frame)
        orientation = index.orientation if self._options.rotate else pixels.UPRIGHT
        return pixels.shaped(frame, self._options, orientation)

    def decode_one(self, row: int) -> np.ndarray:
        groups, faults = self._groups(self._pointers.of([row], ReadHints()))
        if faults:
            raise faults[row].with_traceback(None)  # which would grow, as the fault of a video is kept
        (group,) = groups
        ((_, frame),) = self._videos.pixels(group.video, group.index, [group.frames[row]])
        if isinstance(frame, BadValue):
            raise frame
        return self._shaped(frame, group.index)

    def _decode(self, places: dict[int, int], out: np.ndarray, hints: ReadHints) -> Faults:
        if isinstance(hints, InOrder):
            return self._decode_in_order(places, out, hints)
        groups, faults = self._groups(self._pointers.of(sorted(places), hints))
        is_rushed = hints.is_urgent and _pixels_in(groups) > _URGENT_PIXELS
        if self._cache is not None and groups and not is_rushed:
            self._widen(self._cache, groups, hints)

        decode = partial(self._decode_group, places, out, hints)
        if not is_rushed and self._are_at_hand(groups):
            results = list(map(decode, self._free_first(groups)))
        else:  # so that the requests wait side by side, and a first batch has several cores
            results = runtime.each(decode, groups, _MOST_DECODERS, "Fetching", 0, timed=not is_rushed)
        for result in results:
            faults |= result
        return faults

    def _decode_in_order(self, places: dict[int, int], out: np.ndarray, hints: InOrder) -> Faults:
        if not hints.starts_episode:
            hints.before.wait_until_indexed()
        pointers = self._pointers.of(sorted(places), hints)
        groups, faults = self._groups({row: pointers[row] for row in places})
        hints.after.note_indexed()
        if not groups:
            return faults

        first, last = groups[0], groups[-1]
        takes_over = {id(first): hints.before} if first.starts_late else {}
        hands_on = {id(last): hints.after} if last.stops_early else {}
        runs = [list(run) for _, run in groupby(groups[len(takes_over) :], lambda group: group.video)]
        if takes_over:
            runs.append([first])
        for run in runs:
            stored = self._videos.read_ahead(run[0].video, max(0, run[-1].span.stop - run[0].span.start))
            for group in run:
                handovers = takes_over.get(id(group)), hands_on.get(id(group))
                frames = self._videos.pixels(group.video, group.index, group.numbers, stored, *handovers)
                faults |= self._deliver_group(group, frames, places, out)
        return faults

    def _are_at_hand(self, groups: list[_GroupOfPictures]) -> bool:
        return self._store.snapshot.is_local or self._videos.files.has(group.span for group in groups)

    def _widen(self, cache: FrameStore, groups: list[_GroupOfPictures], hints: ReadHints) -> None:
        """Adds to each group its other rows that are worth caching, and the addresses of all that are."""
        wanted = [row for group in groups for row in group.frames]
        addresses = cache.addresses(wanted)
        around = self._open_frames(wanted)
        has_open_frames = around.stop > around.start
        is_open = dict(zip(wanted, has_open_frames.tolist(), strict=True))

        def is_taken(row: int) -> bool:
            is_worth_it = is_open[row] or cache.is_kept(addresses[row])
            return is_worth_it and cache.takes(addresses[row], self.frame_bytes)

        groups = [group for group in groups if any(map(is_taken, group.frames))]
        if not groups:
            return
        for group in groups:
            group.addresses = {row: addresses[row] for row in group.frames if is_open[row]}

        neighbours = self._neighbours(groups, around.take(has_open_frames).merged())
        candidates = sorted({row for row, _, _ in neighbours})
        pointers = self._pointers.of(candidates, hints)
        addresses |= cache.addresses(candidates)
        extents = [group.all_frames for group in groups]
        for row, number, is_due in neighbours:
            # Other frames may open much later, and then only a kept one would still be there.
            is_worth_it = is_due or cache.is_kept(addresses[row])
            group = groups[number]
            video, frame = pointers[row]
            if is_worth_it and video == group.video and frame in extents[number]:
                group.frames[row] = frame
                group.addresses[row] = addresses[row]

    def _neighbours(self, groups: list[_GroupOfPictures], open_frames: Ranges) -> list[tuple[int, int, bool]]:
        """The rows that may hold the groups' other frames, each with its group's number and whether it is open.

        A video's frames are looked for where they usually are: at the dataset's frames around a wanted one.
        """
        frames = self.info.frames
        wanted_rows, wanted_numbers = np.array([next(iter(group.frames.items())) for group in groups]).T
        extents = np.array([group.index.starts[group.number : group.number + 2] for group in groups]).T
        start, stop = np.clip(frames.frames_at(wanted_rows) + extents - wanted_numbers, 0, len(frames))
        near_frames = Ranges(start, stop).members()
        rows = frames.rows(near_frames)
        numbers = np.arange(len(groups)).repeat(stop - start)
        is_open = open_frames.holds(near_frames)

        # Another split is read only for frames that are about to be needed.
        wanted_splits = containing(frames.split_bounds, wanted_rows)
        is_at_hand = is_open | (containing(frames.split_bounds, rows) == wanted_splits[numbers])
        columns = (rows[is_at_hand].tolist(), numbers[is_at_hand].tolist(), is_open[is_at_hand].tolist())
        return list(zip(*columns, strict=True))

    def _free_first(self, groups: list[_GroupOfPictures]) -> Iterator[_GroupOfPictures]:
        """Those that another worker is decoding right now come last, and by then their frames are in the cache."""
        busy = []
        for group in groups:
            lock = group.lock
            if lock is not None and self._store.disk.is_locked(lock):
                busy.append(group)
            else:
                yield group
        yield from busy

    def _decode_group(
        self, places: dict[int, int], out: np.ndarray, hints: ReadHints, group: _GroupOfPictures
    ) -> Faults:
        wanted = {row: places[row] for row in group.frames if row in places}
        lock = group.lock
        locked = nullcontext() if lock is None else self._store.disk.lock(lock)
        with runtime.timing("decode"), locked:
            if lock is not None:
                wanted = self._from_cache(wanted, out, hints)
                if not wanted:  # another worker was quicker
                    return {}
            frames = self._videos.pixels(group.video, group.index, group.numbers)
            return self._deliver_group(group, frames, wanted, out)

    def _deliver_group(
        self, group: _GroupOfPictures, frames: NumberedPixels, wanted: dict[int, int], out: np.ndarray
    ) -> Faults:
        """Takes the frames of all its rows. Only the `wanted` ones go into `out`, and only their faults count."""
        rows_of: dict[int, list[int]] = {}
        for row, number in group.frames.items():
            rows_of.setdefault(number, []).append(row)
        faults: Faults = {}
        for number, frame in frames:
            try:
                if isinstance(frame, BadValue):
                    raise frame
                shaped = self._shaped(frame, group.index)
                for row in rows_of[number]:
                    target = out[wanted[row]] if row in wanted else None
                    self._deliver(shaped, target, group.addresses.get(row))
            except BadValue as fault:
                faults |= {row: fault for row in rows_of[number] if row in wanted}
        return faults


def _pixels_in(groups: list[_GroupOfPictures]) -> int:
    return sum(len(group.all_frames) * group.index.pixels for group in groups)
