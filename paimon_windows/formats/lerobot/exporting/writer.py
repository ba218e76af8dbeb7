"""Turns the rows of one episode after the other into a LeRobot dataset."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .... import runtime
from ....media.images.decoding import decode_image
from ....media.options import BadValue, ImageOptions
from ....runtime import machine
from ....table.blobs.descriptors import FramePlace
from ....table.key_columns import EPISODE, FRAME, INDEX, SOURCE_EPISODE, SUBTASK_INDEX, TASK_INDEX, TIMESTAMP
from ....table.scan.episodes import Rows, values_of
from ....writing.recording import Chunk, Clip
from ..features import Feature
from ..names import is_for_policy
from ..provenance import PROVENANCE
from .arrays import to_column, with_marks
from .cameras import CameraWriter
from .features import IMAGE, ExportedFeature, shifted_messages
from .frames import ExportedEpisode, ExportedFrames
from .info import with_video_info, write_info
from .layout import FORMATS, VideoSpan, WrittenEpisode
from .pictures import LEAVE_OUT, PictureSample
from .provenance import provenance_of
from .statistics import DatasetStatistics
from .survey import ExportSurvey, tasks_of

_GROUP_PIXELS = 1 << 25  # of the pictures in one row group, which are in memory together
_PIXELS_A_NUMBER = 16  # as which a number of a large array counts, for its copies in float64
_PICTURES_AT_ONCE = 32  # of each camera, on their way to an encoder
_MOST_DENOMINATOR = 1001  # as in 30000/1001 fps


@contextmanager
def _locating_faults(episode: ExportedEpisode, column: str, place: int) -> Iterator[None]:
    try:
        yield
    except BadValue as fault:
        raise episode.error(column, place, fault.cause, remedy=f"{fault.remedy} {LEAVE_OUT}".lstrip()) from None


class DatasetWriter(ExitStack):
    def __init__(
        self,
        root: Path,
        format: str,
        frames: ExportedFrames,
        survey: ExportSurvey,
        video_options: Mapping[str, Any] | None,
    ):
        super().__init__()
        self._frames = frames
        self._survey = survey
        rate = Fraction(survey.fps).limit_denominator(_MOST_DENOMINATOR)
        fps = int(rate) if rate.denominator == 1 else float(rate)
        self._layout = FORMATS[format](root, fps)
        self.callback(self._layout.close)

        self.cameras: list[CameraWriter] = []  # those with video
        self._images: list[PictureSample] = []  # the other cameras, whose pictures go into the data files
        for feature in survey.features.values():
            if feature.dtype == "image":
                self._images.append(PictureSample(feature, survey.episodes))
            elif feature.dtype == "video":
                files, _ = frames.files_of(feature.column)
                camera = CameraWriter(feature, PictureSample(feature, survey.episodes), files, self._layout, rate)
                self.cameras.append(camera)
                self.callback(camera.close)
        self._to_encode = [column for column in frames.encoded if column in survey.features]
        self._encoder = None
        if self._to_encode:
            from ...reshaping.videos import VideoEncoder  # which needs torch, as the recorder does

            self._encoder = VideoEncoder(self._to_encode, survey.fps, video_options)
            self.callback(self._encoder.close)

        self._packed = [feature for feature in survey.features.values() if feature.is_packed]
        self._matrices = {  # the features of two or more axes
            feature.name: feature.measured()
            for feature in survey.features.values()
            if feature.declared.is_number and len(feature.shape or ()) > 1
        }
        self._tasks = pa.array(survey.tasks, pa.string())
        self._made_features: dict[str, Feature] = {}  # those that are no column of the table
        self._statistics = DatasetStatistics(survey.frames, format)
        self._episodes_written = 0
        self._frames_written = 0

    def add(self, episode: ExportedEpisode, rows: Rows) -> None:
        length = episode.length
        indices = range(self._frames_written, self._frames_written + length)
        tasks = tasks_of(self._frames, episode, rows)
        columns = self._carried_columns(episode, rows)
        for name, values in self._made_columns(episode, rows, indices, tasks).items():
            columns[name] = pa.array(values)
            if values.dtype.kind == "U":
                self._made_features[name] = Feature("string")
            else:
                self._made_features[name] = Feature(values.dtype.name)
                self._statistics.add_numbers(name, values[:, None])

        parts = self._with_blobs(episode, pa.table(columns), rows)
        # LeRobot's tools select an episode's rows with pandas, which fails on a matrix unless it selects all of them.
        self._layout.write_frames(parts, needs_own_file=bool(self._matrices))
        videos = self._add_videos(episode, rows)
        for sample in [*self._images, *(camera.sample for camera in self.cameras)]:
            self._statistics.add_pixels(sample.feature.name, sample.take(), length)

        entries = self._statistics.end_episode()
        statistics = {name: entry for name, entry in entries.items() if self._layout.can_be_joined(name, entry)}
        written = WrittenEpisode(self._episodes_written, indices, tasks.unique().to_pylist(), videos, statistics)
        self._layout.list_episode(written)
        self._episodes_written += 1
        self._frames_written += length

    def _carried_columns(self, episode: ExportedEpisode, rows: Rows) -> dict[str, pa.Array]:
        """The features that are columns of the table, without cameras and packed arrays."""
        columns = {}
        for column, feature in self._survey.features.items():
            if feature.declared.is_camera or feature.is_packed:
                continue
            stored = values_of(rows, column)
            if feature.declared.is_number:
                values = feature.numbers(stored)
                columns[feature.name] = to_column(values)
                self._statistics.add_numbers(feature.name, values[stored.is_valid()])
            elif feature.dtype == "string":
                columns[feature.name] = stored.fill_null("")
            elif feature.dtype == "language":
                columns[feature.name] = shifted_messages(stored, episode.start_seconds)
        return columns

    def _made_columns(
        self, episode: ExportedEpisode, rows: Rows, indices: range, tasks: pa.Array
    ) -> dict[str, np.ndarray]:
        """LeRobot's keys, and the features that say where an episode came from and where a column was null."""
        length = len(indices)
        made: dict[str, np.ndarray] = {
            TIMESTAMP: (np.arange(length) / self._layout.fps).astype(np.float32),
            FRAME: np.arange(length),
            EPISODE: np.full(length, self._episodes_written),
            INDEX: np.array(indices),
            TASK_INDEX: np.asarray(pc.index_in(tasks, self._tasks), np.int64),
        }
        if self._survey.is_renumbered:
            made[SOURCE_EPISODE] = np.full(length, episode.key)
        for column, feature in self._survey.features.items():
            if feature.lacking:
                made[feature.null_name] = np.asarray(values_of(rows, column).is_null())
        return made

    def _with_blobs(self, episode: ExportedEpisode, table: pa.Table, rows: Rows) -> Iterator[pa.Table]:
        """The table in parts whose pictures and packed arrays fit in memory."""
        pixels = sum(math.prod(sample.feature.shape or ()) for sample in self._images)
        pixels += _PIXELS_A_NUMBER * sum(math.prod(feature.shape or ()) for feature in self._packed)
        part_rows = max(1, _GROUP_PIXELS // max(pixels, 1))
        for start in range(0, len(table), part_rows):
            places = range(start, start + part_rows)
            part = table[places.start : places.stop]
            for sample in self._images:
                part = part.append_column(sample.feature.name, self._image_column(sample, episode, rows, places))
            for feature in self._packed:
                part = part.append_column(feature.name, self._packed_column(feature, rows, places))
            yield with_marks(part, self._matrices)

    def _blobs(self, column: str, rows: Rows, places: range) -> list[bytes]:
        files, stored = self._frames.files_of(column)
        return cast(list[bytes], files.values(stored, rows[column][places.start : places.stop]))

    def _packed_column(self, feature: ExportedFeature, rows: Rows, places: range) -> pa.Array:
        values = feature.unpacked(self._blobs(feature.column, rows, places))
        self._statistics.add_numbers(feature.name, values)
        return to_column(values)

    def _image_column(self, sample: PictureSample, episode: ExportedEpisode, rows: Rows, places: range) -> pa.Array:
        """Of the frames at those places in the episode. Some of them go into the sample."""
        column = sample.feature.column
        by_place = dict(zip(places, self._blobs(column, rows, places), strict=False))
        conversion = sample.feature.conversion
        if conversion is not None:

            def converted(place: int) -> bytes:
                with _locating_faults(episode, column, place):
                    return conversion.image(by_place[place])

            new_images = runtime.each(converted, list(by_place), machine.cores(), "Converting", 0, timed=False)
            by_place = dict(zip(by_place, new_images, strict=True))

        for place in sample.places(episode.length):
            if place in by_place:
                with _locating_faults(episode, column, place):
                    sample.add(decode_image(by_place[place], ImageOptions()))
        return pa.array([(image, None) for image in by_place.values()], IMAGE)

    def _add_videos(self, episode: ExportedEpisode, rows: Rows) -> dict[str, VideoSpan]:
        encoded = self._encoded(episode, rows)

        def add_video(camera: CameraWriter) -> VideoSpan:
            if camera.feature.column in encoded:
                return camera.add_encoded(episode, encoded[camera.feature.column].video)
            places = cast(list[FramePlace], rows[camera.feature.column])
            return camera.add(episode, places)

        spans = runtime.each(add_video, self.cameras, machine.cores(), "Video", 0)
        return {camera.feature.name: span for camera, span in zip(self.cameras, spans, strict=True)}

    def _encoded(self, episode: ExportedEpisode, rows: Rows) -> dict[str, Clip]:
        """A video of each camera that `videos=` names."""
        if self._encoder is None:
            return {}

        def pictures() -> Iterator[Chunk]:
            for start in range(0, episode.length, _PICTURES_AT_ONCE):
                places = range(start, start + _PICTURES_AT_ONCE)
                images = {column: self._blobs(column, rows, places) for column in self._to_encode}
                yield Chunk({column: pa.array(each, pa.large_binary()) for column, each in images.items()}, {})

        first, *_ = self._encoder.encoded(f"Episode {episode.key!r}", pictures())
        return first.clips

    def finish(self) -> None:
        """Closes its files. `meta/info.json`, without which the folder is no dataset, comes last."""
        layout = self._layout
        metadata = self._frames.metadata
        layout.finish_list()
        for camera in self.cameras:
            camera.finish()
        self.close()
        layout.write_texts("task", dict(enumerate(self._survey.tasks)))
        if SUBTASK_INDEX in self._survey.features:
            subtasks = metadata.subtasks()
            if subtasks:
                layout.write_texts("subtask", subtasks)
        statistics = {
            name: entry
            for name, entry in self._statistics.entries().items()
            if layout.can_be_joined(name, entry) or is_for_policy(name)  # which is normalised by them
        }
        layout.write_json("meta/stats.json", statistics)
        layout.write_json(PROVENANCE, provenance_of(self._frames, self._survey).as_json)

        features = {feature.name: feature.measured() for feature in self._survey.features.values()}
        for camera in self.cameras:
            features[camera.feature.name] = with_video_info(camera.feature, layout)
        info = dict(metadata.info)
        if self._frames.replaced:
            info.pop("modality", None)  # GR00T's, which goes by the former columns and their numbers' places
        write_info(layout, self._survey, features | self._made_features, info)
