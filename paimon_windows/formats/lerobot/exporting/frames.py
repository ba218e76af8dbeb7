"""A selection's frames as the dataset gets them: on its clock, with a bag's topics, and with the features made."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .... import runtime
from ....errors import DataError
from ....table.blobs.descriptors import Place
from ....table.blobs.reader import BlobReader
from ....table.column_descriptions import describe
from ....table.key_columns import BAG
from ....table.lerobot import TASK
from ....table.numbers import is_binary, number_dtype
from ....table.scan.episodes import Episode, Rows, Selection
from ....table.scan.ordering import EpisodeKey
from ....writing.commits.fields import described, optional
from ....writing.recording import Chunk, Recording
from ...reshaping.episodes import InputEpisode, InputTiming
from ...reshaping.freshness import is_at_the_very_end
from ...reshaping.gathering import sliced
from ...reshaping.options import Reshaping
from ...reshaping.plan import FeaturePlan
from ...reshaping.step import Reshaper
from ...reshaping.tally import FrameTally, note_on_stated_rate
from ...result import TIME
from ...rosbag.flaws import require_no_flaw
from ..features import Feature, declared_feature
from ..names import ACTION, STATE, is_for_policy
from .rate import time_column
from .retiming import Retimer

_PLACE = ""  # no column's name


class ExportedEpisode(NamedTuple):
    source: Episode
    places: np.ndarray  # of each of its frames in that
    start_seconds: float  # of its first frame, in the table's episode
    is_retimed: bool

    @property
    def key(self) -> EpisodeKey:
        return self.source.key

    @property
    def length(self) -> int:
        return len(self.places)

    def error(self, column: str, place: int, problem: str, remedy: str) -> DataError:
        return self.source.error(column, int(self.places[place]), problem, remedy)


class ExportedFrames:
    """Columns have their names after `features=`.

    Attributes:
        types: All columns that can be read.
        encoded: The cameras whose pictures are to become video.
        replaced: The table's columns whose places features have taken.
        unasked: The columns of topics that are left out, so that a policy gets what the table would give it.
        notes: For the summary, once the episodes were read.
    """

    def __init__(self, selection: Selection, asked: Reshaping, skip: Collection[str]):
        self.selection = selection
        self.metadata = selection.tables.metadata
        self.episodes = _list_episodes(selection)
        self.notes: list[str] = []
        self._fps = asked.fps
        self._time_column = _time_column(selection, skip)
        self._is_of_bags = "topics" in self.metadata.info and BAG in selection.types
        self._is_first_pass = True
        self._origins: dict[str, str] = {}  # of the features that are another column under a new name
        self._made: dict[str, Feature] = {}  # the others
        self._files: dict[str, BlobReader] = {}

        fields = [self._field(column, kind) for column, kind in selection.types.items()]
        recording = Recording(str(selection.snapshot.location), pa.schema(fields))
        plan = FeaturePlan(asked, recording, InputTiming())
        self._features = {name: [part.name for part in parts] for name, parts in plan.features.items()}
        streams = [column for column in self._needed_streams() if column not in (*skip, *plan.replaced)]
        self.unasked: list[str] = []
        if {STATE, ACTION}.issubset(selection.snapshot.column_names):
            self.unasked = streams
        else:
            self._features |= {column: [column] for column in streams}
        self._reshaper = Reshaper(Reshaping(self._features), recording, InputTiming())
        self.replaced = self._reshaper.plan.replaced.difference(self._features)
        self.types = dict(selection.types)
        if self._features:
            self._settle()
        self.encoded = [name for name in plan.encoded if not self._is_stored_as_video(name)]

    def _field(self, column: str, kind: pa.DataType) -> pa.Field:
        """As the reshaping step is to see it."""
        if column == TASK:
            return optional(TASK, kind)
        declared = self._declared_in_table(column)
        if is_binary(kind):
            kind = pa.large_binary()
        if declared is None or not declared.is_number:
            return pa.field(column, kind)
        dtype = declared.dtype
        if is_binary(kind):  # a derived array
            dtype = "bytes"
        return pa.field(
            column, kind, metadata={"description": describe("Table", dtype, declared.shape, declared.names)}
        )

    def _needed_streams(self) -> list[str]:
        """Those that LeRobot needs in every frame. They count as features, so frames before they begin are left out."""
        types = self.selection.types
        streamed = [column for column in self.selection.tables.streamed if column in types]
        return [column for column in streamed if is_binary(types[column]) or is_for_policy(column)]

    def _settle(self) -> None:
        """Only their values show the shapes of the features."""
        for name, parts in self._features.items():
            if number_dtype(self.selection.types[parts[0]]) is None:
                self._origins[name] = parts[0]
        with closing(self._read(self.episodes[:1], [])) as first:
            next(first)
        schema = self._reshaper.settle().schema
        self.types = {field.name: field.type for field in schema}
        for name in self._features.keys() - self._origins.keys():
            description = described(schema.field(name))
            assert description is not None
            self._made[name] = Feature(description.dtype, tuple(description.shape) or (1,), description.names)

    def origin(self, column: str) -> str | None:
        """The table's column whose values it has as they are. None for a feature of numbers."""
        if column in self._made:
            return None
        return self._origins.get(column, column)

    def declared(self, column: str) -> Feature | None:
        """None if LeRobot has no such dtype."""
        origin = self.origin(column)
        if origin is None:
            return self._made[column]
        declared = self._declared_in_table(origin)
        if declared is not None and column in self.encoded:
            return replace(declared, dtype="video", details={})
        return declared

    def _declared_in_table(self, column: str) -> Feature | None:
        snapshot, stored = self.selection.snapshot, column
        if column in self.selection.tables.streamed:
            snapshot, stored = self.selection.snapshot_of(column)
        return declared_feature(snapshot, self.metadata, stored, self.selection.types[column])

    def _is_stored_as_video(self, column: str) -> bool:
        snapshot, stored = self.selection.snapshot_of(self._origins[column])
        return stored in snapshot.videos

    def files_of(self, column: str) -> tuple[BlobReader, str]:
        """For a BLOB or video column: a reader of its table's files, and its name there."""
        snapshot, stored = self.selection.snapshot_of(self._origins.get(column, column))
        if column not in self._files:
            self._files[column] = BlobReader(snapshot)
        return self._files[column], stored

    def read(self, columns: Sequence[str]) -> Generator[tuple[ExportedEpisode, Rows], None, None]:
        """All episodes, with all features."""
        return self._read(self.episodes, columns)

    def _read(
        self, episodes: Sequence[Episode], columns: Sequence[str]
    ) -> Generator[tuple[ExportedEpisode, Rows], None, None]:
        stored = [column for column in columns if column not in self._features]
        stored += [part for parts in self._features.values() for part in parts]
        if self._is_of_bags:
            stored += [column for column in (BAG, TIME) if column in self.selection.types]
        retimer = None
        if self._fps:
            retimer = Retimer(self.selection, self._fps, self._time_column)
            stored += filter(None, [self._time_column])

        def on_the_clock(episode: Episode, rows: Rows) -> Rows:
            retimed = None
            if retimer is not None:
                with _in_an_export():
                    retimed = retimer.retimed(episode, rows)
            if retimed is None:
                return rows
            rows = {name: _taken(values, retimed.places) for name, values in rows.items()}
            if self._time_column == TIME:
                rows[TIME] = retimed.nanoseconds
            return rows | {_PLACE: pa.array(retimed.places)}

        is_any_retimed = False
        tally = self._reshaper.tally = FrameTally()
        with closing(self.selection.read(episodes, list(dict.fromkeys(stored)), on_the_clock)) as reading:
            for episode, rows in reading:
                is_any_retimed |= _PLACE in rows
                yield self._with_features(episode, rows)
        if retimer is not None and self._is_first_pass:
            retimer.finish()
        self._is_first_pass = False
        if retimer is not None:
            tally.add(retimer.tally)
        self.notes = tally.notes(self._fps if is_any_retimed else None)
        if self._fps and not (is_any_retimed or self.metadata.fps or self._time_column):
            self.notes.append(note_on_stated_rate(str(self.selection.snapshot.location), self._fps))

    def _with_features(self, episode: Episode, rows: Rows) -> tuple[ExportedEpisode, Rows]:
        is_retimed = _PLACE in rows
        places = np.asarray(rows.pop(_PLACE, np.arange(len(episode.frames))))
        if self._features:
            parts = {part: _as_array(rows[part]) for parts in self._features.values() for part in parts}
            chunk = Chunk(parts | {_PLACE: pa.array(np.arange(len(places)))}, {})
            if self._is_of_bags and TIME in rows:
                topics = [values for part, values in parts.items() if part in self.selection.tables.streamed]
                too_late = _count_too_late(topics, _as_array(rows[TIME]))
                chunk = sliced(chunk, 0, len(places) - too_late)
                self._reshaper.tally.too_late += too_late
            name = f"Episode {episode.key!r}"
            with _in_an_export():
                if self._is_of_bags:
                    require_no_flaw(self.metadata.info, parts, _as_array(rows[BAG])[0].as_py(), name)
                ((values, _),) = self._reshaper.chunks(InputEpisode(0, name, [chunk]))
            kept = np.asarray(values[_PLACE])
            places = places[kept]
            rows = {name: _taken(stored, kept) for name, stored in rows.items()}
            rows |= {name: rows[origin] for name, origin in self._origins.items()}
            rows |= {name: values[name] for name in self._features if name not in self._origins}
        start_seconds = 0.0
        rate = self.metadata.fps or self._fps
        if rate:
            start_seconds = (episode.frames.start + int(places[0])) / rate
        return ExportedEpisode(episode, places, start_seconds, is_retimed), rows


