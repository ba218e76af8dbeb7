"""Bags as a recording. Its frames are the messages of one topic, and each other topic goes to a table of its own.

Paimon has no commit across tables. So those tables are committed first, and their rows carry a random number for their
bag, which only the frames refer to: what a failed import leaves in them belongs to no episode.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ... import arguments, runtime
from ...errors import DataError, TableError
from ...table.info import Info
from ...table.key_columns import EPISODE, FRAME
from ...writing.appends import companions
from ...writing.appends.fields import field_of
from ...writing.appends.recording import Chunk, EpisodesAndFindings, Findings, Recording
from ...writing.appends.staging import Before, Stager
from ...writing.commits.commit import Commit
from ...writing.commits.committing import commit
from ...writing.commits.destination import Destination
from ..importer import Input
from ..intake import Doubts, Intake
from ..paths import described, find_files
from ..result import BAG, TIME
from ..spool import Spool
from . import bags, clocks
from .catalogue import Catalogue
from .joints import names_field
from .topics import Topic, TopicReader

_KEYS = [field_of(name, "int64") for name in (BAG, TIME, EPISODE, FRAME)]
_OWN = [field_of("timestamp", "float64"), field_of("source_file", "string")]


class _TopicTable:
    """The table of one topic that is not the clock, and the rows that are staged for it."""

    def __init__(self, topic: Topic, frames: Destination):
        recording = Recording(
            name=f"The topic {topic.name!r}",
            schema=pa.schema([*topic.fields, *_KEYS]),
            has_info=False,
            first_episode=1 << 40,  # so that a join by episode_index finds nothing, and never another bag's rows
        )
        self._destination = companions.stream_place(frames, topic.name)
        self._sender = Commit(self._destination)
        self.stager = Stager(recording, Before.at(self._destination))

    def commit(self) -> None:
        commit(self._destination, [self.stager.finish(Findings())], sender=self._sender)

    def discard(self) -> None:
        if not self._sender.may_have_landed:
            self.stager.abort()


class BagRecording(Input):
    def __init__(
        self, paths: Any, clock: str | None, times: str, channels: str | None, destination: Destination, intake: Intake
    ):
        self._names = find_files(paths, bags.SUFFIXES, bags.is_bag)
        self.name, self.intake = described(self._names), intake
        self._given_clock, self._times, self._destination = clock, times, destination
        self._channels = channels
        intake.require_wanted_among(range(len(self._names)), self.name)
        self._catalogue = Catalogue(list(self._names), intake, [*_KEYS, *_OWN])
        self.episode_count = len(self._catalogue.bags)
        self._streams: dict[str, _TopicTable] = {}
        self._read: dict[str, Topic] = {}  # those that some episode has
        self._doubts = Doubts("bags")

    def read(self, before: Before) -> tuple[Recording, EpisodesAndFindings]:
        self._clock = self._catalogue.clock(self._given_clock, before.info.get("clock"))
        _require_same_clock(self._clock.name, before.info, str(self._destination))
        for name, topic in self._catalogue.topics.items():
            topic.joints = before.info.get("topics", {}).get(name, {}).get("joints")
        return Recording(self.name, pa.schema([*self._clock.fields, *_OWN, *_KEYS])), self._episodes()

    def _episodes(self) -> EpisodesAndFindings:
        for number, path in self._catalogue.bags.items():
            with ExitStack() as spools:
                with self.intake.reading(number):
                    readers, times = self._read_bag(path, spools)
                if number in self.intake.skipped:
                    continue
                bag = secrets.randbits(62)
                for name, reader in readers.items():
                    self._read[name] = reader.topic
                    reader.topic.note_lengths(reader.lengths)
                    if reader.topic is not self._clock:
                        self._stream(reader.topic).add(_chunks(reader, times[name], bag))
                yield self._frames(readers[self._clock.name], times[self._clock.name], bag, path)
        self._doubts.warn()
        return self._findings()

    def _findings(self) -> Findings:
        topics = {}
        names = {}
        for name, topic in self._read.items():
            topics[name] = {
                "type": topic.kind.name,
                "columns": topic.printed,
                "lengths": topic.lengths,
                "joints": topic.joints,
            }
            for column in topic.printed:
                names[column] = list(topic.columns[column].names) or topic.joints
        return Findings(info_update=partial(_info_update, self._clock.name, topics, names, str(self._destination)))

    def _stream(self, topic: Topic) -> Stager:
        if topic.name not in self._streams:
            self._streams[topic.name] = _TopicTable(topic, self._destination)
        return self._streams[topic.name].stager

    def _frames(self, reader: TopicReader, times: np.ndarray, bag: int, path: Path) -> Iterator[Chunk]:
        start = None
        for values, _ in _chunks(reader, times, bag):
            own = np.asarray(values[TIME])
            start = own[0] if start is None else start
            more = {"timestamp": pa.array((own - start) / 1e9), "source_file": pa.repeat(self._names[path], len(own))}
            yield Chunk(values | more, {})

    def _read_bag(self, path: Path, spools: ExitStack) -> tuple[dict[str, TopicReader], dict[str, np.ndarray]]:
        with bags.opened(path) as bag:
            found = self._catalogue.topics_in(bag, path)
            if not any(topic is self._clock for topic, _ in found.values()):
                raise DataError(
                    f"The bag {path} has no message of {self._clock.name!r}, which gives the frames. Its topics: "
                    f"{arguments.listing(bag.kinds)}.",
                    remedy="Name another in --clock (clock=), or use --rename (rename=).",
                )
            readers = {}
            for source, (topic, kind) in found.items():
                subject = f"The topic {source!r} of {path}"
                with bags.reading(subject):
                    if topic.name not in self._read and topic.joints is None and (field := names_field(kind)):
                        names = (getattr(kind.parse(data), field) for _, _, data in bag.messages([source]))
                        topic.joints = list(dict.fromkeys(name for each in names for name in each))
                    readers[source] = TopicReader(topic, kind, spools.enter_context(Spool()), subject, self._channels)
            with runtime.progress(f"Reading {path.name}", sum(map(bag.counts.__getitem__, readers)), "messages") as bar:
                for source, received, data in bag.messages(readers):
                    readers[source].add(received, data)
                    bar.update(1)
        by_name = {reader.topic.name: reader for reader in readers.values()}
        used = sorted(
            (name for name in by_name if by_name[name].topic.printed), key=lambda name: name != self._clock.name
        )
        times, faults = clocks.choose({name: reader.end() for name, reader in by_name.items()}, used, self._times)
        self._note_doubts(path, by_name, faults)
        return by_name, times

    def _note_doubts(self, path: Path, readers: Mapping[str, TopicReader], faults: Mapping[str, str]) -> None:
        for name, fault in faults.items():
            self._doubts.add(
                f"stamps {name}",
                path,
                f"The header stamps of {name!r} in {path} {fault}, so it gets the times at which the bag received its "
                "messages. --times header (times=) takes the stamps all the same.",
            )
        for name, reader in readers.items():
            if reader.joints and reader.joints.has_parts:
                how = "Each row has the latest value of every joint, from the first message on by which all have one."
                how = how if reader.topic.kind.name.endswith("/JointState") else "Those keep their own joint_names."
                note = f"Some messages of {name!r} lack some joints. {how}"
                if note not in self.intake.notes:
                    self.intake.notes.append(note)

    def before_commit(self) -> None:
        for stream in self._streams.values():
            stream.commit()

    def discard(self) -> None:
        for stream in self._streams.values():
            stream.discard()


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
        earlier = topics.get(topic, entry)
        if earlier["joints"] != entry["joints"]:
            raise TableError(
                f"Another import has given the joints of {topic!r} another order.", remedy="Run this one again."
            )
        lengths = {}  # of each list, the least and the most
        for column in earlier["lengths"] | entry["lengths"]:
            seen = [*earlier["lengths"].get(column, ()), *entry["lengths"].get(column, ())]
            lengths[column] = [min(seen), max(seen)]
        topics[topic] = entry | {"lengths": lengths}

        for column in entry["columns"]:
            own = names[column]
            if own and lengths.get(column, [0])[-1] == len(own):
                features[column] = {"dtype": "float64", "shape": [len(own)], "names": own}
    return {"clock": clock, "topics": topics, "optional_features": features}


def _chunks(reader: TopicReader, times: np.ndarray, bag: int) -> Iterator[Chunk]:
    return (Chunk(values | {BAG: pa.repeat(bag, len(values[TIME]))}, {}) for values in reader.rows(times))
