"""Makes the digests of episodes that came without one, from earlier releases and other programs.

Each is read as it was before any label or deletion, as far as those versions are still there.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Literal, cast

import numpy as np

from ... import runtime
from ...errors import DamagedFileError, DataError, MissingFileError, TableError
from ...media.video.packet_digest import PacketDigests
from ...table.blobs.descriptors import FramePlace, Video
from ...table.blobs.videos import UncachedVideo, open_video
from ...table.key_columns import BAG, FRAME
from ...table.notes import Notes
from ...table.paimon.types import PaimonSnapshot
from ...table.scan.episodes import Rows, Selection, values_of
from ...table.scan.ordering import EpisodeKey
from ...table.source import Source
from ...table.versions import Expired
from ..commits import fields, lineage
from ..commits.open_table import OpenTable
from ..recording import Chunk
from ..stored.frames import EpisodeReader, recording_of, source_at, whole_episodes
from ..stored.topics import StoredTopic
from . import ledger
from .episode_digest import EpisodeDigest, short_digest
from .hashing import UNHASHED, EpisodeHasher, RowsHasher

ByKey = dict[EpisodeKey, EpisodeDigest]


def recovered(table: OpenTable, rows: Source, keys: Collection[EpisodeKey]) -> ByKey:
    """Of those episodes of a version, which `rows` reads. One whose files are damaged gets none."""
    line = _line_up_to(table)
    found = _before_changes(table, line, wanted=set(keys), known=())
    rest = [key for key in keys if key not in found]
    return found | _from_rows(rows, rest, _is_whole_history(line))


def of_changed_episodes(table: OpenTable, known: Collection[int], below: int) -> ledger.Digests:
    """Of those below that number that were deleted or overwritten, apart from the `known` ones."""
    found = _before_changes(table, _line_up_to(table), range(below), known)
    return cast(ledger.Digests, found)


def remember_before_expiry(table: OpenTable) -> None:
    """Keeps the digests that only old versions can give."""
    notes = Notes.of(table.snapshot)
    if notes is None:
        return
    head = ledger.head_of(table, notes)
    below = head.complete_from(notes.next_episode)
    if not below:
        return
    found = ledger.read_found(table)
    if found.examined >= below:
        return
    known = set(found.digests)
    with suppress(MissingFileError, DamagedFileError):  # which is for an append to report
        known.update(ledger.read_noted(table, head))
    more = of_changed_episodes(table, known, below)
    if more:
        ledger.keep_found(table, ledger.Found(more, examined=0))


def _line_up_to(table: OpenTable) -> list[PaimonSnapshot]:
    line, _ = lineage.snapshots(table)
    return [snapshot for snapshot in line if snapshot.id <= table.id]


def _is_whole_history(line: Sequence[PaimonSnapshot]) -> bool:
    """Whether each change since the table was made is known."""
    return bool(line) and line[0].id == 1 and all(map(Notes.of, line[1:]))


def _before_changes(
    table: OpenTable, line: Sequence[PaimonSnapshot], wanted: Collection[EpisodeKey], known: Collection[int]
) -> ByKey:
    hashed_columns = {field.name for field in table.schema if not fields.is_optional(field)}
    is_original = _is_whole_history(line)
    found: ByKey = {}
    for earlier, later in pairwise(line):
        notes = Notes.of(later) or Notes()
        overwrites = notes.action == "label" and not hashed_columns.isdisjoint(notes.columns)
        if notes.action != "delete" and not overwrites:
            continue
        keys = [key for key in notes.touched if key in wanted and key not in known and key not in found]
        if keys:
            with suppress(Expired, MissingFileError):  # it has just expired
                found |= _from_rows(source_at(table.destination.location, earlier.id), keys, is_original)
    return found


def _from_rows(source: Source, keys: Collection[EpisodeKey], is_original: bool) -> ByKey:
    if not keys:
        return {}
    selection = Selection(whole_episodes(source, keys))
    found = {}
    with _StoredHasher(selection) as hasher, runtime.progress("Making digests", len(keys), "episodes") as bar:
        for key, parts in groupby(selection.episodes(), lambda part: part.key):
            with suppress(DamagedFileError, DataError):
                digest = hasher.digest(hasher.reader.rows(part) for part in parts)
                made_from: Literal["rows", "changed rows"] = "rows" if is_original else "changed rows"
                found[key] = replace(digest, origin=origin_of(key), made_from=made_from)
            bar.update(1)
    return found


def origin_of(key: EpisodeKey) -> int:
    if isinstance(key, int):
        return key
    return int(short_digest(key), 16)


class _StoredHasher(ExitStack):
    """Leaves out the labels, which may change at any time."""

    def __init__(self, selection: Selection):
        super().__init__()
        snapshot = selection.snapshot
        self._recording = recording_of(selection)
        cameras = snapshot.blobs.difference(snapshot.derivations)
        columns = [name for name in self._recording.schema.names if name not in snapshot.optional or name in cameras]
        columns = [name for name in columns if name not in UNHASHED or name in (BAG, FRAME)]
        self.reader = self.enter_context(closing(EpisodeReader(selection, columns)))
        self._hasher = EpisodeHasher(self._recording, None)
        self._latest: dict[str, tuple[Video, PacketDigests]] = {}  # each camera's video

        info = selection.tables.metadata.info
        self._topics: dict[str, StoredTopic] = {}
        for name in info.get("topics", {}):
            if name != info["clock"] and BAG in columns:
                with suppress(TableError):  # the frames were copied without it
                    self._topics[name] = self.enter_context(closing(StoredTopic(selection.source, name)))

    def digest(self, parts: Iterator[Rows]) -> EpisodeDigest:
        self._hasher.begin()
        bag = None
        for rows in parts:
            self._add(self._hasher.frames, self.reader, rows)
            if self._topics:
                bag = values_of(rows, BAG)[0].as_py()
        for name, topic in self._topics.items():
            readings = topic.rows_of(cast(int, bag))
            if readings is not None:
                self._add(self._hasher.topic(name), topic.reader, readings)
        return self._hasher.finish()

    def _add(self, hasher: RowsHasher, reader: EpisodeReader, rows: Rows) -> None:
        for _, values in reader.chunks(rows):
            hasher.add(Chunk(values, {}))
        for column in reader.snapshot.videos.intersection(rows):
            for video, places in groupby(cast(list[FramePlace], rows[column]), lambda place: place.video):
                if video.uri:
                    numbers = np.array([place.frame for place in places])
                    hasher.add_frames(column, self._packets(reader, column, video).of(numbers))

    def _packets(self, reader: EpisodeReader, column: str, video: Video) -> PacketDigests:
        if column not in self._latest or self._latest[column][0] != video:
            opened = open_video(reader.snapshot, UncachedVideo(reader.files, video), reader.files.read_one)
            self._latest[column] = video, PacketDigests(opened.file)
        return self._latest[column][1]
