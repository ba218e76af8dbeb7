"""Copies the rows that some bags have in the table of one topic."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...errors import TableError
from ...table.key_columns import BAG
from ...table.scan.episodes import Rows, values_of
from ...table.source import Source
from ...writing.commits.destination import Destination
from ...writing.commits.fields import described
from ...writing.recording import Chunk
from ...writing.stored.topics import StoredTopic
from ..reshaping.episodes import InputStream, Readings
from ..result import TIME
from ..rosbag.topic_tables import TOPIC_KEYS, TopicTable
from .chunks import Chunker


class TopicSpan(NamedTuple):
    """The part of a bag that is copied."""

    name: str  # for messages
    former_id: int
    new_id: int
    # The times of its first and its last frame. None at an end of the bag itself.
    start: int | None = None
    end: int | None = None


class CopiedTopic:
    """`source` has the frames, and `frames` is where they go. Close it."""

    def __init__(self, source: Source, name: str, skip: Collection[str], frames: Destination):
        self._name = name
        self._frames = frames
        try:
            self._stored = StoredTopic(source, name)
        except TableError as error:
            raise TableError(
                f"The topic {name!r} of {source.location} lies in a table beside it. {error.cause}",
                remedy="Put that one there too, or leave the topic out with --skip (skip=).",
            ) from None
        keys = [key.name for key in TOPIC_KEYS]
        own = self._stored.recording
        self.columns = [column for column in own.schema.names if column not in keys]
        self._fields = [own.schema.field(column) for column in self.columns if column not in skip]
        self._videos = tuple(column for column in own.videos if column not in skip)
        self._chunker = Chunker(self._stored.reader)
        self._table: TopicTable | None = None

    @property
    def stream(self) -> InputStream:
        descriptions = filter(None, map(described, self._fields))
        has_images = any(description.dtype == "image" for description in descriptions)
        return InputStream(self._fields, is_camera=has_images or bool(self._videos), is_video=bool(self._videos))

    def readings(self, span: TopicSpan) -> Readings | None:
        """Those that its frames may need: from the last one before the first frame, up to the last frame."""
        stored = self._stored.rows_of(span.former_id)
        if stored is None or not self._fields:
            return None
        times = np.asarray(values_of(stored, TIME))
        start = 0
        stop = len(times)
        if span.start is not None:
            start = max(int(times.searchsorted(span.start, "right")) - 1, 0)
        if span.end is not None:
            stop = int(times.searchsorted(span.end, "right"))
        if start >= stop:
            return None

        columns = [TIME, *(field.name for field in self._fields)]
        rows = {column: stored[column][start:stop] for column in columns}
        return Readings(times[start:stop], partial(self._chunks, rows, span))

    def _chunks(self, rows: Rows, span: TopicSpan) -> Iterator[Chunk]:
        for values, clips in self._chunker.chunks(rows, span.name):
            yield Chunk(values | {BAG: pa.repeat(span.new_id, len(values[TIME]))}, clips)

    def stage(self, chunks: Iterable[Chunk]) -> None:
        """Those of one bag."""
        if self._table is None:
            self._table = TopicTable(self._name, self._fields, self._videos, self._frames, is_copy=True)
        self._table.stager.add(chunks)

    def commit(self) -> None:
        if self._table is not None:
            self._table.commit()

    def discard(self) -> None:
        if self._table is not None:
            self._table.discard()

    def close(self) -> None:
        self._stored.close()
