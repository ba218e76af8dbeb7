"""Copies the topics of bags along with their frames.

A copied bag gets a new id, so that it shares no rows with the original, which may be in the same table.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import TableError
from ...table.key_columns import BAG
from ...table.metadata import Metadata
from ...table.scan.episodes import Rows, Selection
from ...writing.commits.destination import Destination
from ...writing.commits.fields import described
from ...writing.recording import Chunk
from ...writing.stored.topics import StoredTopic
from ..lerobot.exporting.features import values_of
from ..reshaping.episodes import InputStream, Readings
from ..result import TIME
from ..rosbag.flaws import FLAWS
from ..rosbag.topic_tables import TOPIC_KEYS, TopicTable
from .chunks import Chunker


class CopiedBag(NamedTuple):
    name: str  # for messages
    former_id: int
    id: int
    # The times of the first and the last frame that are copied. None at an end of the bag itself.
    start: int | None
    end: int | None


class CopiedTopic:
    """One whose rows are in a table of their own. Close it.

    Attributes:
        entry: For the copy's info. None until some bag has the topic.
    """

    def __init__(self, selection: Selection, name: str, skip: Collection[str], frames: Destination):
        self._name = name
        self._frames = frames
        self._metadata = selection.tables.metadata
        self._former_entry = self._metadata.info["topics"][name]
        try:
            self._stored = StoredTopic(selection.source, name)
        except TableError as error:
            raise TableError(
                f"The topic {name!r} of {selection.snapshot.location} lies in a table beside it. {error.cause}",
                remedy="Put that one there too, or leave the topic out with --skip (skip=).",
            ) from None
        keys = [key.name for key in TOPIC_KEYS]
        own = self._stored.recording
        self.columns = [name for name in own.schema.names if name not in keys]
        self._fields = [own.schema.field(name) for name in self.columns if name not in skip]
        self._names = [field.name for field in self._fields]
        self._videos = tuple(name for name in own.videos if name in self._names)
        self._chunker = Chunker(self._stored.reader)
        self._table: TopicTable | None = None
        self.entry: dict[str, Any] | None = None

    @property
    def stream(self) -> InputStream:
        descriptions = filter(None, map(described, self._fields))
        has_images = any(description.dtype == "image" for description in descriptions)
        return InputStream(self._fields, has_images or bool(self._videos), bool(self._videos))

    def readings(self, bag: CopiedBag) -> Readings | None:
        """Those that its frames may need: from the last one before the first frame, up to the last frame."""
        found = self._stored.rows_of(bag.former_id)
        if found is None or not self._fields:
            return None
        times = np.asarray(values_of(found, TIME))
        start = 0
        stop = len(times)
        if bag.start is not None:
            start = max(int(times.searchsorted(bag.start, "right")) - 1, 0)
        if bag.end is not None:
            stop = int(times.searchsorted(bag.end, "right"))
        if start >= stop:
            return None

        rows = {name: found[name][start:stop] for name in (*self._names, TIME)}
        chunks = partial(_chunks, self._chunker, rows, bag)
        return with_details(Readings(times[start:stop], chunks), self._metadata, self._name, self._names, bag)

    def stage(self, bag: CopiedBag, readings: Readings) -> None:
        if self._table is None:
            self._table = TopicTable(self._name, self._fields, self._videos, self._frames, is_copy=True)
        self.entry = entry = with_bag(self.entry, self._former_entry, self._names, bag)

        def measured() -> Iterator[Chunk]:
            for chunk in readings.chunks():
                note_lengths(entry, self._former_entry, chunk)
                yield chunk

        self._table.stager.add(measured())

    def commit(self) -> None:
        if self._table is not None:
            self._table.commit()

    def discard(self) -> None:
        if self._table is not None:
            self._table.discard()

    def close(self) -> None:
        self._stored.close()


def _chunks(chunker: Chunker, rows: Rows, bag: CopiedBag) -> Iterator[Chunk]:
    for values, clips in chunker.chunks(rows, bag.name):
        yield Chunk(values | {BAG: pa.repeat(bag.id, len(values[TIME]))}, clips)


def with_details(
    readings: Readings, metadata: Metadata, topic: str, columns: Iterable[str], bag: CopiedBag
) -> Readings:
    """With the names of those columns' joints, and with what the import has found wrong with the topic in that bag."""
    names = {name: metadata.component_names(name) for name in columns}
    flaws = _flaws_of(metadata.info["topics"][topic], bag)
    return readings._replace(names={name: each for name, each in names.items() if each}, flaw=" and ".join(flaws))


def _flaws_of(entry: dict[str, Any], bag: CopiedBag) -> list[str]:
    return [flaw for flaw, bag_ids in entry.get(FLAWS, {}).items() if bag.former_id in bag_ids]


def with_bag(entry: dict[str, Any] | None, former: dict[str, Any], columns: Collection[str], bag: CopiedBag) -> Any:
    """A topic's entry in the copy's info, which tells only of those columns and of the copied bags."""
    if entry is None:
        printed = [name for name in former["columns"] if name in columns]
        entry = former | {"columns": printed, "lengths": {}, FLAWS: {}}
    for flaw in _flaws_of(former, bag):
        entry[FLAWS].setdefault(flaw, []).append(bag.id)
    return entry


def note_lengths(entry: dict[str, Any], former: dict[str, Any], chunk: Chunk) -> None:
    """Of each list, the least and the most."""
    for name in former["lengths"].keys() & chunk.values.keys():
        ends = pc.min_max(pc.list_value_length(chunk.values[name]).fill_null(0)).as_py()
        seen = [*entry["lengths"].get(name, ()), *ends.values()]
        entry["lengths"][name] = [min(seen), max(seen)]
