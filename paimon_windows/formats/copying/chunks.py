"""An episode's stored rows as chunks, with videos that have only its frames."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from ...errors import DataError
from ...media.options import BadValue
from ...media.video.cutter import Cutter
from ...media.video.excerpts import Excerpt, excerpts
from ...table.blobs.descriptors import FramePlace
from ...table.blobs.videos import Camera
from ...table.paimon.data_files import holds_descriptor
from ...table.scan.episodes import Rows
from ...writing.recording import Chunk, Clip
from ...writing.stored.frames import EpisodeReader

_LEAVE_OUT = "Leave out the episode, or the column with --skip (skip=)."


class _ShownRows(NamedTuple):
    start: int
    excerpt: Excerpt | None  # None if they are null


class Chunker:
    """For the rows that one reader gives. `look_at` sees each camera's name, its video, and the frames of its rows."""

    def __init__(self, reader: EpisodeReader, look_at: Callable[[str, Cutter, list[int]], None] = lambda *_: None):
        self._reader = reader
        self._look_at = look_at
        self._cameras = {name: Camera(reader.files) for name in reader.snapshot.videos}

    def chunks(self, rows: Rows, episode: str) -> Iterator[Chunk]:
        """`episode` is for messages."""
        shown = {}
        for name in self._cameras.keys() & rows.keys():
            try:
                shown[name] = self._excerpts(name, cast(list[FramePlace], rows[name]))
            except BadValue as fault:
                raise DataError(f"{episode}: {name!r}: {fault.cause}.", name, remedy=_LEAVE_OUT) from None

        cuts = {part.start for parts in shown.values() for part in parts}
        for stored in rows.values():
            if isinstance(stored, pa.FixedSizeListArray) and stored.null_count:
                cuts.update((np.flatnonzero(np.diff(np.asarray(stored.is_null()))) + 1).tolist())

        for places, values in self._reader.chunks(rows, cuts):
            self._refuse_descriptors(values, episode)
            clips = {name: _clip(parts, places) for name, parts in shown.items()}
            yield Chunk(values, {name: clip for name, clip in clips.items() if clip is not None})

    def _excerpts(self, name: str, places: Sequence[FramePlace]) -> list[_ShownRows]:
        parts = []
        start = 0
        for cutter, numbers in self._cameras[name].shots(places):
            if cutter is None:
                parts.append(_ShownRows(start, None))
                start += len(numbers)
                continue
            for excerpt in excerpts(cutter, numbers, with_between=True):
                parts.append(_ShownRows(start, excerpt))
                start += len(excerpt.frames)
            self._look_at(name, cutter, numbers)
        return parts

    def _refuse_descriptors(self, values: dict[str, pa.Array], episode: str) -> None:
        snapshot = self._reader.snapshot
        for name, array in values.items():
            is_written_by_pypaimon = name in snapshot.blobs and name not in snapshot.derivations
            if is_written_by_pypaimon and holds_descriptor(array.drop_null()):
                cause = f"{episode}: a value of {name!r} would be taken for a pointer to another file."
                raise DataError(cause, name, remedy=_LEAVE_OUT)


def _clip(parts: Sequence[_ShownRows], rows: range) -> Clip | None:
    """The rows lie in one of the parts."""
    start, excerpt = parts[bisect_right(parts, rows.start, key=lambda part: part.start) - 1]
    if excerpt is None:
        return None
    return Clip(excerpt.video, excerpt.frames[rows.start - start : rows.stop - start])
