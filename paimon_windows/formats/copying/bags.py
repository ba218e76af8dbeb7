"""What a table of bags has beside its frames: the topics, and what its info says of them.

A copied bag gets a new id, so that it shares no rows with the original, which may be in the same table.
"""

from __future__ import annotations

import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...table.key_columns import BAG
from ...table.scan.episodes import Episode, Rows, values_of
from ...writing.commits.destination import Destination
from ...writing.recording import Chunk
from ..reshaping.episodes import InputStream, Readings
from ..result import TIME
from ..rosbag.flaws import FLAWS
from .parts import SelectedParts
from .topics import CopiedTopic, TopicSpan


class CopiedBag(NamedTuple):
    former_id: int
    id: int
    streams: dict[str, Readings]  # of the topics that it has


class CopiedBags:
    """Close it.

    Attributes:
        clock: The topic whose messages are the frames.
        entries: For the copy's info, those of the topics that some copied bag has.
    """

    def __init__(self, parts: SelectedParts, skip: Collection[str], frames: Destination):
        self._parts = parts
        self._skip = skip
        self._metadata = parts.selection.tables.metadata
        self._former_entries = self._metadata.info["topics"]
        self.clock: str = self._metadata.info["clock"]
        self.entries: dict[str, dict[str, Any]] = {}
        others = [name for name in self._former_entries if name != self.clock and name not in skip]
        self._topics = {name: CopiedTopic(parts.selection.source, name, skip, frames) for name in others}

    @property
    def names(self) -> list[str]:
        """Of the topics, and of the columns in their tables."""
        return [*self._former_entries, *(column for topic in self._topics.values() for column in topic.columns)]

    def streams(self, frames: pa.Schema) -> dict[str, InputStream]:
        of_clock = [field for field in frames if field.name in self._former_entries[self.clock]["columns"]]
        return {self.clock: InputStream(of_clock)} | {name: topic.stream for name, topic in self._topics.items()}

    def bag_of(self, part: Episode, rows: Rows) -> CopiedBag:
        times = np.asarray(values_of(rows, TIME))
        span = TopicSpan(self._parts.name_of(part), values_of(rows, BAG)[0].as_py(), new_id=secrets.randbits(62))
        if not self._parts.begins_episode(part):
            span = span._replace(start=int(times[0]))
        if not self._parts.ends_episode(part):
            span = span._replace(end=int(times[-1]))

        bag = CopiedBag(span.former_id, span.new_id, {})
        frames = Readings(times, chunks=list)  # whose values the reshaping step has already
        bag.streams[self.clock] = self._with_details(frames, self.clock, rows, bag)
        for name, topic in self._topics.items():
            readings = topic.readings(span)
            if readings is not None:
                bag.streams[name] = self._with_details(readings, name, topic.columns, bag)
        return bag

    def _with_details(self, readings: Readings, topic: str, columns: Iterable[str], bag: CopiedBag) -> Readings:
        """With the names of those columns' joints, and what the import has found wrong with the topic in that bag."""
        names = {column: self._metadata.component_names(column) for column in columns}
        named = {column: joints for column, joints in names.items() if joints}
        return readings._replace(names=named, flaw=" and ".join(self._flaws(topic, bag)))

    def _flaws(self, topic: str, bag: CopiedBag) -> list[str]:
        flaws = self._former_entries[topic].get(FLAWS, {})
        return [flaw for flaw, bag_ids in flaws.items() if bag.former_id in bag_ids]

    def stage(self, bag: CopiedBag, frames: Rows) -> None:
        """For one whose frames have come in."""
        for name, readings in bag.streams.items():
            former = self._former_entries[name]
            columns = [column for column in former["columns"] if column not in self._skip]
            entry = self.entries.setdefault(name, former | {"columns": columns, "lengths": {}, FLAWS: {}})
            for flaw in self._flaws(name, bag):
                entry[FLAWS].setdefault(flaw, []).append(bag.id)
            if name == self.clock:
                self._note_lengths(name, frames)
            else:
                self._topics[name].stage(self._measured(name, readings.chunks()))

    def _measured(self, topic: str, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            self._note_lengths(topic, chunk.values)
            yield chunk

    def _note_lengths(self, topic: str, values: Mapping[str, Any]) -> None:
        """Of each list, the least and the most."""
        lengths = self.entries[topic]["lengths"]
        for column in self._former_entries[topic]["lengths"]:
            if column in values:
                ends = pc.min_max(pc.list_value_length(values[column]).fill_null(0)).as_py()
                seen = [*lengths.get(column, ()), *ends.values()]
                lengths[column] = [min(seen), max(seen)]

    @property
    def lacking_columns(self) -> list[str]:
        """Those of the topics that are skipped, or that no copied bag has."""
        lacking = self._former_entries.keys() - self.entries.keys()
        return [column for name in lacking for column in self._former_entries[name]["columns"]]

    def commit(self) -> None:
        for topic in self._topics.values():
            topic.commit()

    def discard(self) -> None:
        for topic in self._topics.values():
            topic.discard()

    def close(self) -> None:
        for topic in self._topics.values():
            topic.close()
