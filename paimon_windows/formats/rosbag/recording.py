"""Bags as an import's input. The frames are the messages of one topic, and each other topic goes to a table of its own.

Paimon has no commit across tables. So those tables are committed first, and their rows carry a random number for their
bag, which only the frames refer to: what a failed import leaves in them belongs to no episode.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ... import arguments, runtime
from ...errors import DataError, TableError
from ...table.info import Info
from ...table.key_columns import BAG
from ...writing.appends.staging import Before, Stager
from ...writing.commits.destination import Destination
from ...writing.commits.fields import field_of
from ...writing.recording import Chunk, Findings, Recording
from ..importer import Input
from ..intake import Intake
from ..paths import described, find_files
from ..reshaping.episodes import InputEpisode, InputEpisodes, InputStream, InputTiming, Readings
from ..result import TIME
from ..spool import Spool
from . import bags, clocks
from .catalogue import Catalogue
from .flaws import FLAWS, TopicFlaws, merged_flaws
from .joints import names_field
from .large_integers import leave_out_large_integers
from .messages import MessageType
from .mosaics import keep_mosaics_as_stored
from .remarks import Remarks
from .topic_tables import TOPIC_KEYS, TopicTable
from .topics import MessageReader, Topic, TopicReader, merged_lengths
from .video_topics import VideoTopicReader

_OWN = [field_of("timestamp", "float64"), field_of("source_file", "string")]


class BagInput(Input):
    def __init__(
        self,
        paths: object,
        clock: str | None,
        times: str,
        channels: str | None,
        destination: Destination,
        intake: Intake,
    ):
        self._file_names = find_files(paths, bags.SUFFIXES, bags.is_bag)
        self.name = described(self._file_names)
        self.intake = intake
        self._given_clock = clock
        self._times = times
        self._destination = destination
        self._channels = channels
        intake.require_wanted_among(range(len(self._file_names)), self.name)
        stored_info = cache(lambda: Before.at(destination).info)
        self._catalogue = Catalogue(list(self._file_names), intake, [*TOPIC_KEYS, *_OWN], stored_info)
        self.episode_count = len(self._catalogue.bags)
        self._streams: dict[str, TopicTable] = {}
        self._topics_read: dict[str, Topic] = {}  # those that some episode has
        self._remarks = Remarks(intake)
        self._flaws = TopicFlaws()

    def read(self, before: Before) -> tuple[Recording, InputEpisodes]:
        leave_out_large_integers(self._catalogue, before)
        self._clock = self._catalogue.clock(self._given_clock, before.info.get("clock"))
        _require_same_clock(self._clock.name, before.info, str(self._destination))
        self._stored_joints = {name: entry.get("joints") for name, entry in before.info.get("topics", {}).items()}
        keep_mosaics_as_stored(self._catalogue.topics.values(), before, self.intake)
        streams = {}
        for name, topic in self._catalogue.topics.items():
            streams[name] = InputStream(topic.fields, topic.kind.is_camera, topic.kind.is_video)
        self.timing = InputTiming(streams, self._clock.name, "timestamp", TIME)
        schema = pa.schema([*self._clock.fields, *_OWN, *TOPIC_KEYS])
        return Recording(self.name, schema, self._clock.videos), self._episodes()

    def _episodes(self) -> InputEpisodes:
        for number, path in self._catalogue.bags.items():
            bag_id = secrets.randbits(62)
            with ExitStack() as spools:
                with self.intake.reading(number):
                    readers, streams = self._read_bag(path, bag_id, spools)
                if number in self.intake.skipped:
                    continue
                clock = streams[self._clock.name]
                yield InputEpisode(number, f"The bag {path}", self._frames(clock, path), clock.times, streams)
                if number in self.intake.skipped:
                    continue
                self._flaws.note(bag_id, streams, clock.times)
                for name, reader in readers.items():
                    self._topics_read[name] = reader.topic
                    reader.topic.lengths = merged_lengths(reader.topic.lengths, reader.lengths)
                    if reader.topic is not self._clock:
                        self._stream(reader.topic).add(streams[name].chunks())
        self._remarks.warn()
        self._note_what_is_not_printed()
        return self._findings()

    def _note_what_is_not_printed(self) -> None:
        names = []
        for name, topic in self._topics_read.items():
            printed = [column for column in topic.printed if topic.lengths.get(column) != [0, 0]]
            if printed:
                names += [column for column in topic.columns if column not in printed]
            else:
                names.append(name)
        self.intake.unprinted += names

    def _findings(self) -> Findings:
        topics = {}
        names = {}
        for name, topic in self._topics_read.items():
            topics[name] = {
                "type": topic.kind.name,
                "columns": topic.printed,
                "lengths": topic.lengths,
                "joints": topic.joints,
                FLAWS: self._flaws.by_topic.get(name, {}),
            }
            for column in topic.printed:
                names[column] = list(topic.columns[column].names) or topic.joints
        return Findings(info_update=partial(_info_update, self._clock.name, topics, names, str(self._destination)))

    def _stream(self, topic: Topic) -> Stager:
        if topic.name not in self._streams:
            self._streams[topic.name] = TopicTable(topic.name, topic.fields, topic.videos, self._destination)
        return self._streams[topic.name].stager

    def _frames(self, clock: Readings, path: Path) -> Iterator[Chunk]:
        for values, clips in clock.chunks():
            nanoseconds = np.asarray(values[TIME])
            values["timestamp"] = pa.array((nanoseconds - clock.times[0]) / 1e9)
            values["source_file"] = pa.repeat(self._file_names[path], len(nanoseconds))
            yield Chunk(values, clips)

    def _read_bag(
        self, path: Path, bag_id: int, spools: ExitStack
    ) -> tuple[dict[str, TopicReader], dict[str, Readings]]:
        """By their names in the table: each topic's messages, and its rows."""
        with bags.opened(path) as bag:
            readers = self._readers(bag, path, spools)
            self._require_steady_recorder(bag, path, readers)
            total = sum(bag.counts[source] for source in readers)
            with runtime.progress(f"Reading {path.name}", total, "messages") as bar:
                for source, received, data in bag.messages(readers):
                    readers[source].add(received, data)
                    bar.update(1)

        by_name = {reader.topic.name: reader for reader in readers.values()}
        used = [name for name, reader in by_name.items() if reader.topic.printed]
        used.sort(key=lambda name: name != self._clock.name)  # the clock comes first
        recorded = {name: reader.end() for name, reader in by_name.items()}
        times, faults = clocks.choose(recorded, used, self._times)
        streams = {name: _of_bag(reader.readings(times[name]), bag_id) for name, reader in by_name.items()}
        self._remarks.note(path, by_name, faults)
        return by_name, streams

    def _require_steady_recorder(self, bag: bags.Bag, path: Path, readers: Mapping[str, TopicReader]) -> None:
        """Messages come by their times, so those from before and after a step back would be mixed up."""
        if self._times != "auto":
            return
        source = next(source for source, reader in readers.items() if reader.topic is self._clock)
        seconds = clocks.setback(bag.arrivals(source))
        if seconds:
            raise DataError(
                f"The recorder's clock goes back by {seconds:,.3f} s among the messages of {source!r} in {path}, so "
                "two parts of the recording have the same times.",
                remedy=(
                    "If the header stamps come from another clock, give --times header (times=). If the messages "
                    "were only written out of order, give --times log."
                ),
            )

    def _readers(self, bag: bags.Bag, path: Path, spools: ExitStack) -> dict[str, TopicReader]:
        """By the topics' names in the bag."""
        found = self._catalogue.topics_in(bag, path)
        if not any(topic is self._clock for topic, _ in found.values()):
            raise DataError(
                f"The bag {path} has no message of {self._clock.name!r}, which gives the frames. Its topics: "
                f"{arguments.listing(bag.kinds)}.",
                remedy="Name another in --clock (clock=), or use --rename (rename=).",
            )
        readers: dict[str, TopicReader] = {}
        for source, (topic, kind) in found.items():
            with bags.reading(f"The topic {source!r} of {path}"):
                if kind.is_video:
                    readers[source] = VideoTopicReader(topic, kind, source, path, spools)
                    continue
                if topic.name not in self._topics_read:  # a bag that was left out has no say
                    topic.joints = self._stored_joints.get(topic.name)
                    if topic.joints is None:
                        topic.joints = _joint_names(bag, source, kind)
                spool = spools.enter_context(Spool())
                readers[source] = MessageReader(topic, kind, source, path, spool, self._channels)
        return readers

    def before_commit(self) -> None:
        for stream in self._streams.values():
            stream.commit()

    def discard(self) -> None:
        for stream in self._streams.values():
            stream.discard()


