"""Reads video-frame columns, a group of pictures at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..decode import pixels, video
from ..decode.images import CODEC_VERSIONS
from ..decode.options import BadValue, Corrupt, EncodedImage
from ..digests import digest
from ..store.block import Block
from ..store.blocks import BlockStore
from ..store.context import ReadContext
from ..store.descriptors import Descriptors
from ..store.frames import FrameCache
from ..store.videos import VideoFiles
from ..table.snapshot import Range
from .columns import Site
from .pixel_columns import CacheMaker, PixelColumn, as_bytes


class VideoColumn(PixelColumn):
    """With a cache, a group of pictures is decoded whole the first time that any of its frames is wanted."""

    def __init__(self, site: Site, options: EncodedImage, make_cache: CacheMaker, store: BlockStore):
        super().__init__(site, options, make_cache)
        self._store = store
        self._files = VideoFiles(store.snapshot, store.folder)
        self._timelines: dict[Range, video.Timeline] = {}

    def _versions(self) -> list[str]:
        return [*CODEC_VERSIONS, video.require_av().__version__]

    def prefetch(self, rows: np.ndarray, context: ReadContext) -> None:
        if not self._store.snapshot.is_local and not self._store.is_tight:
            parts = self._store.parts(self.site.name, np.unique(rows).tolist(), context)
            for source in {block.view(Descriptors).range(place) for block, places in parts for place in places}:
                self._files.prefetch(source, context)

    def _group(self, block: Block, place: int, context: ReadContext) -> tuple[Range, video.Timeline, range]:
        """The video that a row points into, its timeline, and the group of pictures with the row's frame."""
        blobs = block.view(Descriptors)
        source = blobs.range(place)
        if not source[0]:
            raise Corrupt("the value is null")
        timeline = self._timelines.get(source)
        if timeline is None:
            with self._files.open(source, context) as file, context.timing("decode"):
                timeline = video.read_timeline(file)
            if len(self._timelines) > 16_384:
                self._timelines = {}
            self._timelines[source] = timeline
        return source, timeline, timeline.group_of(int(blobs.frame[place]))

    def _frames(
        self, source: Range, timeline: video.Timeline, wanted: list[int], context: ReadContext
    ) -> Iterator[tuple[int, np.ndarray]]:
        with self._files.open(source, context) as file, context.timing("decode"):
            context.count("frames_decoded", wanted[-1] + 1 - timeline.group_of(wanted[0]).start)
            yield from video.decode_frames(file, timeline, wanted, self._options)

    def _one(self, row: int, context: ReadContext) -> np.ndarray:
        ((block, (place,)),) = self._store.parts(self.site.name, [row], context)
        source, timeline, _ = self._group(block, place, context)
        ((_, frame),) = self._frames(source, timeline, [int(block.view(Descriptors).frame[place])], context)
        return frame

    def _decode(
        self, places: dict[int, int], out: np.ndarray, cache: FrameCache | None, context: ReadContext
    ) -> dict[int, BadValue]:
        faults: dict[int, BadValue] = {}
        groups: dict[tuple[Block, Range, range], tuple[video.Timeline, dict[int, int]]] = {}
        for block, block_places in self._store.parts(self.site.name, sorted(places), context):
            for place, row in zip(block_places, block.rows_at(block_places), strict=True):
                try:
                    source, timeline, frames = self._group(block, place, context)
                    groups.setdefault((block, source, frames), (timeline, {}))[1][row] = places[row]
                except BadValue as fault:
                    faults[row] = fault
        for (block, source, frames), (timeline, wanted) in groups.items():
            if cache is None or not cache.can_write:
                faults |= self._decode_group(
                    block, source, timeline, block.places(list(wanted)), wanted, out, None, context
                )
                continue
            with self._store.folder.lock("decode", digest(source, frames.start), context):
                if wanted := cache.read(wanted, as_bytes(out)):
                    blobs = block.view(Descriptors)
                    same = (blobs.uri == blobs.uris.index(source[0])) & (blobs.offset == source[1])
                    everything = np.flatnonzero(same & (frames.start <= blobs.frame) & (blobs.frame < frames.stop))
                    faults |= self._decode_group(
                        block, source, timeline, everything.tolist(), wanted, out, cache, context
                    )
        return faults

    def _decode_group(
        self,
        block: Block,
        source: Range,
        timeline: video.Timeline,
        block_places: list[int],
        wanted: dict[int, int],
        out: np.ndarray,
        cache: FrameCache | None,
        context: ReadContext,
    ) -> dict[int, BadValue]:
        """Decodes those places of the block into the cache, and the `wanted` rows among them into `out`."""
        rows_of: dict[int, list[int]] = {}
        for number, row in zip(
            block.view(Descriptors).frame[block_places].tolist(), block.rows_at(block_places), strict=True
        ):
            rows_of.setdefault(number, []).append(row)
        pending, scratch = dict(wanted), np.empty_like(out[:1])
        try:
            for number, frame in self._frames(source, timeline, sorted(rows_of), context):
                context.check()
                pixels.place(frame, scratch[0])
                if cache is not None:
                    cache.write(dict.fromkeys(rows_of[number], 0), as_bytes(scratch))
                for row in pending.keys() & rows_of[number]:
                    out[pending.pop(row)] = scratch[0]
        except BadValue as fault:
            return dict.fromkeys(pending, fault)
        return {}
