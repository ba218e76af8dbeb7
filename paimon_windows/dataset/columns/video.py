"""A column whose rows point to frames of videos, read a group of pictures at a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ... import runtime
from ...cache.demands import Footprint
from ...cache.store.blocks import BlockStore
from ...cache.store.frames import Address
from ...cache.store.hints import ReadHints
from ...cache.store.video_pointers import VideoPointers
from ...digests import digest
from ...media import pixels
from ...media.depth import Depth
from ...media.options import BadValue, ImageOptions
from ...media.video import VideoIndex, require_av
from ...plan.frames import Ranges, containing
from ...table.blobs.descriptors import Video
from .base import ColumnInfo
from .pixels import Faults, PixelColumn
from .video_reader import INDEX_VERSION, VideoReader

# The first batch only seeks if its whole groups would come to more pixels than this, which take about half a second.
_URGENT_PIXELS = 10**8
# To decode a group of up to so many frames twice, now and then, costs less than to lock each.
_UNLOCKED_FRAMES = 4


@dataclass
class _GroupOfPictures:
    """A group of pictures, and the rows that are to be decoded from it."""

    video: Video
    index: VideoIndex
    number: int
    frames: dict[int, int] = field(default_factory=dict)  # of the video, by row
    addresses: dict[int, Address] = field(default_factory=dict)  # of the rows that go into the cache

    @property
    def lock(self) -> str | None:
        return digest(self.video, self.number) if len(self.addresses) > _UNLOCKED_FRAMES else None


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
        self._videos = VideoReader(store, info.stored)
        self._video_pointers = VideoPointers(store, info.stored)

    def decoding(self) -> list[Any]:
        return [*super().decoding(), INDEX_VERSION, require_av().__version__]

    def footprints(self) -> list[Footprint]:
        return [*self._videos.files.footprints(), *super().footprints()]

    def prefetch(self, rows: np.ndarray) -> None:
        distinct, firsts = np.unique(rows, return_index=True)
        if self._store.snapshot.is_local:
            self._videos.indexes(self._video_pointers.videos_to_prefetch(distinct.tolist()))
            return
        pointers = self._pointers(distinct.tolist(), ReadHints())
        groups, _ = self._groups({row: pointers[row] for row in rows[np.sort(firsts)].tolist()})
        self._videos.files.prefetch([self._videos.span(each.video, each.index, each.number) for each in groups])

    def _pointers(self, rows: list[int], hints: ReadHints) -> dict[int, tuple[Video, int]]:
        """Each row's video, and the number of its frame in that."""
        return self._video_pointers.of(rows, hints)

    def _groups(self, pointers: dict[int, tuple[Video, int]]) -> tuple[list[_GroupOfPictures], Faults]:
        indexes, faults = self._videos.indexes(dict.fromkeys(video for video, _ in pointers.values())), {}
        groups: dict[tuple[Video, int], _GroupOfPictures] = {}
        for row, (video, frame) in pointers.items():
            index = indexes[video]
            try:
                if isinstance(index, BadValue):
                    raise index.with_traceback(None)
                number = index.group_of(frame)
                groups.setdefault((video, number), _GroupOfPictures(video, index, number)).frames[row] = frame
            except BadValue as fault:
                faults[row] = fault
        return list(groups.values()), faults

    def _shaped(self, frame: np.ndarray, index: VideoIndex) -> np.ndarray:
        frame = self._depth(frame) if self._depth else frame
        return pixels.shaped(frame, self._options, index.facts["orientation"] if self._options.rotate else 1)

    def _one(self, row: int) -> np.ndarray:
        groups, faults = self._groups(self._pointers([row], ReadHints()))
        for group in groups:
            ((_, frame),) = self._videos.frames(group.video, group.index, [group.frames[row]])
            if not isinstance(frame, BadValue):
                return self._shaped(frame, group.index)
            faults[row] = frame
        raise faults[row]

    def _decode(self, places: dict[int, int], out: np.ndarray, hints: ReadHints) -> Faults:
        groups, faults = self._groups(self._pointers(sorted(places), hints))
        pixel_count = sum(len(each.index.frames_of(each.number)) * each.index.facts["pixels"] for each in groups)
        if not (is_rushed := hints.is_urgent and pixel_count > _URGENT_PIXELS):
            self._widen(groups, hints)
        decode = partial(self._decode_group, places, out, hints)
        spans = (self._videos.span(each.video, each.index, each.number) for each in groups)
        if not is_rushed and (self._store.snapshot.is_local or self._videos.files.has(spans)):
            results = list(map(decode, self._free_first(groups)))
        else:  # so that the requests wait side by side, and a first batch has several cores
            results = runtime.each(decode, groups, runtime.MAX_HELPERS, "Fetching", 0, timed=not is_rushed)
        return faults | {row: fault for result in results for row, fault in result.items()}

    def _widen(self, groups: list[_GroupOfPictures], hints: ReadHints) -> None:
        """Adds to each group its other rows that are worth caching, and the addresses of all that are."""
        cache, frames = self._cache, self.info.frames
        if cache is None or not groups:
            return
        wanted = [row for group in groups for row in group.frames]
        around, addresses = self._open_frames(wanted), cache.addresses(wanted)
        is_open = dict(zip(wanted, (around.stop > around.start).tolist(), strict=True))
        open_frames = around.take(around.stop > around.start).merged()

        def is_taken(row: int) -> bool:
            is_worth_it = is_open[row] or cache.is_kept(addresses[row])
            return is_worth_it and cache.takes(addresses[row], self.frame_bytes)

        if not (groups := [group for group in groups if any(map(is_taken, group.frames))]):
            return
        # A video's frames are looked for where they usually are: at the dataset's frames around a wanted one.
        rows, numbers = np.array([next(iter(group.frames.items())) for group in groups]).T
        reach = np.array([group.index.arrays["starts"][group.number : group.number + 2] for group in groups]).T
        around = Ranges(*np.clip(frames.frames_at(rows) + reach - numbers, 0, len(frames)))
        near, owner = around.members(), np.arange(len(groups)).repeat(around.stop - around.start)
        near_rows, is_due = frames.rows(near), open_frames.holds(near)
        is_at_hand = is_due | (
            containing(frames.split_bounds, near_rows) == containing(frames.split_bounds, rows)[owner]
        )
        candidates = sorted(set(near_rows[is_at_hand].tolist()))
        pointers, addresses = self._pointers(candidates, hints), addresses | cache.addresses(candidates)
        extents = [group.index.frames_of(group.number) for group in groups]
        for group in groups:
            group.addresses = {row: addresses[row] for row in group.frames if is_open[row]}
        for row, number, due in zip(*(each[is_at_hand].tolist() for each in (near_rows, owner, is_due)), strict=True):
            # Other frames may open much later, and then only a kept one would still be there.
            is_worth_it, group = due or cache.is_kept(addresses[row]), groups[number]
            if is_worth_it and pointers[row][0] == group.video and pointers[row][1] in extents[number]:
                group.frames[row], group.addresses[row] = pointers[row][1], addresses[row]

    def _free_first(self, groups: list[_GroupOfPictures]) -> Iterator[_GroupOfPictures]:
        """Those that another worker is decoding right now come last, and by then their frames are in the cache."""
        busy = []
        for group in groups:
            if group.lock is not None and self._store.disk.is_locked(group.lock):
                busy.append(group)
            else:
                yield group
        yield from busy

    def _decode_group(
        self, places: dict[int, int], out: np.ndarray, hints: ReadHints, group: _GroupOfPictures
    ) -> Faults:
        wanted = {row: places[row] for row in group.frames if row in places}
        faults: Faults = {}
        with runtime.timing("decode"), self._store.disk.lock(lock) if (lock := group.lock) else nullcontext():
            if lock and not (wanted := self._from_cache(wanted, out, hints)):  # another worker was quicker
                return {}
            rows_of: dict[int, list[int]] = {}
            for row, number in group.frames.items():
                rows_of.setdefault(number, []).append(row)
            for number, frame in self._videos.frames(group.video, group.index, sorted(rows_of)):
                try:
                    if isinstance(frame, BadValue):
                        raise frame
                    frame = self._shaped(frame, group.index)
                    for row in rows_of[number]:
                        target = out[wanted[row]] if row in wanted else None
                        self._deliver(frame, target, group.addresses.get(row))
                except BadValue as fault:
                    faults |= {row: fault for row in rows_of[number] if row in wanted}
        return faults
