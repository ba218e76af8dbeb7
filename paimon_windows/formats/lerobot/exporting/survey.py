"""A first pass through the rows, which settles the features, the tasks and the fps before anything is written."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import pyarrow as pa

from .... import arguments, runtime
from ....errors import ArgumentError
from ....table.key_columns import EPISODE, FRAME, INDEX, SOURCE_EPISODE, TASK_INDEX, TIMESTAMP
from ....table.lerobot import TASK
from ....table.scan.episodes import Rows, values_of
from ...intake import is_within
from ...rosbag.selection import lacking_topics
from ..features import KEYS
from ..names import claim_camera_name, claim_name, feature_names, is_policy_feature, lacks_camera_name, policy_names
from .columns import ColumnSurvey
from .features import ExportedFeature
from .frames import ExportedEpisode, ExportedFrames
from .nulls import settle_nulls
from .rate import Drift, RateSurvey, time_column


@dataclass(frozen=True)
class ExportSurvey:
    episodes: int
    frames: int
    fps: float
    is_renumbered: bool  # whether some episode has another number in the dataset than in the table
    tasks: list[str]  # by their numbers in the dataset
    features: dict[str, ExportedFeature]  # by column
    left_out: dict[str, str]  # why each other column is no feature, apart from keys, tasks and those to skip
    drifts: list[Drift]


def survey_export(frames: ExportedFrames, format: str, fps: float | None, skip: Collection[str]) -> ExportSurvey:
    keys = [episode.key for episode in frames.episodes]
    is_renumbered = any(key != number for number, key in enumerate(keys))
    carried = _carried_columns(frames, is_renumbered)
    out_of_reach = _out_of_reach(frames)
    topics = frames.metadata.info.get("topics", {})
    for column in skip:
        arguments.require_column("skip", column, dict.fromkeys([*carried, *out_of_reach, *topics, *frames.replaced]))
    columns = ColumnSurvey(frames, [column for column in carried if column not in skip], format)
    rate = RateSurvey(fps or frames.metadata.fps)
    times = time_column([name for name, feature in columns.features.items() if feature.declared.is_number])
    if rate.fps is None and times is None:
        raise _no_fps(frames, None)

    texts: dict[str, None] = {}
    count = 0
    with runtime.progress("Checking", len(keys), "episodes") as bar:
        for episode, rows in frames.read(columns_to_read(frames, columns.features)):
            columns.examine(episode, rows)
            rate.examine(episode.key, values_of(rows, times) if times else None, episode.is_retimed)
            texts.update(dict.fromkeys(tasks_of(frames, episode, rows).unique().to_pylist()))
            count += episode.length
            bar.update(1)
    if rate.fps is None:
        raise _no_fps(frames, rate.mean_fps)
    tasks = _listed_tasks(frames, texts, columns.features)
    columns.finish()

    features = columns.features
    if rate.is_even:
        features.pop(TIMESTAMP, None)  # the dataset's own say the same
    _give_names(features, frames, format, is_renumbered)
    settle_nulls(features.values(), keys)
    for feature in features.values():
        if format != "2.1" and _would_round_statistics(feature):
            feature.make_floats()
    left_out = {column: reason for column, reason in out_of_reach.items() if column not in skip} | columns.left_out
    return ExportSurvey(len(keys), count, rate.fps, is_renumbered, tasks, features, left_out, rate.drifts)


def columns_to_read(frames: ExportedFrames, features: Iterable[str]) -> list[str]:
    if _has_tasks(frames):
        return [*features, TASK]
    return list(features)


def tasks_of(frames: ExportedFrames, episode: ExportedEpisode, rows: Rows) -> pa.Array:
    """Each frame's. One that has none gets the empty text."""
    if _has_tasks(frames):
        return values_of(rows, TASK).fill_null("")
    return pa.repeat("", episode.length)


def _has_tasks(frames: ExportedFrames) -> bool:
    return bool(frames.types.get(TASK) == pa.string())


def _carried_columns(frames: ExportedFrames, is_renumbered: bool) -> list[str]:
    """All but those that the export makes anew, or that nobody has asked for."""
    replaced = {EPISODE, FRAME, INDEX, *frames.unasked}
    if _has_tasks(frames):
        replaced.update((TASK, TASK_INDEX))
    if is_renumbered:
        replaced.add(SOURCE_EPISODE)
    return [column for column in frames.types if column not in replaced]


def _out_of_reach(frames: ExportedFrames) -> dict[str, str]:
    """What belongs to the table, but has no value to read for each frame."""
    reasons = dict(frames.selection.unreadable)
    reasons |= dict.fromkeys(lacking_topics(frames.selection), "it is a topic whose table is missing")
    for column in frames.unasked:
        reasons[column] = "it is a topic that a policy would not get from the table. --feature or --video adds it"
    info = frames.metadata.info
    for topic, entry in info.get("topics", {}).items():
        is_read = any(is_within(column, topic) for column in frames.selection.types)
        if topic != info["clock"] and not entry["columns"] and not is_read:
            reasons[topic] = "it is a topic that gives no plain numbers, texts or pictures"
    return reasons


def _listed_tasks(frames: ExportedFrames, used: Collection[str], columns: Iterable[str]) -> list[str]:
    """In the table's order. GR00T's annotations are numbers of tasks, so with those every task keeps its number."""
    listed = frames.metadata.all_tasks()
    has_annotations = any(column.startswith("annotation.") for column in columns)
    if not has_annotations:
        listed = [text for text in listed if text in used]
    return list(dict.fromkeys([*listed, *used]))


def _give_names(
    features: Mapping[str, ExportedFeature], frames: ExportedFrames, format: str, is_renumbered: bool
) -> None:
    reserved = {*KEYS, TASK}
    if is_renumbered:
        reserved.add(SOURCE_EPISODE)
    # Format 2.1 is for openpi and GR00T, whose configurations ask for features by the names that they were recorded as.
    has_policy_names = format != "2.1"
    wanted = {}
    if has_policy_names:
        of_table = policy_names(frames.selection.snapshot, frames.metadata)
        wanted = {column: name for column, name in of_table.items() if column in frames.types}
    names = feature_names(list(frames.types), wanted, reserved)
    taken = {*reserved, *names.values()}
    for column, feature in features.items():
        feature.name = names[column]
        if column in reserved:
            feature.name = claim_name(f"source_{column}", taken)
        if has_policy_names and feature.declared.is_camera and lacks_camera_name(feature.name):
            feature.name = claim_camera_name(column, taken)  # one that was added later, or a lookup's
    for feature in features.values():
        if feature.lacking:
            feature.null_name = claim_name(f"{feature.name}_is_null", taken)


def _would_round_statistics(feature: ExportedFeature) -> bool:
    """Under `lerobot-train`. Numbers that are too long for a float stay as they are all the same."""
    has_whole_numbers = feature.declared.for_normalising() != feature.declared
    return is_policy_feature(feature.name) and has_whole_numbers and not feature.has_long_integers


def _no_fps(frames: ExportedFrames, mean_fps: float | None) -> ArgumentError:
    remedy = "Give it with --fps (fps=)."
    if mean_fps is not None:
        remedy += f" The frames' times show {mean_fps:.3g} a second on average."
    return ArgumentError(
        f"LeRobot needs a frame rate. {frames.selection.snapshot.location} records none, and has no column timestamp "
        "whose seconds show one even rate.",
        remedy=remedy,
    )
