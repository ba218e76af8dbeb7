"""A selection of a table as the input of an import."""

from __future__ import annotations

import secrets
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ... import arguments
from ...errors import ArgumentError, DataError
from ...media.video.cutter import Cutter
from ...table.blobs.descriptors import BlobPlace
from ...table.key_columns import BAG, EPISODE, FRAME, INDEX, SOURCE_EPISODE, TIMESTAMP
from ...table.numbers import number_dtype
from ...table.scan.episodes import Episode, Rows
from ...table.statistics.entries import Entries, Entry
from ...table.texts import key_of
from ...writing.appends.staging import Before
from ...writing.commits.fields import is_optional
from ...writing.commits.info_companion import TRAINING_END
from ...writing.identity.episode_digest import EpisodeDigest
from ...writing.recording import Chunk, Findings, Recording
from ...writing.stored.frames import EpisodeReader, recording_of
from ..importer import Input
from ..intake import Intake, warn
from ..lerobot.exporting.features import values_of
from ..reshaping.episodes import InputEpisode, InputEpisodes, InputStream, InputTiming, Readings
from ..reshaping.options import Reshaping
from ..reshaping.plan import TAKE_IT_OUT, FeaturePlan
from ..result import TIME
from . import info as infos
from . import topics
from .chunks import Chunker
from .columns import CopiedColumns
from .parts import SelectedParts
from .pictures import PictureStatistics
from .survey import survey_copy
from .times import FrameTimes
from .topics import CopiedBag, CopiedTopic