def _joint_names(bag: bags.Bag, source: str, kind: MessageType) -> list[str] | None:
    """In the order in which the topic's messages first name them. None for a type without joints."""
    field = names_field(kind)
    if field is None:
        return None
    names: dict[str, None] = {}
    for _, _, data in bag.messages([source]):
        names |= dict.fromkeys(getattr(kind.parse(data), field))
    return list(names)


def _require_same_clock(clock: str, stored: Info, table: str) -> None:
    if stored.get("clock", clock) != clock:
        raise TableError(
            f"The frames of {table} are the messages of {stored['clock']!r}, and not of {clock!r}.",
            remedy="Leave out --clock (clock=), or give it that name with --rename (rename=).",
        )


def _info_update(
    clock: str, read: Mapping[str, Any], names: Mapping[str, list[str] | None], table: str, stored: Info
) -> dict[str, Any]:
    """`read` has an entry for each topic that was read, and `names` those of the numbers in each of their columns."""
    _require_same_clock(clock, stored, table)
    topics = dict(stored.get("topics", {}))
    features = dict(stored.get("optional_features", {}))
    for topic, entry in read.items():
        earlier = topics.get(topic, entry | {FLAWS: {}})
        if earlier["joints"] != entry["joints"]:
            raise TableError(
                f"Another import has given the joints of {topic!r} another order.", remedy="Run this one again."
            )
        lengths = merged_lengths(earlier["lengths"], entry["lengths"])
        topics[topic] = entry | {"lengths": lengths, FLAWS: merged_flaws(earlier.get(FLAWS, {}), entry[FLAWS])}

        for column in entry["columns"]:
            own = names[column]
            if own and lengths.get(column, [0])[-1] == len(own):
                features[column] = {"dtype": "float64", "shape": [len(own)], "names": own}
    return {"clock": clock, "topics": topics, "optional_features": features}


def _of_bag(readings: Readings, bag_id: int) -> Readings:
    """The same, with the bag's number in each row."""

    def chunks() -> Iterator[Chunk]:
        for values, clips in readings.chunks():
            yield Chunk(values | {BAG: pa.repeat(bag_id, len(values[TIME]))}, clips)

    return readings._replace(chunks=chunks)
