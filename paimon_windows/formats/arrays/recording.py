"""HDF5 files or Zarr stores as the input of an import."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ... import arguments
from ...errors import DataError
from ...media.images.encoding import LOSS_IN_PLACE_OF_JPEG
from ...table.info import Info
from ...table.key_columns import EPISODE, FRAME
from ...table.lerobot import TASK
from ...writing.appends.staging import Before
from ...writing.commits.fields import field_of, optional
from ...writing.recording import CHUNK_BYTES, Chunk, Clip, Findings, Recording
from ..faults import BadInput
from ..importer import Input
from ..intake import Intake, warn
from ..paths import described
from ..reshaping.clock import times_at_rate
from ..reshaping.episodes import InputEpisode, InputEpisodes
from .attributes import plain
from .boundaries import ArrayEpisode
from .columns import TEXT
from .files import ArrayFile, ArrayFiles, group_name
from .instructions import Instruction, instruction_in, instruction_names
from .layout import SKIP, ArrayLayout, EpisodeShapes
from .odd_columns import odd_columns
from .side_videos import SideVideos
from .times import step_seconds, times_at_another_rate
from .tree import Array, reading


class ArrayInput(Input):
    def __init__(self, paths: Mapping[Path, str], files: ArrayFiles, channels: str | None, intake: Intake):
        self.name = described(paths)
        self.intake = intake
        self._files = files
        self._file_names = paths

        files.read(paths)
        intake.require_wanted_among(range(files.count), self.name)
        intake.require_any(len(files.outlines), self.name)
        self._layout = ArrayLayout(files.outlines, intake, files.tree_class.stores_all_it_is_given)
        self.episode_count = len(self._layout.outlines)
        intake.require_any(self.episode_count, self.name)

        self._side_videos = SideVideos(list(files.cameras), intake)
        self._mask_names = sorted(set(chain.from_iterable(files.masks.values())))
        self._has_groups = any(each.episode.group for each in self._layout.outlines.values())
        self._columns = dict(self._layout.columns)
        self._instruction_columns = instruction_names(name for name, each in self._columns.items() if each == TEXT)
        self._swapped = files.channels.swapped(self._columns, channels, self.name, intake)
        self._note_encoding_again()
        files.attribute_columns.note(dict.fromkeys(self._layout.texts, ""))
        self._schema = self._checked_schema()
        self._mention_what_is_left_out()

    def _note_encoding_again(self) -> None:
        names = [name for name, content in self._columns.items() if name in self._swapped and content.kind == "encoded"]
        self.recodes_pictures = bool(names)
        if names:
            self.intake.notes.append(
                f"The pictures of {arguments.listing(names, 5)} are encoded again, with red and blue exchanged. "
                f"{LOSS_IN_PLACE_OF_JPEG}"
            )

    def _mention_what_is_left_out(self) -> None:
        files = self._files
        unkept = [*files.unkept, *files.attribute_columns.left_out]
        if unkept:
            self.intake.notes.append(
                f"These describe the arrays, or have no value that a column can hold, and are not stored: "
                f"{arguments.listing(unkept)}."
            )
        left_out = [*self._layout.left_out, *files.left_out]
        if left_out:
            warn(
                "These arrays or groups are left out, as they have not one array, text or image for each frame: "
                f"{arguments.listing(left_out)}. --skip (skip=) leaves them out quietly."
            )

    def _checked_schema(self) -> pa.Schema:
        """The table's columns. It refuses names in `skip` and `rename` that match nothing."""
        files = self._files
        columns = self._layout.columns
        first = next(iter(self._layout.outlines.values()))
        added = dict.fromkeys(files.cameras, "video")  # the types of the columns that are no arrays or attributes
        for name, value in self._labels(first.episode).items():
            added[name] = "string" if isinstance(value, str) else "bool"

        fields = [content.field(name, files.tree_class.format) for name, content in columns.items()]
        fields += [field_of(name, dtype) for name, dtype in added.items()]
        fields += files.attribute_columns.fields({EPISODE, FRAME, *columns, *added})
        self._has_own_task = self._adds_task([field.name for field in fields])
        if self._has_own_task:
            fields.append(optional(TASK, pa.string()))
        names = [field.name for field in fields]
        skippable = [name for name in names if name not in added]
        for name in self.intake.skip:
            if name not in files.used_skips:
                arguments.require_column("skip", name, skippable)
        self.intake.require_renamed_among(names, ())
        keys = [field_of(EPISODE, "int64"), field_of(FRAME, "int64")]
        return self.intake.schema(fields, files.cameras, made=keys)

    def _adds_task(self, names: Collection[str]) -> bool:
        """Whether the files' instructions become the column `task`. `names` are those of the other columns."""
        origins = self._instruction_columns[:1] or instruction_names(self._layout.texts)[:1]
        origins = origins or list(self._files.instruction_origins)
        is_taken = TASK in names or TASK in map(self.intake.name_of, names)
        if not origins or is_taken:
            return False
        if TASK in self.intake.skip:
            self._files.used_skips.add(TASK)
            return False
        self.intake.notes.append(
            f"The task is taken from {arguments.listing(origins, 5)}. --rename OLD=task (rename=) takes another text."
        )
        return True

    def _labels(self, episode: ArrayEpisode) -> dict[str, str | bool]:
        """The columns that say where an episode came from, and which masks list it."""
        group = group_name(episode)
        masks = self._files.masks[episode.path]
        labels: dict[str, str | bool] = {"source_file": self._file_names[episode.path]}
        if self._has_groups:
            labels["source_group"] = group
        for mask in self._mask_names:
            labels[f"mask_{mask}"] = group in masks.get(mask, ())
        return labels

    def read(self, before: Before) -> tuple[Recording, InputEpisodes]:
        for name in odd_columns(self._layout, self._files, before, self.intake):
            del self._columns[name]
            self._schema = self._schema.remove(self._schema.get_field_index(self.intake.name_of(name)))
        videos = tuple(map(self.intake.name_of, self._files.cameras))
        return Recording(self.name, self._schema_for(before), videos, self._files.fps), self._episodes()

    def _schema_for(self, before: Before) -> pa.Schema:
        """The columns of attributes take the types that the table has for them."""
        attributes = self._files.attribute_columns
        old_names = {self.intake.name_of(name): name for name in attributes.types()}
        stored = before.schema or ()
        attributes.fit({old_names[field.name]: field for field in stored if field.name in old_names})
        types = self.intake.renamed(attributes.types())
        return pa.schema(field.with_type(types.get(field.name, field.type)) for field in self._schema)

    def _episodes(self) -> InputEpisodes:
        for path, outlines in groupby(self._layout.outlines.items(), key=lambda item: item[1].episode.path):
            with self._files.opened(path) as file:
                for number, outline in outlines:
                    with self.intake.reading(number), reading(outline.episode, file.tree.format):
                        seconds, times = self._times(file, outline)
                    if number not in self.intake.skipped:
                        chunks = self.intake.renamed_chunks(self._chunks(file, outline, seconds))
                        yield InputEpisode(number, str(outline.episode), chunks, times)
        outlines_by_number = self._layout.outlines.items()
        taken = {each.episode.path for number, each in outlines_by_number if number not in self.intake.skipped}
        found = [(path, attributes) for path, attributes in self._files.file_attributes.items() if path in taken]
        files = [{"name": self._file_names[path], "attributes": attributes} for path, attributes in found if attributes]
        return Findings(self._files.fps, partial(_info_update, files))

    def _times(self, file: ArrayFile, outline: EpisodeShapes) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The steps' seconds, if anything gives them. And their nanoseconds, if they are to be put on another clock."""
        fps = self._files.fps
        rate = self._files.rates.get(outline.episode.path)
        if rate is None:
            seconds = None
            if "timestamp" in self._columns:
                seconds = step_seconds(outline, file.arrays(outline.episode)["timestamp"])
            if fps is None:
                return seconds, None
            times = times_at_another_rate(seconds, fps)
            if self._files.is_fps_given and times is not None:
                return seconds, times
            rate = fps
        return np.arange(outline.length) / rate, times_at_rate(outline.length, rate, fps)

    def _chunks(self, file: ArrayFile, outline: EpisodeShapes, seconds: np.ndarray | None) -> Iterator[Chunk]:
        episode = outline.episode
        with reading(episode, file.tree.format):
            arrays = file.arrays(episode)
            texts = {name: plain(arrays[name].read(0, 1).reshape(-1)[0]) for name in self._layout.texts}
            attributes = file.attributes(episode) | texts
            instruction = instruction_in(texts, attributes, file.own_attributes)
            clips = self._side_videos.clips(file.videos(episode), outline, seconds)
            self._refuse_blank_ends(arrays, outline)

        step = self._frames_per_chunk(arrays, attributes)
        for start in range(0, outline.length, step):
            frames = range(start, min(start + step, outline.length))
            values = {name: pa.repeat(value, len(frames)) for name, value in self._labels(episode).items()}
            values |= self._files.attribute_columns.values(attributes, frames)
            for name in self._columns:
                with reading(f"{episode}: {name!r}", file.tree.format):
                    values[name] = self._column(name, arrays[name], outline, frames)
            if self._has_own_task:
                values[TASK] = self._tasks(values, instruction, len(frames))
            own_clips = {name: Clip(video, shown[start : frames.stop]) for name, (video, shown) in clips.items()}
            yield Chunk(values, own_clips)

    def _tasks(self, values: Mapping[str, pa.Array], instruction: Instruction | None, count: int) -> pa.Array:
        if self._instruction_columns:
            return values[self._instruction_columns[0]]
        if instruction is None:
            return pa.nulls(count, pa.string())
        return pa.repeat(instruction.text, count)

    def _frames_per_chunk(self, arrays: Mapping[str, Array], attributes: Mapping[str, object]) -> int:
        frame_bytes = min(len(str(attributes)), 1 << 16)  # longer attributes are not repeated in each frame
        for name, content in self._layout.columns.items():
            frame_bytes += max(content.row_bytes, arrays[name].row_bytes)
        return max(1, CHUNK_BYTES // frame_bytes)

    def _column(self, name: str, array: Array, outline: EpisodeShapes, frames: range) -> pa.Array:
        first_row = outline.rows.start
        stored = array.read(first_row + frames.start, first_row + frames.stop)
        try:
            if len(stored) != len(frames):
                raise BadInput("has changed during the import")
            return self._layout.columns[name].convert(stored, name in self._swapped)
        except BadInput as fault:
            place = f"{outline.episode}, frames {frames[0]} to {frames[-1]}"
            raise DataError(f"{place}: {name!r} {fault}.", name, remedy=f"Correct it, or {SKIP}.") from None

    def _refuse_blank_ends(self, arrays: Mapping[str, Array], outline: EpisodeShapes) -> None:
        """Room that a recorder set aside and never filled looks like data, unless it is stored in chunks."""
        rows = outline.rows
        for name, content in self._layout.columns.items():
            is_raw_colour = content.kind == "pixels" and content.has_colours
            if not is_raw_colour or outline.shapes[name].unwritten:
                continue
            first = arrays[name].read(rows.start, rows.start + 1)
            last = arrays[name].read(rows.stop - 1, rows.stop)
            if first.any() and not last.any():
                raise DataError(
                    f"{outline.episode} ends in frames of {name!r} that are all zeros, as when they were never "
                    "written.",
                    name,
                    remedy=f"Cut them off, or {SKIP}.",
                )


def _info_update(files: list[dict[str, Any]], stored: Info) -> dict[str, Any]:
    if not files:
        return {}
    known = stored.get("files", [])
    return {"files": known + [file for file in files if file not in known]}
