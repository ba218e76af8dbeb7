"""Turns the rows of one episode after the other into a LeRobot dataset."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .... import runtime
from ....media.depth import depth_settings
from ....media.images.decoding import decode_image
from ....media.options import BadValue, ImageOptions
from ....media.video.containers import Container
from ....media.video.survey import LocalVideo
from ....runtime import machine
from ....table.blobs.reader import BlobReader
from ....table.lerobot import TASK, companion
from ....table.scan.contents import EPISODE, FRAME
from ....table.scan.episodes import Episode, Rows, Selection
from ....table.scan.lookups import all_rows
from ....writing.appends.companions import text_column, texts_in
from .cameras import CameraWriter
from .features import IMAGE, ExportedFeature, messages, to_column
from .layout import CHUNK_FILES, FORMATS, Written
from .pictures import PictureSample
from .statistics import DatasetStatistics
from .survey import SOURCE_EPISODE, TIMESTAMP, ExportSurvey

_GROUP_PIXELS = 1 << 25  # of the pictures in one row group, which are in memory together
_SUBTASK = "subtask_index"


class DatasetWriter(ExitStack):
    def __init__(self, root: Path, format: str, selection: Selection, survey: ExportSurvey):
        super().__init__()
        self._format, self._selection, self._survey = format, selection, survey
        self._rate, self._files = Fraction(survey.fps).limit_denominator(1001), BlobReader(selection.snapshot)
        self._fps = int(self._rate) if self._rate.denominator == 1 else float(self._rate)
        self._layout = FORMATS[format](root, self._fps)
        cameras = [(each, PictureSample(each, survey.episodes)) for each in survey.features.values() if each.is_camera]
        self._images = [(each, sample) for each, sample in cameras if each.dtype == "image"]
        self.cameras = [
            CameraWriter(each, sample, self._files, self._layout, self._rate)
            for each, sample in cameras
            if each.dtype == "video"
        ]
        for close in (self._layout.close, *(camera.close for camera in self.cameras)):
            self.callback(close)
        self._tasks = pa.array(survey.tasks, pa.string())
        self._added: dict[str, ExportedFeature] = {}  # those that are no column of the table
        self._statistics = DatasetStatistics(survey.frames)
        self._episodes = self._frames = 0

    def add(self, episode: Episode, rows: Rows) -> None:
        length, columns, observed = len(episode.frames), {}, {}
        indices = range(self._frames, self._frames + length)
        texts = rows[TASK].fill_null("") if self._survey.has_tasks else pa.repeat("", length)
        added: dict[str, np.ndarray] = {
            TIMESTAMP: (np.arange(length) / self._fps).astype(np.float32),
            FRAME: np.arange(length),
            EPISODE: np.full(length, self._episodes),
            "index": np.array(indices),
            "task_index": np.asarray(pc.index_in(texts, self._tasks), np.int64),
        }
        if self._survey.is_renumbered:
            added[SOURCE_EPISODE] = np.full(length, episode.key)
        for column, feature in self._survey.features.items():
            if feature.has_nulls:
                added[feature.null_name] = np.asarray(rows[column].is_null())
            if feature.is_number:
                values = feature.numbers(rows[column])
                columns[feature.name], observed[feature.name] = to_column(values), values[rows[column].is_valid()]
            elif feature.dtype == "string":
                columns[feature.name] = rows[column].fill_null("")
            elif feature.dtype == "language":
                columns[feature.name] = messages(rows[column], episode.frames.start / self._fps)
        for name, values in added.items():
            columns[name] = pa.array(values)
            self._added[name] = ExportedFeature(name, "string" if values.dtype.kind == "U" else values.dtype.name, ())
            observed |= {name: values[:, None]} if self._added[name].is_number else {}
        statistics = {name: self._statistics.add_numbers(name, values) for name, values in observed.items()}

        self._layout.write_frames(self._with_images(episode, pa.table(columns), rows))
        spans = runtime.each(
            lambda camera: camera.add(episode, rows[camera.feature.column]), self.cameras, machine.cores(), "Video", 0
        )
        for feature, sample in (*self._images, *((each.feature, each.sample) for each in self.cameras)):
            statistics[feature.name] = self._statistics.add_pixels(feature.name, sample.take(), length)
        videos = {camera.feature.name: span for camera, span in zip(self.cameras, spans, strict=True)}
        self._layout.list_episode(Written(self._episodes, indices, texts.unique().to_pylist(), videos, statistics))
        self._episodes, self._frames = self._episodes + 1, indices.stop

    def _with_images(self, episode: Episode, table: pa.Table, rows: Rows) -> Iterator[pa.Table]:
        """The table in parts, each with its pictures as they are stored."""
        pixels = sum(int(np.prod(feature.shape or ())) for feature, _ in self._images)
        step = max(1, _GROUP_PIXELS // max(pixels, 1))
        for start in range(0, len(table), step):
            part = table[start : start + step]
            for feature, sample in self._images:
                values = self._files.values(feature.column, rows[feature.column][start : start + step])
                for place in (place for place in sample.places(len(table)) if start <= place < start + step):
                    try:
                        sample.add(decode_image(values[place - start], ImageOptions()))
                    except BadValue as fault:
                        raise episode.error(feature.column, place, fault) from None
                part = part.append_column(feature.name, pa.array([(value, None) for value in values], IMAGE))
            yield part

    def finish(self) -> None:
        """Closes its files. `meta/info.json`, without which the folder is no dataset, comes last."""
        layout, own = self._layout, self._selection.tables.metadata.info
        entries = layout.finish(self._episodes, [camera.feature.name for camera in self.cameras])
        self.close()
        layout.write_texts("task", dict(enumerate(self._survey.tasks)))
        if _SUBTASK in self._survey.features and (subtasks := self._subtasks()):
            layout.write_texts("subtask", subtasks)
        layout.write_json("meta/stats.json", self._statistics.entries())
        features = {each.name: self._described(each).entry for each in self._survey.features.values()}
        info = {"codebase_version": f"v{self._format}", "robot_type": own.get("robot_type"), "fps": self._fps}
        info |= {"total_episodes": self._episodes, "total_frames": self._frames, "total_tasks": len(self._tasks)}
        info |= {"chunks_size": CHUNK_FILES, **entries, "splits": {"train": f"0:{self._episodes}"}}
        info |= {"data_path": layout.data_path, "video_path": layout.video_path if self.cameras else None}
        info |= {"tools": own["tools"]} if "tools" in own and layout.shares_files else {}
        info["features"] = features | {name: each.entry for name, each in self._added.items()}
        if "modality" in own:
            layout.write_json("meta/modality.json", own["modality"])
        layout.write_json("meta/info.json", info)

    def _subtasks(self) -> Mapping[int, str]:
        if (source := companion(self._selection.source, self._selection.snapshot, "subtasks")) is None:
            return {}
        snapshot = source.open()
        rows = all_rows(snapshot, snapshot.column_names)
        return texts_in(rows.to_pylist(), _SUBTASK, text_column(rows.schema, _SUBTASK))

    def _described(self, feature: ExportedFeature) -> ExportedFeature:
        """A video is described as its first file is."""
        if feature.dtype != "video":
            return feature
        with self._layout.video_file(feature.name, 0).open("rb") as file:
            codec = Container(LocalVideo(file)).codec
        about = {**(feature.described.get("video_info") or {}), **(feature.described.get("info") or {})}
        is_depth = depth_settings(feature.described) is not None
        about["is_depth_map" if self._format == "3.0" else "video.is_depth_map"] = is_depth
        about |= dict(zip(("video.height", "video.width", "video.channels"), feature.shape or (), strict=True))
        about |= {"video.codec": codec.codec.canonical_name, "video.pix_fmt": codec.pix_fmt, "video.fps": self._fps}
        return replace(feature, described={**feature.described, "info": about | {"has_audio": False}})
