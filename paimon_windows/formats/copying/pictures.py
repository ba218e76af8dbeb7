"""Looks at a few pictures of each copied episode, since the source's statistics count the other episodes too."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from ...media.images.encoding import decoded
from ...media.options import BadValue
from ...media.video.cutter import Cutter
from ...table.scan.episodes import Selection
from ...table.statistics.entries import Entry, entry_of
from ...table.statistics.moments import Moments
from ..lerobot.exporting.features import ExportedFeature
from ..lerobot.exporting.pictures import PictureSample
from ..lerobot.features import declared_feature

_MOST_PICTURES = 4  # of a video or a chunk
_FRAMES_FOR_EACH_COUNT = 10  # so that these episodes weigh as a recorder's do


class PictureStatistics:
    """A camera with a picture that cannot be decoded, or that has another size, gets no entry."""

    def __init__(self, selection: Selection, cameras: Collection[str]):
        self._samples: dict[str, PictureSample] = {}
        self._moments: dict[str, Moments] = {}
        for camera in cameras:
            declared = declared_feature(selection.snapshot, selection.tables.metadata, camera)
            if declared is not None:
                self._samples[camera] = PictureSample(ExportedFeature(camera, declared), episodes=1)

    def look_at_video(self, camera: str, cutter: Cutter, numbers: list[int]) -> None:
        """At its keyframes, which need no others."""
        if camera not in self._samples:
            return
        cheap = {numbers[0]}
        if cutter.video.keyframes is not None:
            cheap.update(np.intersect1d(cutter.video.keyframes[:, 0], numbers).tolist())
        candidates = sorted(cheap)
        with self._sampling(camera, len(numbers)) as sample:
            for frame in cutter.reader.frames(candidates[place] for place in _spread(len(candidates))):
                sample.add(frame.upright(), frame.bits)

    def look_at_images(self, values: dict[str, pa.Array]) -> None:
        for camera in self._samples.keys() & values.keys():
            images = values[camera].drop_null()
            if len(images):
                with self._sampling(camera, len(images)) as sample:
                    for place in _spread(len(images)):
                        sample.add(decoded(images[place].as_py()))

    @contextmanager
    def _sampling(self, camera: str, frame_count: int) -> Iterator[PictureSample]:
        try:
            yield self._samples[camera]
        except (BadValue, ValueError):
            del self._samples[camera]
            return
        moments = Moments.of(self._samples[camera].take())
        moments = moments.standing_for(math.ceil(frame_count / _FRAMES_FOR_EACH_COUNT))
        if camera in self._moments:
            moments = self._moments[camera].joined(moments)
        self._moments[camera] = moments

    @property
    def entries(self) -> dict[str, Entry]:
        return {camera: entry_of(moments) for camera, moments in self._moments.items() if camera in self._samples}


def _spread(count: int) -> list[int]:
    """Some places among so many."""
    return np.linspace(0, count - 1, min(count, _MOST_PICTURES)).round().astype(int).tolist()