class TableInput(Input):
    """An episode's number is its place among the selected parts."""

    noun = "copy"

    def __init__(self, parts: SelectedParts, asked: Reshaping, appends: bool, intake: Intake):
        self._parts = parts
        self._selection = parts.selection
        self._metadata = parts.selection.tables.metadata
        self._asked = asked
        self._appends = appends
        self._own = recording_of(self._selection)
        self.name = self._own.name
        self.intake = intake
        self.episode_count = len(parts.episodes)

        self._clock: str | None = None
        if {BAG, TIME}.issubset(self._own.schema.names):
            self._clock = self._metadata.info.get("clock")
        self._clock_entry: dict[str, Any] | None = None
        self._topics: dict[str, CopiedTopic] = {}
        self._times = FrameTimes(self._selection, asked.fps, is_of_bags=self._clock is not None)
        self._video_sizes: dict[tuple[int, int], None] = {}
        self._given: Entries = {}  # the source's statistics, if they hold for the copy
        self._refuse_skipped_keys()

    def _refuse_skipped_keys(self) -> None:
        keys = [EPISODE, FRAME, *map(key_of, self._own.texts)]
        if self._own.texts:
            keys += [INDEX, TIMESTAMP]
        if self._clock is not None:
            keys += [BAG, TIME, self._clock]
        for name in set(keys).intersection(self.intake.skip):
            raise ArgumentError(f"skip names {name!r}, which every such table has.", remedy="Leave it in.")

    def read(self, before: Before) -> tuple[Recording, InputEpisodes]:
        skip = self.intake.skip
        self._open_topics(before)
        self._columns = CopiedColumns(self._selection, self._own, skip, self._asked)
        self.timing = self._timing()
        self._plan = FeaturePlan(self._asked, self._columns.recording, self.timing)
        if self._appends:
            infos.require_same_meaning(self._metadata.info, self.name, before.info)

        new = self._parts.new_ones(before, self.intake, self._appends)
        self._survey = survey_copy(
            self._selection, self._own, [self._parts.episodes[each] for each in new], self._times
        )
        self._columns.settle(self._plan, self._survey.moves_frames, before.table if self._appends else None)
        recording = replace(self._columns.recording, texts=self._survey.texts)
        self._pictures = PictureStatistics(self._selection, self._cameras_to_measure(recording))
        return recording, self._episodes(recording, new)

    def _open_topics(self, before: Before) -> None:
        """It also refuses names in `skip` that match nothing."""
        skippable = [*self._selection.snapshot.fields, *self._selection.tables.joined, SOURCE_EPISODE]
        if self._clock is not None:
            for name in self._metadata.info["topics"]:
                skippable.append(name)
                if name != self._clock and name not in self.intake.skip:
                    self._topics[name] = CopiedTopic(self._selection, name, self.intake.skip, before.destination)
                    skippable += self._topics[name].columns
        for name in self.intake.skip:
            arguments.require_column("skip", name, skippable)

    def _timing(self) -> InputTiming:
        seconds_column = None
        if pa.types.is_floating(self._selection.types.get(TIMESTAMP, pa.null())):
            seconds_column = TIMESTAMP
        if self._clock is None:
            return InputTiming(seconds_column=seconds_column)
        streams = {name: topic.stream for name, topic in self._topics.items()}
        of_clock = self._metadata.info["topics"][self._clock]["columns"]
        streams[self._clock] = InputStream(
            [field for field in self._columns.recording.schema if field.name in of_clock]
        )
        uneven_clock = None if self._own.fps else self._clock
        return InputTiming(streams, uneven_clock, seconds_column, TIME)

    def reshaping(self, asked: Reshaping) -> Reshaping:
        return replace(asked, fps=self._times.fps)

    def new_among(self, episodes: InputEpisodes, recording: Recording, before: Before, appends: bool) -> InputEpisodes:
        """`read` gives no others, as the source has the digests."""
        return episodes

    def spelled(self, numbers: Collection[int]) -> str:
        return arguments.listing(self._parts.episodes[number].key for number in sorted(numbers))

    def _episodes(self, recording: Recording, new: dict[int, EpisodeDigest]) -> InputEpisodes:
        with ExitStack() as opened:
            columns = self._columns.to_read
            reader = EpisodeReader(self._selection, list(dict.fromkeys([*columns, *self._times.columns])))
            for each in (reader, *self._topics.values()):
                opened.enter_context(closing(each))
            chunker = Chunker(reader, self._look_at_video)
            for number in new:
                yield from self._episode(number, reader, chunker)

        digests = tuple(digest for number, digest in new.items() if number not in self.intake.skipped)
        if digests:
            for name, reason in self._columns.left_out.items():
                warn(f"The copy lacks the column {name!r}: {reason}.")
        info = self._info()
        return Findings(
            fps=self._own.fps,
            info_update=partial(infos.info_update, info, self.name),
            statistics=self._statistics(recording),
            is_renumbered=not self._is_whole_table,
            is_all_training="splits" not in info,
            digests=digests,
            must_be_new=self._appends and not self.intake.again,
        )

    def _episode(self, number: int, reader: EpisodeReader, chunker: Chunker) -> Iterator[InputEpisode]:
        """Unless it is left out."""
        part = self._parts.episodes[number]
        name = self._parts.name_of(part)
        with self.intake.reading(number):
            rows = reader.rows(part)
            times = None
            if self._times.fps or self._plan.used_streams:
                times = self._times.of(len(part.frames), rows)
            bag = self._bag(part, rows)
            streams = self._streams(bag, rows)
        if number in self.intake.skipped:
            return

        rows = self._as_copied(part, {column: rows[column] for column in self._columns.to_read}, bag)
        yield InputEpisode(number, name, self._chunks(part, chunker.chunks(rows, name)), times, streams)
        if bag is None or number in self.intake.skipped:
            return
        self._note_clock(bag, rows)
        for topic in self._topics.keys() & streams.keys():
            self._topics[topic].stage(bag, streams[topic])

    def _as_copied(self, part: Episode, rows: Rows, bag: CopiedBag | None) -> Rows:
        count = len(part.frames)
        if bag is not None:
            rows[BAG] = pa.repeat(bag.id, count)
        if self.timing.seconds_column in rows and not self._parts.begins_episode(part):
            seconds = values_of(rows, TIMESTAMP)
            rows[TIMESTAMP] = pc.subtract(seconds, seconds[0])
        for run in part.runs:
            for column in run.split.outdated.intersection(rows):  # stored frames of a camera that has changed since
                rows[column] = [BlobPlace("", 0, 0)] * count
        return rows

    def _chunks(self, part: Episode, stored: Iterator[Chunk]) -> Iterator[Chunk]:
        name = self._parts.name_of(part)
        needed_videos = [column for column in self._own.videos if column in self._plan.used]
        for values, clips in stored:
            count = len(values.pop(FRAME))
            for column in set(needed_videos).difference(clips):
                raise DataError(f"{name} has no video of {column!r}.", column, remedy=TAKE_IT_OUT)
            self._pictures.look_at_images(values)
            yield Chunk(self._columns.converted(values, name) | self._columns.former_numbers(part.key, count), clips)

    def _look_at_video(self, camera: str, cutter: Cutter, numbers: list[int]) -> None:
        self._pictures.look_at_video(camera, cutter, numbers)
        if len(self._metadata.info.get("video_sizes", ())) > 1:
            self._video_sizes[next(cutter.reader.frames(numbers[:1])).upright_size] = None

    def _bag(self, part: Episode, rows: Rows) -> CopiedBag | None:
        if self._clock is None:
            return None
        times = np.asarray(values_of(rows, TIME))
        start = None if self._parts.begins_episode(part) else int(times[0])
        end = None if self._parts.ends_episode(part) else int(times[-1])
        former_id = values_of(rows, BAG)[0].as_py()
        return CopiedBag(self._parts.name_of(part), former_id, secrets.randbits(62), start, end)

    def _streams(self, bag: CopiedBag | None, rows: Rows) -> dict[str, Readings]:
        if bag is None or self._clock is None:
            return {}
        found = {name: topic.readings(bag) for name, topic in self._topics.items()}
        frames = Readings(np.asarray(values_of(rows, TIME)), list)  # whose values the reshaping step has already
        columns = [field.name for field in self.timing.streams[self._clock].fields]
        found[self._clock] = topics.with_details(frames, self._metadata, self._clock, columns, bag)
        return {name: readings for name, readings in found.items() if readings is not None}

    def _note_clock(self, bag: CopiedBag, rows: Rows) -> None:
        former = self._metadata.info["topics"][self._clock]
        columns = [name for name in former["columns"] if name not in self.intake.skip]
        self._clock_entry = topics.with_bag(self._clock_entry, former, columns, bag)
        lists = {name: values for name, values in rows.items() if isinstance(values, pa.ListArray)}
        topics.note_lengths(self._clock_entry, former, Chunk(lists, {}))

    def before_commit(self) -> None:
        for topic in self._topics.values():
            topic.commit()

    def discard(self) -> None:
        for topic in self._topics.values():
            topic.discard()

    @property
    def _is_whole_table(self) -> bool:
        return self._parts.are_all_there_ever_were and not self.intake.skipped

    def _info(self) -> dict[str, Any]:
        gone = [*self.intake.skip, *self._columns.left_out]
        own = infos.copied_info(self._metadata.info, gone, self._plan.replaced)
        own.pop("topics", None)
        if self._clock is not None:
            entries = {self._clock: self._clock_entry} | {name: topic.entry for name, topic in self._topics.items()}
            own["topics"] = {name: entry for name, entry in entries.items() if entry is not None}
        if self._video_sizes:
            own["video_sizes"] = [list(size) for size in self._video_sizes]

        passing = self._metadata.passing_info()
        own["files"] = [file for file in passing.get("files", ()) if file["name"] in self._survey.files]
        holds_some_out = TRAINING_END in self._selection.snapshot.options
        if holds_some_out or not infos.is_all_training(passing.get("splits")):
            # The source's splits go by its numbers.
            own["splits"] = passing.get("splits", {}) if self._is_whole_table else {}
        return own

    def _cameras_to_measure(self, recording: Recording) -> list[str]:
        if not recording.has_statistics:
            return []
        snapshot = self._selection.snapshot
        if self._is_whole_table and not self.intake.skips_errors:
            self._given = self._metadata.statistics()
        cameras = snapshot.blobs.difference(snapshot.derivations, self._given)
        return [name for name in recording.schema.names if name in cameras]

    def _statistics(self, recording: Recording) -> dict[str, Entry]:
        """An empty entry is measured in the table."""
        if not recording.has_statistics:
            return {}
        renumbered = (*map(key_of, recording.texts), *recording.task_columns)
        entries: dict[str, Entry] = {}
        for field in recording.schema:
            if field.name in self._given and field.name not in renumbered:
                entries[field.name] = self._given[field.name]
            elif number_dtype(field.type) is not None and not is_optional(field):
                entries[field.name] = {}
        return entries | self._pictures.entries
