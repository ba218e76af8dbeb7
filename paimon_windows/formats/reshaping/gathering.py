"""Takes chosen rows of the frames and of several streams side by side, with one chunk of each in memory."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from ...writing.recording import CHUNK_BYTES, Chunk, Clip


def length_of(chunk: Chunk) -> int:
    for values in chunk.values.values():
        return len(values)
    return len(next(iter(chunk.clips.values())).frames)


def sliced(chunk: Chunk, start: int, stop: int) -> Chunk:
    values = {name: array[start:stop] for name, array in chunk.values.items()}
    clips = {name: Clip(video, frames[start:stop]) for name, (video, frames) in chunk.clips.items()}
    return Chunk(values, clips)


class ChosenRows:
    """`rows` never go back, and may repeat. Without `columns`, it gives all."""

    def __init__(self, chunks: Iterable[Chunk], rows: np.ndarray, columns: Collection[str] | None = None):
        self._chunks = iter(chunks)
        self._rows = rows
        self._columns = columns
        self._chunk = Chunk({}, {})
        self._start = 0  # the rows that `_chunk` has
        self._stop = 0

    def reach(self, position: int) -> int:
        """Reads on to `rows[position]`. Returns the position up to which `take` can then go at once."""
        while self._rows[position] >= self._stop:
            chunk = next(self._chunks)
            self._start = self._stop
            self._stop += length_of(chunk)
            self._chunk = self._narrowed(chunk)
        chunk_bytes = sum(values.nbytes for values in self._chunk.values.values())
        row_bytes = chunk_bytes // (self._stop - self._start) + 1
        fitting = CHUNK_BYTES // row_bytes + 1  # however often a row is repeated
        return min(int(self._rows.searchsorted(self._stop)), position + fitting)

    def _narrowed(self, chunk: Chunk) -> Chunk:
        if self._columns is None:
            return chunk
        values = {name: array for name, array in chunk.values.items() if name in self._columns}
        clips = {name: clip for name, clip in chunk.clips.items() if name in self._columns}
        return Chunk(values, clips)

    def take(self, start: int, stop: int) -> Chunk:
        places = self._rows[start:stop] - self._start
        values = {name: array.take(places) for name, array in self._chunk.values.items()}
        clips = {name: Clip(video, frames[places]) for name, (video, frames) in self._chunk.clips.items()}
        return Chunk(values, clips)

    def read_to_end(self) -> None:
        """A format may find an episode faulty only there."""
        for _ in self._chunks:
            pass


def gathered(frames: ChosenRows, streams: Sequence[ChosenRows], count: int) -> Iterator[Chunk]:
    """Each has chosen `count` rows."""
    start = 0
    while start < count:
        stop = min(source.reach(start) for source in (frames, *streams))
        together = frames.take(start, stop)
        for stream in streams:
            values, clips = stream.take(start, stop)
            together.values.update(values)
            together.clips.update(clips)
        yield together
        start = stop
    frames.read_to_end()
