"""`export_lerobot`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from .... import arguments, runtime
from ....errors import ArgumentError, PaimonWindowsWarning
from ....table.scan.episodes import Selection
from ....table.source import Source
from ...reshaping.options import Features, Reshaping
from ...rosbag.selection import with_topics
from .cautions import image_cautions, policy_cautions, survey_cautions, video_cautions
from .destination import appearing_at, new_folder
from .frames import ExportedFrames
from .layout import FORMATS
from .survey import ExportSurvey, columns_to_read, survey_export
from .writer import DatasetWriter

_LEAST_FPS = 0.001
_MOST_FPS = 100_000


@dataclass(frozen=True)
class Exported:
    """The result of an export.

    Attributes:
        folder: The dataset's.
        source_episodes: For each of its episodes, the number that it has in the table.
        frames: How many frames they have.
        fps: The dataset's.
        renamed: The features whose columns have other names, by column.
        left_out: The columns that LeRobot cannot hold, each with the reason.
        encoded: For each camera that could not be copied throughout, the table's episodes that were encoded again.
        notes: Whether the frames were put on another clock, and how many were left out.
    """

    folder: str
    source_episodes: list[int | str]
    frames: int
    fps: float
    renamed: dict[str, str]
    left_out: dict[str, str]
    encoded: dict[str, list[int | str]]
    notes: tuple[str, ...] = ()


def export_lerobot(
    source: Any,
    folder: str | os.PathLike[str],
    *,
    format: str = "3.0",
    fps: float | None = None,
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    skip: str | Iterable[str] = (),
    features: Features | None = None,
    videos: Iterable[str] = (),
    video_options: Mapping[str, Any] | None = None,
) -> Exported:
    """Writes the selected frames as a LeRobot dataset, with their tasks, labels and derived columns.

    The folder appears only whole. In format 3.0, a policy's columns get the names that the plug-in for
    `lerobot-train` gives them.

    Args:
        source: A `Source`, or anything that `Source` takes as a table.
        folder: A new folder on this machine.
        format: `"3.0"`, or `"2.1"` for openpi and GR00T.
        fps: The dataset's rate. If the table has another, or its times show one, each tick of an even clock gets the
            latest frame at its time.
        catalog: As for `Source`, with a bare table.
        storage_options: The same.
        skip: Columns or topics to leave out.
        features: As for `import_lerobot`, and so are `videos` and `video_options`.
    """
    format = str(format).removeprefix("v")
    arguments.choice("format", format, FORMATS)
    if fps is not None:
        fps = _checked_fps(fps)
    skipped = arguments.names("skip", skip)
    asked = Reshaping.of(features, fps, videos, video_options)
    path = new_folder(folder)
    if not isinstance(source, Source):
        source = Source(source, catalog=catalog, storage_options=storage_options)
    elif catalog or storage_options:
        raise ArgumentError("A Source has its own catalog= and storage_options=.", remedy="Give them there.")

    selection = with_topics(source, also=[part for parts in asked.features.values() for part in parts])
    skipped += _columns_of_topics(selection, skipped)
    frames = ExportedFrames(selection, asked, skipped)
    survey = survey_export(frames, format, fps, skipped)
    for caution in (*survey_cautions(survey, frames.episodes), *policy_cautions(survey, frames, format)):
        warnings.warn(caution, PaimonWindowsWarning, stacklevel=2)

    with appearing_at(path) as hidden, DatasetWriter(hidden, format, frames, survey, video_options) as writer:
        _write_episodes(writer, frames, survey)
        writer.finish()
        for caution in (*image_cautions(survey), *video_cautions(writer.cameras, survey.episodes)):
            warnings.warn(caution, PaimonWindowsWarning, stacklevel=2)

    return Exported(
        folder=str(path),
        source_episodes=[episode.key for episode in frames.episodes],
        frames=survey.frames,
        fps=survey.fps,
        renamed={column: feature.name for column, feature in survey.features.items() if feature.name != column},
        left_out=survey.left_out,
        encoded={camera.feature.column: camera.encoded for camera in writer.cameras if camera.encoded},
        notes=tuple(frames.notes),
    )


def _checked_fps(given: float) -> float:
    fps = arguments.finite("fps", given)
    if not _LEAST_FPS <= fps <= _MOST_FPS:
        raise ArgumentError(
            f"fps must lie between {_LEAST_FPS} and {_MOST_FPS:,}, not at {fps!r}.",
            remedy="Give the frames per second at which the table was recorded.",
        )
    return fps


def _columns_of_topics(selection: Selection, names: Collection[str]) -> list[str]:
    """Of those names that are topics of a bag."""
    topics = selection.tables.metadata.info.get("topics", {})
    columns = [column for name in names if name in topics for column in topics[name]["columns"]]
    return [column for column in columns if column in selection.types]


def _write_episodes(writer: DatasetWriter, frames: ExportedFrames, survey: ExportSurvey) -> None:
    reading = frames.read(columns_to_read(frames, survey.features))
    with closing(reading), runtime.progress("Exporting", survey.frames, "frames") as bar:
        for episode, rows in reading:
            # Counters grow with each read, so each episode has its own, which are then dropped.
            activity = runtime.Activity(runtime.current_activity(), runtime.Counters())
            with activity.entered():
                writer.add(episode, rows)
            bar.update(episode.length)
