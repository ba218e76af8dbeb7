"""HDF5 files or Zarr stores as a recording."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ... import arguments
from ...errors import ArgumentError, DataError
from ...table.info import Info
from ...table.key_columns import EPISODE, FRAME
from ...writing.appends.fields import field_of
from ...writing.appends.recording import CHUNK_BYTES, Chunk, Clip, EpisodesAndFindings, Findings, Recording
from ...writing.appends.staging import Before
from ..importer import Input
from ..intake import Intake, warn
from ..paths import described
from .boundaries import ArrayEpisode
from .files import ArrayFile, ArrayFiles, group_name
from .layout import SKIP, ArrayLayout, EpisodeShapes
from .side_videos import SideVideos
from .tree import Array, reading


class ArrayRecording(Input):
    def __init__(self, paths: Mapping[Path, str], files: ArrayFiles, channels: str | None, intake: Intake):
        self.name, self.intake, self._files, self._names = described(paths), intake, files, paths
        self._is_bgr = channels == "bgr"
        files.read(paths)
        intake.require_wanted_among(range(files.count), self.name)
        intake.require_any(len(files.outlines), self.name)
        self._layout = layout = ArrayLayout(files.outlines, intake, files.kind.stores_all_it_is_given)
        intake.require_any(len(layout.outlines), self.name)
        self.episode_count = len(layout.outlines)
        self._side_videos = SideVideos(list(files.cameras), files.fps, intake)
        self._mask_names = sorted({name for masks in files.masks.values() for name in masks})
        self._has_groups = any(each.episode.group for each in layout.outlines.values())

        labels = self._labels(next(iter(layout.outlines.values())).episode)
        own = dict.fromkeys(files.cameras, "video")
        own |= {name: "string" if isinstance(value, str) else "bool" for name, value in labels.items()}
        fields = [content.field(name, files.kind.format) for name, content in layout.columns.items()]
        fields += [field_of(*column) for column in own.items()]
        fields += files.attribute_columns.fields({EPISODE, FRAME, *layout.columns, *own})
        for name in (name for name in intake.skip if name not in files.used_skips):
            arguments.require_column("skip", name, [field.name for field in fields if field.name not in own])
        intake.require_renamed_among([field.name for field in fields], ())
        self._schema = intake.schema(fields, files.cameras, made=[field_of(key, "int64") for key in (EPISODE, FRAME)])
        if channels is None:
            self._require_known_channels()
        if left_out := [*layout.left_out, *files.left_out]:
            warn(
                "These arrays or groups are left out, as they have not one array, text or image for each frame: "
                f"{arguments.listing(left_out)}. --skip (skip=) leaves them out quietly."
            )

    def _require_known_channels(self) -> None:
        """Recorders that hand RGB to OpenCV's encoder, as ALOHA and RoboTwin do, store red as blue. No file tells."""
        cameras = {name: content for name, content in self._layout.columns.items() if content.has_colours}
        doubtful = [name for name, content in cameras.items() if content.kind == "encoded" or "bgr" in name.lower()]
        if doubtful:
            raise ArgumentError(
                f"{self.name} does not say whether {arguments.listing(doubtful, 5)} decode as RGB or with red and "
                "blue exchanged.",
                remedy=(
                    "Give --channels bgr (channels=) for the latter, as when RGB went through OpenCV's encoder in "
                    "ALOHA's or RoboTwin's recorder, and else --channels rgb. To find out, import one episode with "
                    "--episodes 0, and look at it with `paimon-windows preview`."
                ),
            )
        if cameras:
            self.intake.notes.append(
                f"The pixels of {arguments.listing(cameras, 5)} are taken to be RGB. If they are BGR, import with "
                "--channels bgr (channels=)."
            )

    def _labels(self, episode: ArrayEpisode) -> dict[str, str | bool]:
        """The columns that say where an episode came from, and which masks list it."""
        name, masks = group_name(episode), self._files.masks[episode.path]
        labels: dict[str, str | bool] = {"source_file": self._names[episode.path]}
        labels |= {"source_group": name} if self._has_groups else {}
        return labels | {f"mask_{mask}": name in masks.get(mask, ()) for mask in self._mask_names}

    def read(self, before: Before) -> tuple[Recording, EpisodesAndFindings]:
        videos = tuple(map(self.intake.name_of, self._files.cameras))
        return Recording(self.name, self._schema_for(before), videos, self._files.fps), self._episodes()

    def _schema_for(self, before: Before) -> pa.Schema:
        """The columns of attributes take the types that the table has for them."""
        attributes, name_of = self._files.attribute_columns, self.intake.name_of
        columns, stored = {name_of(name): name for name in attributes.types()}, before.schema or ()
        attributes.fit({columns[field.name]: field for field in stored if field.name in columns})
        types = self.intake.renamed(attributes.types())
        kept = (field for field in self._schema if field.name in types or field.name not in columns)
        return pa.schema(field.with_type(types.get(field.name, field.type)) for field in kept)

    def _episodes(self) -> EpisodesAndFindings:
        for path, outlines in groupby(self._layout.outlines.items(), key=lambda item: item[1].episode.path):
            with self._files.opened(path) as file:
                yield from self.intake.admitted((number, self._chunks(file, each)) for number, each in outlines)
        found = self._files.file_attributes.items()
        files = [{"name": self._names[path], "attributes": attributes} for path, attributes in found if attributes]
        return Findings(self._files.fps, partial(_info_update, files))

    def _chunks(self, file: ArrayFile, outline: EpisodeShapes) -> Iterator[Chunk]:
        episode, length, columns = outline.episode, outline.length, self._layout.columns
        with reading(episode, file.tree.format):
            arrays, attributes, first = file.arrays(episode), file.attributes(episode), (episode.rows or range(1))[0]
            clips = self._side_videos.clips(file.videos(episode), outline, arrays.get("timestamp"))
            self._refuse_blank_ends(arrays, outline)
        row_bytes = sum(max(content.row_bytes, arrays[name].row_bytes) for name, content in columns.items())
        step = max(1, CHUNK_BYTES // max(1, row_bytes + len(str(attributes)[: 1 << 16])))
        for start in range(0, length, step):
            rows = range(start, min(start + step, length))
            values = {name: pa.repeat(value, len(rows)) for name, value in self._labels(episode).items()}
            values |= self._files.attribute_columns.values(attributes, rows)
            for name, content in columns.items():
                with reading(f"{episode}: {name!r}", file.tree.format):
                    stored = arrays[name].read(first + rows.start, first + rows.stop)
                try:
                    if len(stored) != len(rows):
                        raise ValueError("has changed during the import")
                    values[name] = content.convert(stored, self._is_bgr)
                except ValueError as fault:
                    place = f"{episode}, frames {start} to {rows[-1]}"
                    raise DataError(f"{place}: {name!r} {fault}. Correct it, or {SKIP}.", name) from None
            yield Chunk(
                values, {name: Clip(video, frames[start : rows.stop]) for name, (video, frames) in clips.items()}
            )

    def _refuse_blank_ends(self, arrays: Mapping[str, Array], outline: EpisodeShapes) -> None:
        """Room that a recorder set aside and never filled looks like data, unless it is stored in chunks."""
        rows = outline.episode.rows or range(outline.length)
        for name, content in self._layout.columns.items():
            if content.kind == "pixels" and content.has_colours and not outline.shapes[name].unwritten:
                first, last = (np.any(arrays[name].read(row, row + 1)) for row in (rows[0], rows[-1]))
                if first and not last:
                    raise DataError(
                        f"{outline.episode} ends in frames of {name!r} that are all zeros, as when they were never "
                        f"written. Cut them off, or {SKIP}.",
                        name,
                    )


def _info_update(files: list[dict[str, Any]], stored: Info) -> dict[str, Any]:
    if not files:
        return {}
    known = stored.get("files", [])
    return {"files": known + [file for file in files if file not in known]}
