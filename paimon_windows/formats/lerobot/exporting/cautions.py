"""The warnings of an export: where the dataset says less, or says it otherwise, than the table does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from .... import arguments
from ....table.scan.episodes import Episode
from ...reshaping.suggestions import suggested_flags
from .cameras import SLOW_SEEK_FRAMES, CameraWriter
from .frames import ExportedFrames
from .survey import ExportSurvey


def survey_cautions(survey: ExportSurvey, episodes: Sequence[Episode]) -> Iterator[str]:
    for column, reason in survey.left_out.items():
        yield f"Column {column!r} is left out, as {reason}."

    parts = Counter(episode.key for episode in episodes)
    broken = [key for key, count in parts.items() if count > 1]
    if broken:
        yield (
            f"The selected frames have gaps in episode {arguments.listing(broken, 10)}. Each unbroken part becomes an "
            "episode of its own, so that no window spans a gap."
        )

    null_names = [feature.null_name for feature in survey.features.values() if feature.lacking]
    if null_names:
        yield (
            "LeRobot has no nulls, so they become NaN or empty text, and whole numbers and booleans with nulls become "
            f"floats. These features say where they were: {arguments.listing(null_names)}."
        )

    drifting = dict.fromkeys(drift.episode for drift in survey.drifts)
    if drifting:
        yield (
            f"The frames' times do not keep to {survey.fps:g} fps in episode {arguments.listing(drifting, 10)}, by up "
            f"to {max(drift.share for drift in survey.drifts):.0%} of an episode's length. LeRobot spaces the frames "
            "evenly, so there the motion has another speed than it had. --fps (fps=) puts them on an even clock."
        )

    if "" in survey.tasks:
        frames = "Some frames" if len(survey.tasks) > 1 else "The frames"
        yield (
            f"{frames} have no task, and get an empty one. To give them one, run "
            '`paimon-windows label TABLE --episodes ... "task=..."` first.'
        )


def policy_cautions(survey: ExportSurvey, frames: ExportedFrames, format: str) -> Iterator[str]:
    """Format 2.1 is for programs that are told where the state and the action are."""
    if format == "2.1":
        return
    types = {column: frames.types[column] for column in survey.features}
    flags = suggested_flags(types, frames.metadata.info | {"fps": survey.fps})
    if flags:
        yield (
            "A policy needs observation.state and action. These columns fit by their names, so check them and export "
            f"with: {flags}"
        )


def image_cautions(survey: ExportSurvey) -> Iterator[str]:
    """Once the images are written."""
    for column, feature in survey.features.items():
        if feature.conversion is not None and feature.conversion.loses_levels:
            yield f"The colours of {column!r} are rounded to 8 bits, which is all that LeRobot has."


def video_cautions(cameras: Sequence[CameraWriter], episodes: int) -> Iterator[str]:
    for camera in cameras:
        column = camera.feature.column
        if camera.encoded:
            yield (
                f"{column!r} had to be encoded again in {len(camera.encoded):,} of {episodes:,} episodes "
                f"({arguments.listing(camera.encoded, 10)}), as its rows skip or repeat frames, it has to be turned "
                "upright, or its packets cannot be cut there or do not go into an MP4. That loses nothing, but takes "
                "more room."
            )
        if camera.longest_seek > SLOW_SEEK_FRAMES:
            yield (
                f"{column!r} has open groups of pictures, in which LeRobot cannot seek. It reads the right frames, "
                f"but decodes up to {camera.longest_seek:,} for one. Record with closed groups to avoid that."
            )