def _count_too_late(topics: Sequence[pa.Array], times: pa.Array) -> int:
    """The frames at an episode's very end in which one of those columns has gone stale for good, and so is null."""
    count = 0
    for values in topics:
        fresh = np.flatnonzero(np.asarray(values.is_valid()))
        if len(fresh) and is_at_the_very_end(times[fresh[-1]].as_py(), times[0].as_py(), times[-1].as_py()):
            count = max(count, len(values) - 1 - int(fresh[-1]))
    return count


@contextmanager
def _in_an_export() -> Iterator[None]:
    """It has further ways around an episode's fault than an import has."""
    try:
        yield
    except DataError as error:
        further = "Or leave out the episode with --episodes (episodes=), or the column with --skip (skip=)."
        raise error.reworded(remedy=f"{error.remedy} {further}") from None


def _list_episodes(selection: Selection) -> list[Episode]:
    episodes = []
    with runtime.progress("Indexing", 0, "frames") as bar:
        for episode in selection.episodes():
            episodes.append(episode)
            bar.update(len(episode.frames))
    return episodes


def _time_column(selection: Selection, skip: Collection[str]) -> str | None:
    """In a table of bags, that by which the topics are joined."""
    if "topics" in selection.tables.metadata.info and TIME not in skip:
        return TIME
    numbers = [name for name, kind in selection.types.items() if number_dtype(kind) is not None]
    return time_column([name for name in numbers if name not in skip])


def _taken(stored: pa.Array | list[Place], places: np.ndarray) -> pa.Array | list[Place]:
    if isinstance(stored, list):
        return [stored[place] for place in places.tolist()]
    return stored.take(places)


def _as_array(stored: pa.Array | list[Place]) -> pa.Array:
    """Of a BLOB or video column, the reshaping step needs to know only where it is null."""
    if isinstance(stored, list):
        return pa.array([place.uri or None for place in stored], pa.string())
    return stored
