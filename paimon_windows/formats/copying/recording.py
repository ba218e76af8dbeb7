"""A selection of a table as the input of an import."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ... import arguments
from ...errors import ArgumentError, DataError
from ...media.video.cutter import Cutter
from ...table.blobs.descriptors import BlobPlace
from ...table.key_columns import BAG, EPISODE, FRAME, INDEX, SOURCE_EPISODE, TIMESTAMP
from ...table.lerobot import is_language
from ...table.scan.episodes import Episode, Rows, values_of
from ...table.texts import key_of
from ...writing.appends.staging import Before
from ...writing.identity.episode_digest import EpisodeDigest
from ...writing.recording import Chunk, Findings, Recording
from ...writing.stored.frames import EpisodeReader, recording_of
from ..importer import Input
from ..intake import Intake, warn
from ..lerobot.exporting.features import shifted_messages
from ..reshaping.episodes import InputEpisode, InputEpisodes, InputTiming
from ..reshaping.options import Reshaping
from ..reshaping.plan import TAKE_IT_OUT, FeaturePlan
from ..result import TIME
from .bags import CopiedBags
from .chunks import Chunker
from .columns import CopiedColumns
from .info import companion_entries, copied_info, info_update, require_same_meaning
from .parts import SelectedParts
from .statistics import CopyStatistics
from .survey import survey_copy
from .times import FrameTimes


class TableInput(Input):
    """An episode's number is its place among the selected parts."""

    noun = "copy"

    def __init__(
        self, parts: SelectedParts, asked: Reshaping, recorded_fps: float | None, appends: bool, intake: Intake
    ):
        self._parts = parts
        self._selection = parts.selection
        self._info = parts.selection.tables.metadata.info
        self._asked = asked
        self._appends = appends
        self._own = recording_of(self._selection)
        self._stretch = 1.0  # by which the times in an episode grow
        if recorded_fps:
            self._stretch = (self._own.fps or recorded_fps) / recorded_fps
            self._own = replace(self._own, fps=recorded_fps)
        self.name = self._own.name
        self.intake = intake
        self.episode_count = len(parts.episodes)

        self._is_of_bags = "clock" in self._info and {BAG, TIME}.issubset(self._own.schema.names)
        self._bags: CopiedBags | None = None
        self._times = FrameTimes(self._selection, asked.fps, recorded_fps, intake.skip, self._is_of_bags)
        self._video_sizes: dict[tuple[int, int], None] = {}

    def read(self, before: Before) -> tuple[Recording, InputEpisodes]:
        intake = self.intake
        if self._is_of_bags:
            self._bags = CopiedBags(self._parts, intake.skip, before.destination)
        self._require_skippable()
        self._columns = CopiedColumns(self._selection, self._own, intake.skip, self._asked)
        self.timing = self._timing()
        self._plan = FeaturePlan(self._asked, self._columns.recording, self.timing)
        table = None
        if self._appends:
            require_same_meaning(self._info, self.name, before.info)
            table = before.table

        new = self._parts.new_ones(before, intake, self._appends)
        episodes = [self._parts.episodes[number] for number in new]
        self._survey = survey_copy(self._selection, self._columns.recording, episodes, self._times)
        self._columns.settle(self._plan, self._survey.moves_frames, bool(self._times.recorded_fps), table)
        recording = replace(self._columns.recording, texts=self._survey.texts)
        self._statistics = CopyStatistics(self._selection, recording, self._is_whole_table and intake.takes_all)
        return recording, self._episodes(new)

    def _require_skippable(self) -> None:
        names = [*self._selection.snapshot.fields, *self._selection.tables.joined, SOURCE_EPISODE]
        keys = [EPISODE, FRAME]
        if self._own.texts:
            keys += [INDEX, TIMESTAMP, *map(key_of, self._own.texts)]
        if self._bags is not None:
            names += self._bags.names
            keys += [BAG, TIME, self._bags.clock]
        for name in self.intake.skip:
            arguments.require_column("skip", name, names)
            if name in keys:
                remedy = "Leave it in."
                if name == TIMESTAMP:
                    remedy += " If its times are wrong, give the true rate with --recorded-fps (recorded_fps=)."
                raise ArgumentError(f"skip names {name!r}, which every such table has.", remedy=remedy)

    def _timing(self) -> InputTiming:
        timing = InputTiming()
        if pa.types.is_floating(self._selection.types.get(TIMESTAMP, pa.null())):
            timing = replace(timing, seconds_column=TIMESTAMP)
        if self._bags is None:
            return timing
        if not self._own.fps:  # else the frames are no longer that topic's messages
            timing = replace(timing, clock=self._bags.clock)
        return replace(timing, streams=self._bags.streams(self._columns.recording.schema), nanoseconds_column=TIME)

    def reshaping(self, asked: Reshaping) -> Reshaping:
        return replace(asked, fps=self._times.fps)

    def new_among(self, episodes: InputEpisodes, recording: Recording, before: Before, appends: bool) -> InputEpisodes:
        """`read` gives no others, as the source has the digests."""
        return episodes

    def spelled(self, numbers: Collection[int]) -> str:
        return arguments.listing(self._parts.episodes[number].key for number in sorted(numbers))

    def _episodes(self, new: dict[int, EpisodeDigest]) -> InputEpisodes:
        with ExitStack() as opened:
            columns = dict.fromkeys([*self._columns.to_read, *self._times.columns])
            reader = opened.enter_context(closing(EpisodeReader(self._selection, list(columns))))
            if self._bags is not None:
                opened.callback(self._bags.close)
            chunker = Chunker(reader, self._look_at_video)
            for number in new:
                yield from self._episode(number, reader, chunker)

        digests = tuple(digest for number, digest in new.items() if number not in self.intake.skipped)
        if digests:
            for name, reason in self._columns.left_out.items():
                warn(f"The copy lacks the column {name!r}: {reason}.")
        info = self._copied_info()
        return Findings(
            fps=self._own.fps,
            info_update=partial(info_update, info, self.name),
            statistics=self._statistics.entries,
            is_renumbered=not self._is_whole_table,
            is_all_training="splits" not in info,
            drops_unused_texts=bool(self.intake.skipped),
            digests=digests,
            must_be_new=self._appends and not self.intake.again,
        )

    def _episode(self, number: int, reader: EpisodeReader, chunker: Chunker) -> Iterator[InputEpisode]:
        """Unless it is left out."""
        part = self._parts.episodes[number]
        name = self._parts.name_of(part)
        times = None
        with self.intake.reading(number):
            stored = reader.rows(part)
            if self._times.fps or self._plan.used_streams:
                times = self._times.of(len(part.frames), stored)
        if number in self.intake.skipped:
            return

        rows = self._as_copied(part, stored)
        if self._bags is None:
            yield InputEpisode(number, name, self._chunks(part, chunker, rows), times)
            return
        bag = self._bags.bag_of(part, rows)
        rows[BAG] = pa.repeat(bag.id, len(part.frames))
        yield InputEpisode(number, name, self._chunks(part, chunker, rows), times, bag.streams)
        if number not in self.intake.skipped:
            self._bags.stage(bag, rows)

    def _as_copied(self, part: Episode, stored: Rows) -> Rows:
        rows = {column: stored[column] for column in self._columns.to_read}
        if self.timing.seconds_column in rows and not self._parts.begins_episode(part):
            seconds = values_of(rows, TIMESTAMP)
            rows[TIMESTAMP] = pc.subtract(seconds, seconds[0])
            for column in self._language_columns:
                rows[column] = shifted_messages(values_of(rows, column), seconds[0].as_py())
        if self._stretch != 1:
            for column in self._language_columns:
                rows[column] = shifted_messages(values_of(rows, column), 0, self._stretch)
        for run in part.runs:
            for column in run.split.outdated.intersection(rows):  # stored frames of a camera that has changed since
                rows[column] = [BlobPlace("", 0, 0)] * len(part.frames)
        return rows

    @cached_property
    def _language_columns(self) -> list[str]:
        """Their messages have times in the episode."""
        snapshot = self._selection.snapshot
        return [name for name in self._columns.to_read if name in snapshot.fields and is_language(snapshot, name)]

    def _chunks(self, part: Episode, chunker: Chunker, rows: Rows) -> Iterator[Chunk]:
        name = self._parts.name_of(part)
        needed_videos = set(self._own.videos).intersection(self._plan.used)
        for values, clips in chunker.chunks(rows, name):
            count = len(values.pop(FRAME))
            for column in needed_videos.difference(clips):
                raise DataError(f"{name} has no video of {column!r}.", column, remedy=TAKE_IT_OUT)
            self._statistics.look_at_images(values)
            yield Chunk(self._columns.converted(values, name) | self._columns.former_numbers(part.key, count), clips)

    def _look_at_video(self, camera: str, cutter: Cutter, numbers: list[int]) -> None:
        self._statistics.look_at_video(camera, cutter, numbers)
        if len(self._info.get("video_sizes", ())) > 1:
            first_frame = next(cutter.reader.frames(numbers[:1]))
            self._video_sizes[first_frame.upright_size] = None

    @property
    def _is_whole_table(self) -> bool:
        return self._parts.are_all_there_ever_were and not self.intake.skipped

    def _copied_info(self) -> dict[str, Any]:
        gone = [*self.intake.skip, *self._columns.left_out]
        if self._bags is not None:
            gone += [column for column in self._bags.lacking_columns if column not in self._own.schema.names]
        info = copied_info(self._info, gone, self._plan.replaced)
        if self._bags is not None:
            info["topics"] = self._bags.entries
        if self._video_sizes:
            info["video_sizes"] = [list(size) for size in self._video_sizes]
        return info | companion_entries(self._selection, self._survey.files, self._is_whole_table)

    def before_commit(self) -> None:
        if self._bags is not None:
            self._bags.commit()

    def discard(self) -> None:
        if self._bags is not None:
            self._bags.discard()
