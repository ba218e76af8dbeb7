"""`export_lerobot`."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from .... import arguments, runtime
from ....errors import ArgumentError, PaimonWindowsWarning
from ....table.lerobot import TASK
from ....table.scan.episodes import Episode, Selection
from ....table.source import Source
from .cameras import SLOW_SEEK_FRAMES, CameraWriter
from .destination import appearing_at, new_folder
from .layout import FORMATS
from .survey import ExportSurvey
from .writer import DatasetWriter

_LEAST_FPS, _MOST_FPS = 0.001, 100_000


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
        spare_frames: The frames in the videos that no row points to. They make a cut possible without encoding.
    """

    folder: str
    source_episodes: list[int | str]
    frames: int
    fps: float
    renamed: dict[str, str]
    left_out: dict[str, str]
    encoded: dict[str, list[int | str]]
    spare_frames: int


def export_lerobot(
    source: Any,
    folder: str | os.PathLike[str],
    *,
    format: str = "3.0",
    fps: float | None = None,
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Exported:
    """Writes the selected frames as a LeRobot dataset, with their tasks and labels. The folder appears only whole.

    Args:
        source: A `Source`, or anything that `Source` takes as a table.
        folder: A new folder on this machine.
        format: `"3.0"`, or `"2.1"` for openpi and GR00T.
        fps: The frame rate of a table that records none.
        catalog: As for `Source`, with a bare table.
        storage_options: The same.
    """
    arguments.choice("format", format := str(format).removeprefix("v"), FORMATS)
    if fps is not None and not _LEAST_FPS <= (fps := arguments.finite("fps", fps)) <= _MOST_FPS:
        raise ArgumentError(f"fps must lie between {_LEAST_FPS} and {_MOST_FPS:,}, not at {fps!r}.")
    path = new_folder(folder)
    if not isinstance(source, Source):
        source = Source(source, catalog=catalog, storage_options=storage_options)
    elif catalog or storage_options:
        raise ArgumentError("A Source has its own catalog= and storage_options=.", remedy="Give them there.")
    selection, episodes = Selection(source), []
    with runtime.progress("Indexing", 0, "frames") as bar:
        for episode in selection.episodes():
            episodes.append(episode)
            bar.update(len(episode.frames))
    survey = ExportSurvey(selection, episodes, format, fps)
    for caution in _cautions(survey, episodes):
        warnings.warn(caution, PaimonWindowsWarning, stacklevel=2)

    with appearing_at(path) as hidden, DatasetWriter(hidden, format, selection, survey) as writer:
        reading = selection.read(episodes, [*survey.features, *[TASK] * survey.has_tasks])
        with closing(reading), runtime.progress("Exporting", survey.frames, "frames") as bar:
            for episode, rows in reading:
                with runtime.Activity(
                    runtime.current_activity(), runtime.Counters()
                ).entered():  # or they would grow with each read
                    writer.add(episode, rows)
                bar.update(len(episode.frames))
        writer.finish()
        for caution in _video_cautions(writer.cameras, len(episodes), format):
            warnings.warn(caution, PaimonWindowsWarning, stacklevel=2)
    encoded = {camera.feature.column: camera.encoded for camera in writer.cameras if camera.encoded}
    renamed = {column: each.name for column, each in survey.features.items() if each.name != column}
    keys, spare = [episode.key for episode in episodes], sum(camera.spare_frames for camera in writer.cameras)
    return Exported(str(path), keys, survey.frames, survey.fps, renamed, survey.left_out, encoded, spare)


def _cautions(survey: ExportSurvey, episodes: Sequence[Episode]) -> Iterator[str]:
    for column, cause in survey.left_out.items():
        yield f"Column {column!r} is left out, as {cause}."
    if broken := [key for key, count in Counter(episode.key for episode in episodes).items() if count > 1]:
        yield (
            f"The selected frames have gaps in episode {arguments.listing(broken, 10)}. Each unbroken part becomes an "
            "episode of its own, so that no window spans a gap."
        )
    if flags := [each.null_name for each in survey.features.values() if each.has_nulls]:
        yield (
            "LeRobot has no nulls, so they become NaN, 0, False or empty text. These features say where they were: "
            f"{arguments.listing(flags)}."
        )
    if "" in survey.tasks:
        yield (
            f"{'Some' if len(survey.tasks) > 1 else 'The'} frames have no task, and get an empty one. To give them "
            'one, run `paimon-windows label TABLE --episodes ... "task=..."` first.'
        )


def _video_cautions(cameras: Sequence[CameraWriter], episodes: int, format: str) -> Iterator[str]:
    for camera in cameras:
        if keys := camera.encoded:
            yield (
                f"{camera.feature.column!r} had to be encoded again in {len(keys):,} of {episodes:,} episodes "
                f"({arguments.listing(keys, 10)}), as it has to be turned upright, or its packets cannot be cut there "
                "or do not go into an MP4. That loses nothing, but takes more room."
                f"{' Format 3.0 can copy more cuts.' * (format != '3.0')}"
            )
        if camera.longest_seek > SLOW_SEEK_FRAMES:
            yield (
                f"{camera.feature.column!r} has open groups of pictures, in which LeRobot cannot seek. It reads the "
                f"right frames, but decodes up to {camera.longest_seek:,} for one. Record with closed "
                "groups to avoid that."
            )
