"""A copy's statistics. The source's count its other episodes too, so a few pictures of each are looked at."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from ...media.images.encoding import decoded
from ...media.options import BadValue
from ...media.video.cutter import Cutter
from ...table.numbers import number_dtype
from ...table.scan.episodes import Selection
from ...table.statistics.entries import Entries, Entry, entry_of
from ...table.statistics.moments import Moments
from ...writing.commits.fields import is_optional
from ...writing.commits.numbering import text_columns
from ...writing.recording import Recording
from ..lerobot.exporting.features import ExportedFeature
from ..lerobot.exporting.pictures import PictureSample
from ..lerobot.features import declared_feature

_MOST_PICTURES = 4  # of a video or a chunk
_FRAMES_FOR_EACH_COUNT = 10  # so that these episodes weigh as a recorder's do


class CopyStatistics:
    """A camera with a picture that cannot be decoded, or that has another size, gets no entry.

    `is_whole_table` says that the copy has all episodes that the source ever had, whose own statistics then serve.
    """

    def __init__(self, selection: Selection, recording: Recording, is_whole_table: bool):
        self._recording = recording
        self._given: Entries = {}
        self._samples: dict[str, PictureSample] = {}
        self._moments: dict[str, Moments] = {}
        if not recording.has_statistics:
            return
        snapshot = selection.snapshot
        metadata = selection.tables.metadata
        if is_whole_table:
            self._given = metadata.statistics()
        for camera in snapshot.blobs.difference(snapshot.derivations, self._given):
            declared = declared_feature(snapshot, metadata, camera)
            if declared is not None and camera in recording.schema.names:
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
        """An empty one is measured in the table."""
        recording = self._recording
        if not recording.has_statistics:
            return {}
        renumbered = [column for kind in recording.texts for column in text_columns(recording, kind)]
        entries: dict[str, Entry] = {}
        for field in recording.schema:
            name = field.name
            if name in self._given and name not in renumbered:
                entries[name] = self._given[name]
            elif name in self._samples and name in self._moments:
                entries[name] = entry_of(self._moments[name])
            elif number_dtype(field.type) is not None and not is_optional(field):
                entries[name] = {}
        return entries


def _spread(count: int) -> list[int]:
    """Some places among so many."""
    return np.linspace(0, count - 1, min(count, _MOST_PICTURES)).round().astype(int).tolist()
