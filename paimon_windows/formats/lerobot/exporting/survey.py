"""A first pass through the rows, which settles the features, the tasks and the fps before anything is written."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from .... import arguments, runtime
from ....errors import ArgumentError
from ....table.key_columns import EPISODE, FRAME, INDEX, TASK_INDEX, TIMESTAMP
from ....table.lerobot import TASK
from ....table.scan.episodes import Episode, Rows, Selection
from ..features import KEYS
from ..names import SOURCE_EPISODE, claim_camera_name, claim_name, feature_names, lacks_camera_name, policy_names
from .columns import ColumnSurvey
from .features import ExportedFeature, values_of
from .nulls import settle_nulls
from .rate import Drift, RateSurvey, time_column

_MOST_DRIFT = 0.05  # of an episode's time, at an fps that the user gives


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


def survey_export(
    selection: Selection, episodes: Sequence[Episode], format: str, fps: float | None, skip: Collection[str]
) -> ExportSurvey:
    frames = sum(len(episode.frames) for episode in episodes)
    is_renumbered = any(episode.key != number for number, episode in enumerate(episodes))
    carried = _carried_columns(selection, is_renumbered)
    out_of_reach = _out_of_reach(selection)
    for column in skip:
        arguments.require_column("skip", column, [*carried, *out_of_reach])
    columns = ColumnSurvey(selection, [column for column in carried if column not in skip], format)
    rate = RateSurvey(selection.tables.metadata.checked_fps(fps))
    times = time_column([name for name, feature in columns.features.items() if feature.declared.is_number])
    if rate.fps is None and times is None:
        raise _no_fps(selection, None)

    texts: dict[str, None] = {}
    with runtime.progress("Checking", frames, "frames") as bar:
        for episode, rows in selection.read(episodes, columns_to_read(selection, columns.features)):
            columns.examine(episode, rows)
            rate.examine(episode.key, values_of(rows, times) if times else None)
            texts.update(dict.fromkeys(tasks_of(selection, episode, rows).unique().to_pylist()))
            bar.update(len(episode.frames))
    if rate.fps is None:
        raise _no_fps(selection, rate.mean_fps)
    if not selection.tables.metadata.fps:
        _require_same_speed(rate, times)
    tasks = _listed_tasks(selection, texts, columns.features)
    columns.finish()

    features = columns.features
    if rate.is_even:
        features.pop(TIMESTAMP, None)  # the dataset's own say the same
    _give_names(features, selection, format, is_renumbered)
    settle_nulls(features.values(), [episode.key for episode in episodes])
    left_out = {column: reason for column, reason in out_of_reach.items() if column not in skip} | columns.left_out
    return ExportSurvey(len(episodes), frames, rate.fps, is_renumbered, tasks, features, left_out, rate.drifts)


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
        if feature.lacking:
            feature.null_name = claim_name(f"{feature.name}_is_null", taken)


def _require_same_speed(rate: RateSurvey, times: str | None) -> None:
    """Each frame becomes one of the dataset, so another fps than that of their times is slow or fast motion."""
    drifts = [drift for drift in rate.drifts if drift.share > _MOST_DRIFT]
    if not drifts:
        return
    assert rate.fps is not None
    first = drifts[0]
    episodes = arguments.listing(dict.fromkeys(drift.episode for drift in drifts), 10)
    raise ArgumentError(
        f"fps={rate.fps:g} would change the speed of the motion in episode {episodes}. By the column {times!r}, the "
        f"first of them takes {first.seconds:.3g} s, at {first.intervals / first.seconds:.3g} frames a second, and in "
        f"the dataset it would take {first.intervals / rate.fps:.3g} s.",
        remedy=(
            f"Give the rate of the recording in --fps (fps=), which is {rate.mean_fps:.3g} on average, and leave out "
            "episodes with another rate or with drop-outs. If that column has no times, name it in --skip (skip=)."
        ),
    )


def _no_fps(selection: Selection, mean_fps: float | None) -> ArgumentError:
    remedy = "Give it with --fps (fps=)."
    if mean_fps is not None:
        remedy += f" The frames' times show {mean_fps:.3g} a second on average."
    return ArgumentError(
        f"LeRobot needs a frame rate. {selection.snapshot.location} records none, and has no column timestamp whose "
        "seconds show one even rate.",
        remedy=remedy,
    )
