"""A first pass through the rows, which settles the features, the tasks and the fps before anything is written."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from .... import runtime
from ....errors import ArgumentError
from ....table.key_columns import EPISODE, FRAME, INDEX, TASK_INDEX, TIMESTAMP
from ....table.lerobot import TASK
from ....table.scan.episodes import Episode, Rows, Selection
from ..features import KEYS
from ..names import SOURCE_EPISODE, claim_camera_name, claim_name, feature_names, lacks_camera_name, policy_names
from .columns import ColumnSurvey
from .features import ExportedFeature, values_of
from .rate import RateSurvey


@dataclass(frozen=True)
class ExportSurvey:
    episodes: int
    frames: int
    fps: float
    is_renumbered: bool  # whether some episode has another number in the dataset than in the table
    tasks: list[str]  # by their numbers in the dataset
    features: dict[str, ExportedFeature]  # by column
    left_out: dict[str, str]  # why each other column is no feature, apart from keys and tasks


def survey_export(selection: Selection, episodes: Sequence[Episode], format: str, fps: float | None) -> ExportSurvey:
    frames = sum(len(episode.frames) for episode in episodes)
    is_renumbered = any(episode.key != number for number, episode in enumerate(episodes))
    columns = ColumnSurvey(selection, _carried_columns(selection, is_renumbered), format)
    rate = RateSurvey(selection.tables.metadata.checked_fps(fps))
    if rate.fps is None and TIMESTAMP not in columns.features:
        raise _no_fps(selection)

    texts: dict[str, None] = {}
    with runtime.progress("Checking", frames, "frames") as bar:
        for episode, rows in selection.read(episodes, columns_to_read(selection, columns.features)):
            columns.examine(episode, rows)
            rate.examine(rows.get(TIMESTAMP))
            texts.update(dict.fromkeys(tasks_of(selection, episode, rows).unique().to_pylist()))
            bar.update(len(episode.frames))
    if rate.fps is None:
        raise _no_fps(selection)
    tasks = _listed_tasks(selection, texts, columns.features)
    columns.finish()

    features = columns.features
    if rate.is_even:
        features.pop(TIMESTAMP, None)  # the dataset's own say the same
    _give_names(features, selection, format, is_renumbered)
    left_out = _out_of_reach(selection) | columns.left_out
    return ExportSurvey(len(episodes), frames, rate.fps, is_renumbered, tasks, features, left_out)


def columns_to_read(selection: Selection, features: Iterable[str]) -> list[str]:
    if _has_tasks(selection):
        return [*features, TASK]
    return list(features)


def tasks_of(selection: Selection, episode: Episode, rows: Rows) -> pa.Array:
    """Each frame's. One that has none gets the empty text."""
    if _has_tasks(selection):
        return values_of(rows, TASK).fill_null("")
    return pa.repeat("", len(episode.frames))


def _has_tasks(selection: Selection) -> bool:
    return bool(selection.types.get(TASK) == pa.string())


def _carried_columns(selection: Selection, is_renumbered: bool) -> list[str]:
    """All but those that the export makes anew."""
    replaced = {EPISODE, FRAME, INDEX}
    if _has_tasks(selection):
        replaced.update((TASK, TASK_INDEX))
    if is_renumbered:
        replaced.add(SOURCE_EPISODE)
    return [column for column in selection.types if column not in replaced]


def _out_of_reach(selection: Selection) -> dict[str, str]:
    """What belongs to the table, but has no value to read for each frame."""
    reasons = dict(selection.unreadable)
    info = selection.tables.metadata.info
    for topic in info.get("topics", ()):
        if topic != info["clock"]:
            reasons[topic] = "it is a topic at a rate of its own"
    return reasons


def _listed_tasks(selection: Selection, used: Collection[str], columns: Iterable[str]) -> list[str]:
    """In the table's order. GR00T's annotations are numbers of tasks, so with those every task keeps its number."""
    listed = selection.tables.metadata.all_tasks()
    has_annotations = any(column.startswith("annotation.") for column in columns)
    if not has_annotations:
        listed = [text for text in listed if text in used]
    return list(dict.fromkeys([*listed, *used]))


def _give_names(
    features: Mapping[str, ExportedFeature], selection: Selection, format: str, is_renumbered: bool
) -> None:
    reserved = {*KEYS, TASK}
    if is_renumbered:
        reserved.add(SOURCE_EPISODE)
    # Format 2.1 is for openpi and GR00T, whose configurations ask for features by the names that they were recorded as.
    has_policy_names = format != "2.1"
    wanted = {}
    if has_policy_names:
        wanted = policy_names(selection.snapshot, selection.tables.metadata)
    names = feature_names(list(selection.types), wanted, reserved)
    taken = {*reserved, *names.values()}
    for column, feature in features.items():
        feature.name = names[column]
        if column in reserved:
            feature.name = claim_name(f"source_{column}", taken)
        if has_policy_names and feature.declared.is_camera and lacks_camera_name(feature.name):
            feature.name = claim_camera_name(column, taken)  # one that was added later, or a lookup's
    for feature in features.values():
        if feature.has_nulls:
            feature.null_name = claim_name(f"{feature.name}_is_null", taken)


def _no_fps(selection: Selection) -> ArgumentError:
    return ArgumentError(
        f"LeRobot needs a frame rate. {selection.snapshot.location} records none, and has no column timestamp whose "
        "seconds show one even rate.",
        remedy="Give it with --fps (fps=).",
    )
