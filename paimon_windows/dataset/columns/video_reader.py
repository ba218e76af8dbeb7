"""The videos of one column: each one's index, made once on a node, and decoders that are kept between batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from ... import runtime
from ...cache.policy import entry_name
from ...cache.store.blocks import BlockStore
from ...cache.store.videos import CachedVideo, VideoFiles
from ...digests import digest
from ...media.options import BadValue, Corrupt
from ...media.video import Unproved, VideoIndex, checksums, counting, packets, require_av
from ...media.video.containers import Losses
from ...runtime.allowances import DECODERS, INDEXES, Holder
from ...table.blobs.descriptors import Video
from ...table.blobs.video_checksums import checked, frames_in_use, stored_checksums
from ...table.paimon.keyframes import unpack_keyframes

_DECODER_BYTES, _DECODER_BYTES_A_PIXEL = 1 << 20, 24  # about what a decoder holds
# For the cache's keys. It changes with what an index holds, and with how frames are counted.
INDEX_VERSION = 2


class VideoReader:
    """Belongs to one process, and is shared by its threads."""

    def __init__(self, store: BlockStore, column: str):
        self.files = VideoFiles(store, column)
        self._disk = store.disk
        self._snapshot = store.snapshot
        self._threads = store.snapshot.useful_threads
        self._indexes: Holder[Video, VideoIndex | BadValue] = Holder(INDEXES)
        self._miscounted: set[Video] = set()
        self._idle: Holder[tuple[Any, int], Any] = Holder(DECODERS)

    def indexes(self, videos: Iterable[Video]) -> dict[Video, VideoIndex | BadValue]:
        """Each one's index, or what is wrong with it."""
        found = {video: self._known(video) for video in videos}
        if missing := [video for video, index in found.items() if index is None]:
            built = runtime.each(lambda video: self._build(video), missing, self._threads, "Indexing videos", 0)
            found.update(zip(missing, built, strict=True))
        return {video: index for video, index in found.items() if index is not None}

    def _name(self, video: Video) -> str:
        return entry_name("index", "video", digest(video, INDEX_VERSION, require_av().__version__))

    def _known(self, video: Video) -> VideoIndex | BadValue | None:
        if not video.uri:
            return Corrupt("the value is null")
        index = self._indexes.get(video)
        return index if index is not None else self._from_disk(video)

    def _from_disk(self, video: Video) -> VideoIndex | None:
        if (data := self._disk.read(self._name(video))) is None:
            return None
        index = VideoIndex.from_bytes(data)
        self._indexes.keep(video, index, index.nbytes)
        return index

    def _build(self, video: Video) -> VideoIndex | BadValue:
        with self._disk.lock(self._name(video)):
            if (known := self._known(video)) is not None:  # another worker or rank was quicker
                return known
            try:
                with _uncounted():
                    return self._keep(video, self._new_index(video))
            except BadValue as fault:
                return self._indexes.keep(video, fault.with_traceback(None), 4096)

    def _new_index(self, video: Video) -> VideoIndex:
        crcs = stored_checksums(video, self.files.read_directly, self._snapshot.location)
        file = checked(CachedVideo(self.files, video), crcs)
        keyframes = unpack_keyframes(self.files.stored_index(video))
        rows = counting.TableFrames(keyframes, crcs is not None, partial(frames_in_use, self._snapshot, video))
        with suppress(Unproved):
            return counting.by_packets(file, rows).with_crcs(crcs)
        return counting.by_checksums(file, rows).with_crcs(crcs)

    def _keep(self, video: Video, index: VideoIndex) -> VideoIndex:
        # With checksums, damage was there before the video was stored. Any other would outlast the file's repair.
        if index.crcs is not None or not index.facts.get("is_damaged"):
            self._disk.put(self._name(video), index.to_bytes())
        self._indexes.keep(video, index, index.nbytes)
        return index

    def _rebuild(self, video: Video, index: VideoIndex) -> VideoIndex:
        """An index by checksums, for a video whose packets have failed. Both must count the same frames."""
        with self._disk.lock(self._name(video)):
            known = self._known(video)
            if isinstance(known, VideoIndex) and not _is_of_packets(known):
                return known
            if video not in self._miscounted:
                file = checked(CachedVideo(self.files, video), index.crcs)
                losses = Losses.KEPT if index.crcs is None else Losses.DAMAGED  # in both, each packet is a frame
                with _uncounted():
                    rebuilt = checksums.build(file, losses).with_crcs(index.crcs)
                if len(rebuilt) == len(index):
                    return self._keep(video, rebuilt)
                self._miscounted.add(video)
        raise Corrupt("the video is damaged in the group of pictures that holds this frame")

    def span(self, video: Video, index: VideoIndex, group: int) -> tuple[Video, int, int]:
        """About the bytes that a group of pictures needs."""
        if _is_of_packets(index):
            return video, *packets.span_of(index, group)
        frames, share = index.frames_of(group), video.length / len(index)
        return video, int(frames.start * share), min(video.length, int(frames.stop * share) + 1)

    def frames(self, video: Video, index: VideoIndex, wanted: list[int]) -> Iterator[tuple[int, np.ndarray | BadValue]]:
        """Each of the `wanted` frames, which are sorted, as `(H, W, C)`; or what is wrong with it."""
        pending = dict.fromkeys(wanted)
        try:
            try:
                for number, frame in self._decode(video, index, wanted):
                    del pending[number]
                    yield number, frame
            except Unproved:
                yield from self.frames(video, self._rebuild(video, index), list(pending))
        except BadValue as fault:
            yield from dict.fromkeys(pending, fault).items()

    def _decode(self, video: Video, index: VideoIndex, wanted: list[int]) -> Iterator[tuple[int, Any]]:
        file = checked(CachedVideo(self.files, video), index.crcs)
        groups: dict[int, list[int]] = {}
        for number in wanted:
            groups.setdefault(index.group_of(number), []).append(number)
        kind: Any = packets.PacketDecoder if _is_of_packets(index) else checksums.ChecksumDecoder
        key = index.facts["signature"] if _is_of_packets(index) else video
        # The one that was used last, which may be in the right place already. One that fails is never given back.
        idle = (self._idle.forget(name) for name in reversed(list(self._idle.values)) if name[0] == key)
        decoder = next(filter(None, idle), None) or kind(file, index)
        for group, numbers in groups.items():
            yield from decoder.frames(file, index, group, numbers)
        self._idle.keep((key, id(decoder)), decoder, _DECODER_BYTES + _DECODER_BYTES_A_PIXEL * index.facts["pixels"])


def _is_of_packets(index: VideoIndex) -> bool:
    return bool(index.facts["kind"] == packets.KIND)


@contextmanager
def _uncounted() -> Iterator[None]:
    """What is decoded for an index is no frame of a batch, but what is fetched for it counts."""
    counters = runtime.Counters()
    try:
        with runtime.Activity(runtime.current_activity(), counters).entered():
            yield
    finally:
        runtime.add(
            runtime.Counters([each for each in counters.counts if each[0] in ("bytes_fetched", "block_misses")])
        )
